"""The segments of a multi-device graph: those that the devices run together, and the others.

Most steps are one segment, under pmap. Where some op needs the host or exact rows, or the devices'
batches cannot be stacked, each device runs an ordinary plan from one collective to the next.
In an environment, each value is a `PerDeviceArray` or a list with an item for each device.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment
from fluidjax.bridge.partition import Segment
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome
from fluidjax.cache import count_compilation
from fluidjax.errors import OpError, UnsupportedError
from fluidjax.ir import OpNode
from fluidjax.numpy_tier import xla
from fluidjax.parallel import processes
from fluidjax.parallel.builder import ACTIVE
from fluidjax.parallel.packing import Packed, can_pack
from fluidjax.parallel.padding import ShapeMismatch, pad_alike
from fluidjax.parallel.replicas import AXIS, PerDeviceArray, Replicas
from fluidjax.runtime.options import Options
from fluidjax.runtime.plan import Donations, Plan, Runnable, Transaction
from fluidjax.runtime.segments import (
    Backend,
    RecompileWarner,
    donations_within,
    output_order,
    trace_segment,
)
from fluidjax.values.buckets import Buckets

# Each device counts its steps from a far-off start, so it draws other numbers even for an op with
# a seed of its own. The first device draws what a single one would.
STEP_SPACING = 0x9E3779B9


@dataclasses.dataclass(frozen=True)
class ParallelBackend:
    """Where and how the segments of a multi-device computation run."""

    computation: Computation
    replicas: Replicas
    options: Options
    buckets: Buckets

    def runnable(self, segment: Segment, donated: Donations) -> Runnable:
        if segment.on_host:
            return PerDeviceSegment(segment, self)
        return SpmdSegment(segment, self, donated)

    def gather(self, content: Any) -> list[Any]:
        return processes.gather(content) if self.replicas.spans_processes else [content]

    def seeds(self, keys: KeySource) -> np.ndarray:
        """Each device's seed and step."""
        steps = (int(keys.path[0]) + rank * STEP_SPACING for rank in self.replicas.ranks)
        return np.array([(keys.seed, step % 2**32) for step in steps], np.uint32)


def share_checks(active: Any) -> OpNode:
    """The op that makes a failure on one device a failure on all."""
    return OpNode("share_checks", {"Active": [active]}, {}, {"axis_name": AXIS})


class SpmdSegment:
    """Ops that all devices run as one XLA computation."""

    def __init__(self, segment: Segment, backend: ParallelBackend, donated: Donations) -> None:
        self.segment, self._backend = segment, backend
        self.donated: Donations = donations_within(segment, donated)
        active = backend.computation.feeds[ACTIVE]
        self._ops = [*segment.ops, share_checks(active)]
        self._inputs = list(dict.fromkeys([*self.donated, *segment.inputs, active]))
        self._outputs = output_order(segment, self.donated)
        self._warner, self._traces = RecompileWarner(), 0
        self._cuts: dict[int, Cut] = {}
        self.function = backend.replicas.compile(self._step, donate=[0])

    def _step(self, donated: list[Any], kept: list[Any], packed: Packed, seeds: Any) -> Any:
        env = dict(zip(self._inputs, [*donated, *kept], strict=True))
        env |= {self._inputs[position]: value for position, value in packed.unpack().items()}
        context = self._backend.computation.context(KeySource.of(*seeds))
        with self._backend.options.tracing():
            result = trace_segment(self._ops, self._outputs, self.donated, env, context)
        count_compilation()
        self._traces += 1
        self._warner.note(self._traces, self._ops[0], "the shapes of its inputs keep changing")
        return result

    def arguments(self, env: Environment) -> tuple[list[Any], list[Any], Packed]:
        """The stacked inputs to donate, those to keep, and by position those still on the host."""
        nodes, backend = self._inputs, self._backend
        loose = {i: value for i, node in enumerate(nodes) if isinstance(value := env[node], list)}
        try:
            padded = pad_alike(loose, backend.buckets, backend.gather)
        except ShapeMismatch as mismatch:
            node = nodes[mismatch.key]
            reader = next(op for op in self.segment.ops if node in op.reads())
            raise Cut(reader, f"{node.name!r} has other dimensions on each place") from None
        replicas, split = backend.replicas, len(self.donated)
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

    def run(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        donated, kept, packed = self.arguments(env)
        # An op that cannot take padding may well take the next batch, if that has none.
        # Padding adds a count of the real rows, so the number of arrays tells the two apart.
        arrays = len(packed.leaves) + len(jax.tree.leaves(kept))
        if arrays in self._cuts:
            raise self._cuts[arrays].with_traceback(None)
        xla.require_usable("running on several places")
        transaction.before_overwriting()
        try:
            outputs, outcome = self.function(
                donated, kept, packed, self._backend.seeds(context.keys)
            )
        except Cut as cut:
            # A value that decides a shape differs between devices, so it cannot be pinned.
            self._cuts[arrays] = Cut(cut.op, cut.reason)
            raise self._cuts[arrays] from None
        devices = self._backend.replicas.local
        env.update(zip(self._outputs, (PerDeviceArray(x, devices) for x in outputs), strict=True))
        status = outcome.status
        return Outcome(None if status is None else status.addressable_data(0), outcome.messages)


class PerDeviceSegment:
    """Ops that each device runs for itself, at the exact size of its batch."""

    def __init__(self, segment: Segment, backend: ParallelBackend) -> None:
        if collective := next(filter(has_collective, segment.ops), None):
            raise UnsupportedError(f"{collective} talks to other devices, but cannot be compiled")
        self.segment, self._backend = segment, backend
        self.donated: Donations = {}
        state = set(backend.computation.state.values())
        # A checkpoint has one history for all the devices, so theirs may not matter.
        options = dataclasses.replace(backend.options, tier="xla")
        self._plans = [
            Plan(segment.ops, segment.outputs, Backend(device, options, state).runnable)
            for device in backend.replicas.local
        ]

    def run(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        seeds = self._backend.seeds(context.keys)
        try:
            results = [self._run_on(i, env, KeySource.of(*pair)) for i, pair in enumerate(seeds)]
        except Exception as error:
            self._backend.gather(str(error))
            raise
        for index, failure in enumerate(self._backend.gather(None)):
            if failure is not None:
                raise OpError(f"trainer {index} failed: {failure}")
        env.update((n, [result.get(n) for result in results]) for n in self.segment.outputs)
        return Outcome()

    def _run_on(self, index: int, env: Environment, keys: KeySource) -> Environment:
        device, given = (
            self._backend.replicas.local[index],
            map(env.__getitem__, self.segment.inputs),
        )
        local = {
            node: x.on(device) if isinstance(x, PerDeviceArray) else _moved(x[index], device)
            for node, x in zip(self.segment.inputs, given, strict=True)
        }
        self._plans[index].run(
            local, self._backend.computation.context(keys), Transaction()
        ).throw()
        return local


def _moved(value: Any, device: Any) -> Any:
    return jax.tree.map(
        lambda x: jax.device_put(x, device) if isinstance(x, jax.Array) else x, value
    )


def has_collective(op: OpNode) -> bool:
    block = (op.forward or op).block
    return "axis_name" in op.attrs or any(map(has_collective, block.ops if block else ()))
