"""A multi-device graph as stages: those that the devices run together, and those they run apart.

Most steps are one stage, under pmap. Where some op needs the host or exact rows, or shares cannot
be stacked, each device runs an ordinary plan from one collective to the next.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, evaluate, has_effects
from fluidjax.bridge.partition import Segment, host_reason, partition
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError, OpError, UnsupportedError
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.roles import OpRole, has_role
from fluidjax.ops import checks
from fluidjax.parallel import processes
from fluidjax.parallel.builder import ACTIVE
from fluidjax.parallel.packing import Packed, can_pack
from fluidjax.parallel.padding import Padder, ShapeMismatch
from fluidjax.parallel.replicas import AXIS, PerDeviceArray, Replicas
from fluidjax.runtime.options import Options
from fluidjax.runtime.plan import Plan
from fluidjax.runtime.segments import RecompileWarner, Target
from fluidjax.values.tagged import untag

# Each value is stacked on the devices, or is a list with a share for each.
Values: TypeAlias = dict[VarNode, PerDeviceArray | list[Any]]


@dataclasses.dataclass(frozen=True)
class Setting:
    """What all the stages of one computation share."""

    computation: Computation
    replicas: Replicas
    options: Options

    def gather(self, content: Any) -> list[Any]:
        return processes.gather(content) if self.replicas.spans_processes else [content]

    def context(self, seed: Any, step: Any) -> Context:
        graph = self.computation.graph
        return Context(
            graph.paddle_version, KeySource(seed, (step,), graph.block.program.random_seed)
        )


@jax.tree_util.register_static
class _Messages(list[tuple[object, str]]):
    """Rides out of the compiled step beside the status that refers to it."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class SpmdSegment:
    """Ops that all devices run as one XLA computation.

    Args:
        donated: For each input that may be overwritten, the output that takes its place.
    """

    def __init__(
        self, segment: Segment, setting: Setting, donated: Mapping[VarNode, VarNode]
    ) -> None:
        self.segment, self._setting = segment, setting
        inputs, outputs = set(segment.inputs), set(segment.outputs)
        self.donated = {
            old: new for old, new in donated.items() if old in inputs and new in outputs
        }
        self._active = setting.computation.feeds[ACTIVE]
        self._kept = [
            n for n in dict.fromkeys([*segment.inputs, self._active]) if n not in self.donated
        ]
        # JAX pairs each donated input with the first free output of its shape.
        self._outputs = list(dict.fromkeys([*self.donated.values(), *segment.outputs]))
        self._padder, self._churn, self._traces = Padder(setting.gather), RecompileWarner(), 0
        self._cuts: dict[int, Cut] = {}
        self.function = setting.replicas.compile(self._step, donate=[0])

    def _step(self, donated: list[Any], kept: list[Any], packed: Packed, seeds: Any) -> Any:
        nodes = [*self.donated, *self._kept]
        env = dict(zip(nodes, [*donated, *kept], strict=True))
        env |= {nodes[position]: value for position, value in packed.unpack().items()}
        with self._setting.options.tracing(), checks.collect() as collector:
            evaluate(self.segment.ops, env, self._setting.context(*seeds))
            checks.share(AXIS, env[self._active])
            for old, new in self.donated.items():
                env[new] = collector.keep_if_failed(untag(env.get(new)), env[old])  # type: ignore[arg-type]
        self._traces += 1
        self._churn.note(
            self._traces, self.segment.ops[0], "the shapes of its inputs keep changing"
        )
        outputs = [env.get(node) for node in self._outputs]
        return outputs, collector.status, _Messages(collector.messages)

    def arguments(self, env: Values) -> tuple[list[Any], list[Any], Packed]:
        """The stacked inputs to donate, those to keep, and by position those still on the host."""
        nodes = [*self.donated, *self._kept]
        loose = {i: value for i, node in enumerate(nodes) if isinstance(value := env[node], list)}
        try:
            padded = dict(zip(loose, self._padder.pad(list(loose.values())), strict=True))
        except ShapeMismatch as unalike:
            node = nodes[list(loose)[unalike.position]]
            reader = next(op for op in self.segment.ops if node in op.reads())
            raise Cut(reader, f"{node.name!r} has other dimensions on each place") from None
        replicas, split = self._setting.replicas, len(self.donated)
        values = [
            x.stacked if isinstance(x := env[node], PerDeviceArray) else None for node in nodes
        ]
        on_host: list[dict[int, Any]] = [{} for _ in replicas.local]
        for position, shares in padded.items():
            if position >= split and can_pack(shares):
                for parcel, share in zip(on_host, shares, strict=True):
                    parcel[position] = share
            else:
                values[position] = replicas.stack(shares)
        return values[:split], values[split:], Packed.of(on_host)

    def run(self, env: Values, seeds: np.ndarray) -> Callable[[], None] | None:
        """Start the computation. The function returned, if any, raises if a check failed."""
        donated, kept, packed = self.arguments(env)
        # An op that cannot take padding may well take the next batch, if that has none.
        # Padding adds a count of the real rows, so the number of arrays tells the two apart.
        arrays = len(packed.leaves) + len(jax.tree.leaves(kept))
        if arrays in self._cuts:
            raise self._cuts[arrays].with_traceback(None)
        try:
            outputs, status, messages = self.function(donated, kept, packed, seeds)
        except Cut as cut:
            self._cuts[arrays] = cut
            raise
        devices = self._setting.replicas.local
        env.update(
            (n, PerDeviceArray(x, devices)) for n, x in zip(self._outputs, outputs, strict=True)
        )
        if status is None:
            return None
        return lambda: checks.raise_if_failed(status.addressable_data(0).reshape(-1), messages)


class PerDeviceSegment:
    """Ops that each device runs for itself, at the exact size of its share."""

    def __init__(self, segment: Segment, setting: Setting) -> None:
        self.segment, self._setting = segment, setting
        self.donated: dict[VarNode, VarNode] = {}
        state = set(setting.computation.state.values())
        self._plans = {
            device: Plan(segment.ops, segment.outputs, Target(device, setting.options, state))
            for device in setting.replicas.local
        }

    def run(self, env: Values, seeds: np.ndarray) -> None:
        try:
            results = [self._run_on(index, env, seeds) for index in range(len(self._plans))]
        except Exception as error:
            self._setting.gather(str(error))
            raise
        for index, failure in enumerate(self._setting.gather(None)):
            if failure is not None:
                raise OpError(f"trainer {index} failed: {failure}")
        env.update((n, [result.get(n) for result in results]) for n in self.segment.outputs)

    def _run_on(self, index: int, env: Values, seeds: np.ndarray) -> dict[VarNode, Any]:
        device = self._setting.replicas.local[index]
        local = {
            node: x.on(device)
            if isinstance(x := env[node], PerDeviceArray)
            else _moved(x[index], device)
            for node in self.segment.inputs
        }
        self._plans[device].run(local, self._setting.context(*seeds[index].tolist()))
        return local


def _moved(value: Any, device: Any) -> Any:
    return jax.tree.map(
        lambda x: jax.device_put(x, device) if isinstance(x, jax.Array) else x, value
    )


class Schedule:
    """Runs a computation as one stage whenever it can, and otherwise as several."""

    def __init__(self, setting: Setting) -> None:
        self._setting, computation = setting, setting.computation
        fetched, updates = set(computation.fetches), computation.updates
        self._donated = {
            node: updates[name]
            for name, node in computation.state.items()
            if name in updates and node not in fetched
        }
        ops = computation.ops
        # Effects such as printing keep their order only on one device.
        on_host = {
            op for op in ops if host_reason(op) or (has_effects(op) and not has_collective(op))
        }
        # What follows the sum of the gradients has one shape everywhere, so it can stay together.
        self._apart = {
            op
            for op in ops
            if op in on_host or not (has_collective(op) or has_role(op, OpRole.Optimize))
        }
        self.whole = None if on_host else self._stages(())
        self._staged: list[SpmdSegment | PerDeviceSegment] | None = None

    def _stages(self, apart: Collection[OpNode]) -> list[SpmdSegment | PerDeviceSegment]:
        computation = self._setting.computation
        for op in apart:
            if has_collective(op):
                raise UnsupportedError(f"{op} talks to other devices, but cannot be compiled")
        segments = partition(computation.ops, computation.targets, dict.fromkeys(apart, ""), {})
        # Only the last stage overwrites anything, so that a failure before it loses nothing.
        return [
            PerDeviceSegment(s, self._setting)
            if s.on_host
            else SpmdSegment(s, self._setting, self._donated if s is segments[-1] else {})
            for s in segments
        ]

    def run(
        self, env: Values, seeds: np.ndarray, overwritten: Callable[[Sequence[VarNode]], None]
    ) -> None:
        """Add the targets to `env`.

        `overwritten` is told of the updates whose old values were given up, before any failure is
        raised. After a failure they hold those old values.
        """
        if self.whole is not None:
            try:
                return _run_all(self.whole, env, seeds, overwritten)
            except Cut:
                pass
        while True:
            self._staged = self._staged or self._stages(self._apart)
            try:
                return _run_all(self._staged, env, seeds, overwritten)
            except Cut as cut:
                if has_collective(cut.op):
                    raise FeedError(
                        f"{cut.op} cannot run across the places: {cut.reason}"
                    ) from None
                self._apart.add(cut.op)
                self._staged = None


def _run_all(
    stages: Sequence[SpmdSegment | PerDeviceSegment],
    env: Values,
    seeds: np.ndarray,
    overwritten: Callable[[Sequence[VarNode]], None],
) -> None:
    for stage in stages:
        raise_if_failed = stage.run(env, seeds)
        overwritten(list(stage.donated.values()))
        if raise_if_failed:
            raise_if_failed()


def has_collective(op: OpNode) -> bool:
    block = (op.forward or op).block
    return "axis_name" in op.attrs or any(map(has_collective, block.ops if block else ()))
