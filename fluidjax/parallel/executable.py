"""One way of running a program, made ready for several devices."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, has_effects
from fluidjax.bridge.messages import describe_missing
from fluidjax.bridge.partition import host_reason
from fluidjax.bridge.step import Outcome
from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Graph, OpNode, Program, VarNode
from fluidjax.ir.program import GRAD
from fluidjax.ir.roles import OpRole, has_role
from fluidjax.parallel import tables
from fluidjax.parallel.builder import (
    ACTIVE,
    COUNTS,
    NUM_ACTIVE,
    NUM_BATCHES,
    SHARDED,
    SPLIT,
    Builder,
    pools_batch,
)
from fluidjax.parallel.device_batches import BatchSplitter, DeviceBatch
from fluidjax.parallel.reading import without_readers
from fluidjax.parallel.replicas import PerDeviceArray, Replicas
from fluidjax.parallel.segments import ParallelBackend, has_collective
from fluidjax.runtime.executable import Executable, State
from fluidjax.runtime.feeds import feed_specs, report_unknown_feeds
from fluidjax.runtime.options import Options
from fluidjax.runtime.plan import Plan, Transaction
from fluidjax.runtime.tiers import History
from fluidjax.values import Ragged
from fluidjax.values.instances import take


def lower(
    program: Program, builder: Builder, feeds: Sequence[str], fetches: Sequence[str]
) -> tuple[Computation, BatchSplitter]:
    """The computation of each device, and what splits a batch for them."""
    graph = builder(without_readers(Graph(program.global_block())))
    computation = Computation.of_step(graph, [*feeds, *COUNTS], fetches)
    for name, node in computation.state.items():
        if name.endswith(GRAD) and node.version:
            raise FeedError(f"the gradient scale strategy is Customized, so {name!r} must be fed")
    report_unknown_feeds(computation, feeds)
    specs = [s for n, s in feed_specs(computation, False).items() if n not in COUNTS]
    persistable = [name for name, node in computation.feeds.items() if node.persistable]
    return computation, BatchSplitter(specs, persistable)


def fill_places(
    computation: Computation,
    shares: Sequence[DeviceBatch],
    stand_in: DeviceBatch,
    count: int,
    total: int,
    batches: int = 1,
) -> dict[str, list[Any]]:
    """Each feed for each of `count` devices, when `total` have a share of one of the `batches`.

    An idle device works on `stand_in`, and its results are dropped.
    """
    if len(shares) < count and any(map(pools_batch, computation.graph.walk())):
        # Its rows would count in everyone's statistics.
        stand_in = {
            name: take(x, slice(0)) if _has_batch(computation.feeds[name], x) else x
            for name, x in stand_in.items()
        }
    filled = [*shares, *[stand_in] * (count - len(shares))]
    return {name: [share[name] for share in filled] for name in filled[0]} | {
        ACTIVE: [np.array(index < len(shares)) for index in range(count)],
        NUM_ACTIVE: [np.array(total, np.int32)] * count,
        NUM_BATCHES: [np.array(batches, np.int32)] * count,
    }


def _has_batch(node: VarNode, value: Any) -> bool:
    is_setting = node.persistable or node.name.endswith(GRAD)
    return not is_setting and (isinstance(value, Ragged) or np.ndim(value) > 0)


def _needs_one_device(op: OpNode) -> bool:
    # Effects such as printing keep their order only on one device.
    return bool(host_reason(op)) or (has_effects(op) and not has_collective(op))


def _is_array_like(value: Any, other: Any) -> bool:
    return hasattr(value, "shape") and value.shape == other.shape


class ParallelExecutable(Executable):
    """Takes a list of each feed and gives a list of each fetch, with an item for each device."""

    def __init__(
        self, computation: Computation, replicas: Replicas, options: Options, history: History
    ) -> None:
        super().__init__(computation, replicas.local[0], options, history=history)
        self._replicas = replicas
        self._sharded: dict[str, int] = computation.graph.get(SHARDED)
        self._split: dict[str, int] = computation.graph.get(SPLIT)

    @property
    def _weights(self) -> list[str]:
        return []  # Each device has its own, so none is folded.

    @functools.cached_property
    def _backend(self) -> ParallelBackend:
        return ParallelBackend(self.optimized, self._replicas, self.options, self.history.buckets)

    @functools.cached_property
    def _whole(self) -> Plan | None:
        """One segment for everything, which serves every batch that it can."""
        ops, targets = self.optimized.ops, self.optimized.targets
        if any(map(_needs_one_device, ops)):
            return None
        return Plan(ops, targets, self._backend.runnable, self._donations, can_cut=lambda op: False)

    @functools.cached_property
    def _plan(self) -> Plan:
        # What follows the sum of the gradients has one shape everywhere, so it can stay together.
        ops, targets = self.optimized.ops, self.optimized.targets
        apart = {
            op: ""
            for op in ops
            if _needs_one_device(op) or not (has_collective(op) or has_role(op, OpRole.Optimize))
        }
        runnable, donated = self._backend.runnable, self._donations
        return Plan(ops, targets, runnable, donated, apart, lambda op: not has_collective(op))

    def _execute(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        if self._whole is not None:
            with contextlib.suppress(Cut):
                return self._whole.run(env, context, transaction)
        try:
            return self._plan.run(env, context, transaction)
        except Cut as cut:
            raise FeedError(f"{cut.op} cannot run across the places: {cut.reason}") from None

    def _bind_state(self, env: Environment, state: State, context: Context, device: Any) -> None:
        env |= {node: self._read(state, name) for name, node in self.optimized.state.items()}

    def _read(self, scope: State, name: str) -> PerDeviceArray | list[Any]:
        value, rows, devices = scope.read(name, None), self._sharded.get(name), self._replicas.local
        if isinstance(value, PerDeviceArray) and value.rows == rows and value.devices == devices:
            return value
        if not hasattr(value, "__array__"):
            return [value] * len(devices)
        if name in self._split:
            if not tables.is_split(value, self._replicas):
                tables.require_height(name, value, self._split[name])
                value = tables.split(scope, name, self._replicas, range(len(devices)))
            return PerDeviceArray(value.stacked, devices)
        if rows is not None and value.shape[:1] != (rows,):
            raise FluidError(f"{name!r} should have {rows} rows, but its shape is {value.shape}")
        spread = self._replicas.spread(value, rows)
        scope.write(name, spread, None)
        return spread

    def _write(self, state: State, name: str, value: Any) -> None:
        devices = self._replicas.local
        shown: Any = value[0] if isinstance(value, list) else value
        if isinstance(value, list) and all(_is_array_like(x, shown) for x in value):
            stacked = jax.device_put(self._replicas.stack(value), self._replicas.sharding)
            value = PerDeviceArray(stacked, devices)
        if name in self._split:
            state.read(name, None).stacked = value.stacked
            return
        if isinstance(value, PerDeviceArray):
            value.rows = self._sharded.get(name)
            shown = value if isinstance(value.stacked, jax.Array) else value.on(devices[0])
        if shown is not None:
            state.write(name, shown, None)

    def _release(self, node: VarNode, value: Any) -> list[Any]:
        if isinstance(value, PerDeviceArray) and node.name in self._sharded:
            whole = PerDeviceArray(value.stacked, value.devices, self._sharded[node.name])
            return [np.asarray(whole)] * len(value.devices)
        shares = value.on_host() if isinstance(value, PerDeviceArray) else value
        if shares[0] is None and not node.is_array:
            raise describe_missing(node)
        return [Executable._release(self, node, share) for share in shares]
