"""DataParallel: runs one program on several devices, and in step with the other processes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from fluidjax.bridge.computation import Computation
from fluidjax.cache import Cache
from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Program
from fluidjax.ir.roles import is_optimizer
from fluidjax.parallel import device_batches, processes
from fluidjax.parallel.agreement import agree, is_from_step
from fluidjax.parallel.builder import (
    MEAN,
    SPLIT,
    check_loss,
    create_builder,
    has_collectives,
    has_servers,
    parameters_of,
)
from fluidjax.parallel.device_batches import BatchSplitter, DeviceBatch
from fluidjax.parallel.executable import ParallelExecutable, fill_places, lower
from fluidjax.parallel.reading import Reading
from fluidjax.parallel.replicas import Replicas
from fluidjax.parallel.splitting import Splitting
from fluidjax.parallel.strategy import BuildStrategy
from fluidjax.runtime.executor import fetch_names
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope, global_scope
from fluidjax.runtime.tensor import to_user
from fluidjax.runtime.tiers import History

_EXECUTABLES_KEPT = 16


class DataParallel:
    """Runs a program on a scope, each device taking a share of the batch.

    In a job of several processes, a program that trains or has collectives runs in all of them.
    They must make their `DataParallel`s in one order.

    Args:
        devices: Returns this process's devices, when they are first needed.
        loss_name: None for a program that does not train, or that has its own collectives.

    Attributes:
        scope: The scope of the last run. A process with no batch left helps the others in it.
    """

    def __init__(
        self,
        program: Program,
        devices: Callable[[], tuple[Any, ...]],
        loss_name: str | None = None,
        strategy: BuildStrategy | None = None,
    ) -> None:
        self.program, self.loss_name = program, loss_name
        self.strategy, self.options = strategy or BuildStrategy(), Options.resolve()
        self.scope: Scope | None = None
        self.history = History()
        self._find_devices = devices
        self._lowered: Cache[tuple[Computation, BatchSplitter]] = Cache(_EXECUTABLES_KEPT)
        self._executables: Cache[ParallelExecutable] = Cache(_EXECUTABLES_KEPT)
        self._reading: Cache[Reading | None] = Cache(1)
        self._checked = False
        self._trained: Cache[list[str]] = Cache(_EXECUTABLES_KEPT)
        self._has_started, self._has_servers = False, has_servers(program)
        # A program with collectives of its own may mean its copies to differ.
        self._keeps_one_state = loss_name is not None or self._has_servers
        self._step = None
        if (loss_name is not None or has_collectives(program)) and processes.job().size > 1:
            self._step = processes.register_step(self._run_idle_step)

    @functools.cached_property
    def devices(self) -> tuple[Any, ...]:
        return self._find_devices()

    @property
    def spans_processes(self) -> bool:
        return self._step is not None

    def check(self) -> None:
        """Raise if the loss or the number of trainers is wrong."""
        if self._checked:
            return
        if self.loss_name is not None or len(self.devices) * processes.job().size > 1:
            check_loss(self.program, self.loss_name)
        ops, size = self.program.global_block().ops, processes.job().size
        trainers = {op.attrs["trainers"] for op in ops if op.type == MEAN}
        if trainers - {size if self.spans_processes else 1}:
            raise FluidError(
                f"the program was transpiled for {max(trainers)} trainers, but this one had not "
                "joined them. Call get_trainer_program before with_data_parallel"
            )
        if self.strategy.num_trainers not in (1, processes.job().size):
            raise FluidError(
                f"num_trainers is {self.strategy.num_trainers}, but the job has "
                f"{processes.job().size} process(es). Start it with `fluidjax launch`, or set "
                "PADDLE_TRAINER_ID and PADDLE_TRAINER_ENDPOINTS."
            )
        self._checked = True

    def run(
        self,
        feed: Any = None,
        fetch_list: Any = None,
        scope: Scope | None = None,
        return_numpy: bool = True,
        return_merged: bool = True,
    ) -> list[Any]:
        """Take one step. `feed` is a mapping, which is split, or a list of one per device."""
        self.check()
        self.scope = scope = scope or global_scope()
        fetches = list(fetch_names(fetch_list) or self.program.fetch_names)
        feed, feeds = device_batches.checked_feed(feed)
        if reading := self._reading.get(self.program.revision, self._make_reading):
            given = self._lower([*feeds, *reading.names], fetches)[1]
            feed = reading.next_feeds(scope, given.only(feeds).deal(feed, len(self.devices)))
            feeds = list(feed[0])
        mine = self._lower(feeds, fetches)[1].deal(feed, len(self.devices))
        computation = self._lower(feeds, fetches)[0]
        if self._step is None:
            executable = self._executable(computation, Replicas(self.devices, self.devices))
            filled = fill_places(computation, mine, mine[0], len(self.devices), len(mine))
            results = executable.run(scope, filled)
        else:
            content = {"feeds": feeds, "fetches": fetches, "shares": len(mine)}
            content["has new values"] = self._has_new_values(computation, scope)
            fetched = self._run_with_others(processes.begin_step(self._step, content), mine, scope)
            results = [fetched[name] for name in fetches]
        merged = []
        for name, values in zip(fetches, results, strict=True):
            values = [to_user(value, return_numpy) for value in values[: len(mine)]]
            merged.append(device_batches.merge(name, values) if return_merged else values)
        return merged

    def _lower(
        self, feeds: Sequence[str], fetches: Sequence[str]
    ) -> tuple[Computation, BatchSplitter]:
        def make() -> tuple[Computation, BatchSplitter]:
            parameters = parameters_of(self.program)
            count = len(self.devices) * (processes.job().size if self.spans_processes else 1)
            may_split = self._keeps_one_state or not has_collectives(self.program)
            splitting = Splitting(count, whole={*feeds, *fetches}) if may_split else None
            builder = create_builder(
                self.devices, self.loss_name, parameters, self.strategy, splitting
            )
            return lower(self.program, builder, feeds, fetches)

        version = self.program.revision, self.program.random_seed, self.options
        return self._lowered.get((version, tuple(feeds), tuple(fetches)), make)

    def _make_reading(self) -> Reading | None:
        return Reading.of(self.program, self.devices[0], self.options)

    def _executable(self, computation: Computation, replicas: Replicas) -> ParallelExecutable:
        return self._executables.get(
            computation,
            lambda: ParallelExecutable(computation, replicas, self.options, self.history),
        )

    def _run_idle_step(self, messages: Sequence[processes.Message]) -> None:
        self._run_with_others(messages, [], self.scope or global_scope())

    @functools.cached_property
    def _replicas_of_job(self) -> Replicas:
        known = {device.id: device for device in jax.devices(self.devices[0].platform)}
        ids = processes.gather([device.id for device in self.devices])
        if len(set(map(len, ids))) > 1:
            raise FluidError(f"the trainers need one number of places, not {list(map(len, ids))}")
        replicas = Replicas(self.devices, tuple(known[id] for theirs in ids for id in theirs))
        processes.connect(replicas)
        return replicas

    def _run_with_others(
        self, messages: Sequence[processes.Message], mine: Sequence[DeviceBatch], scope: Scope
    ) -> dict[str, list[Any]]:
        """All processes compile the same step, so it computes what any of them fetches."""
        busy = {
            i: message.content for i, message in enumerate(messages) if message.reason == self._step
        }
        if len({frozenset(content["feeds"]) for content in busy.values()}) > 1:
            raise FeedError(f"the trainers feed {[content['feeds'] for content in busy.values()]}")
        donor = min(busy)
        fetches = list(dict.fromkeys(n for content in busy.values() for n in content["fetches"]))
        computation = self._lower(busy[donor]["feeds"], fetches)[0]
        replicas, stand_in = self._replicas_of_job, mine[0] if mine else {}
        if len(busy) < len(messages):
            sent = device_batches.to_bytes(stand_in) if processes.job().index == donor else b""
            stand_in = device_batches.from_bytes(processes.gather_bytes(sent)[donor])
        if self._keeps_one_state:
            self._agree(
                computation,
                scope,
                len(busy) < len(messages)
                or any(content["has new values"] for content in busy.values()),
            )
        total, batches = sum(content["shares"] for content in busy.values()), 1
        if self._has_servers:
            total, batches = len(mine) or 1, len(busy)
        filled = fill_places(computation, mine, stand_in, len(self.devices), total, batches)
        with processes.together("in the middle of a step"):
            results = self._executable(computation, replicas).run(scope, filled)
        return dict(zip(fetches, results, strict=True))

    def _shared_names(self, computation: Computation) -> list[str]:
        """The variables that must be the same in all the processes."""

        def trained() -> list[str]:
            updates = filter(is_optimizer, computation.ops)
            return [node.name for op in updates for node in op.writes() if node.persistable]

        return [*self._trained.get(computation, trained), *computation.graph.get(SPLIT)]

    def _has_new_values(self, computation: Computation, scope: Scope) -> bool:
        if not self._has_started:
            return True
        split, replicas = computation.graph.get(SPLIT), self._replicas_of_job
        return not all(
            is_from_step(scope.read(name), replicas, is_split=name in split)
            for name in self._shared_names(computation)
        )

    def _agree(self, computation: Computation, scope: Scope, may_differ: bool) -> None:
        replicas, split = self._replicas_of_job, computation.graph.get(SPLIT)
        if not self._has_started:
            names = {variable.name for variable in self.program.list_vars() if variable.persistable}
            agree(scope, replicas, sorted(names), split, always=names)
        elif may_differ:
            agree(scope, replicas, self._shared_names(computation), split)
        self._has_started = True


_transpiled: dict[Program, DataParallel] = {}  # never evicted: the job has registered their steps
_has_collectives: Cache[bool] = Cache(_EXECUTABLES_KEPT)


def across_processes(program: Program, place: Any) -> DataParallel | None:
    """What runs `program` on one device of each process, if its own collectives need that."""
    if processes.job().size == 1:
        return None
    if not _has_collectives.get((program, program.revision), lambda: has_collectives(program)):
        return None
    if program not in _transpiled:
        _transpiled[program] = DataParallel(program, lambda: (device_of(place),))
    return _transpiled[program]
