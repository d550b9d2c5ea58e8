"""One way of running a program, made ready for several devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import is_random
from fluidjax.bridge.messages import describe_missing
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Graph, Program, VarNode
from fluidjax.ir.program import GRAD
from fluidjax.parallel.builder import ACTIVE, NUM_ACTIVE, SHARDED, Builder
from fluidjax.parallel.device_batches import BatchSplitter, DeviceBatch
from fluidjax.parallel.reading import without_readers
from fluidjax.parallel.replicas import PerDeviceArray, Replicas
from fluidjax.parallel.segments import Schedule, Setting, Values
from fluidjax.runtime.executor import expected_feeds
from fluidjax.runtime.optimize import optimize
from fluidjax.runtime.options import Options
from fluidjax.runtime.scope import Scope
from fluidjax.values import Ragged
from fluidjax.values.instances import take

# Each device counts its steps from a far-off start, so it draws other numbers even for an op with
# a seed of its own. The first device draws what a single one would.
STREAM_SPACING = 0x9E3779B9


def lower(
    program: Program, builder: Builder, feeds: Sequence[str], fetches: Sequence[str]
) -> tuple[Computation, BatchSplitter]:
    """The computation of each device, and what deals it its feeds."""
    graph = builder(without_readers(Graph(program.global_block())))
    computation = Computation.of_step(graph, [*feeds, ACTIVE, NUM_ACTIVE], fetches)
    for name, node in computation.state.items():
        if name.endswith(GRAD) and node.version:
            raise FeedError(f"the gradient scale strategy is Customized, so {name!r} must be fed")
    expected = [e for e in expected_feeds(computation, feeds) if e.name not in (ACTIVE, NUM_ACTIVE)]
    persistable = [name for name, node in computation.feeds.items() if node.persistable]
    return computation, BatchSplitter(expected, persistable)


def fill_places(
    computation: Computation,
    shares: Sequence[DeviceBatch],
    stand_in: DeviceBatch,
    count: int,
    total: int,
) -> list[DeviceBatch]:
    """A feed for each of `count` devices, when `total` in all the processes have a share.

    An idle device works on `stand_in`, and its results are dropped.
    """
    if len(shares) < count and any(op.type == "sync_batch_norm" for op in computation.graph.walk()):
        # Its rows would count in everyone's statistics.
        stand_in = {
            name: take(x, slice(0)) if _has_batch(computation.feeds[name], x) else x
            for name, x in stand_in.items()
        }
    return [
        (shares[index] if index < len(shares) else stand_in)
        | {ACTIVE: np.array(index < len(shares)), NUM_ACTIVE: np.array(total, np.int32)}
        for index in range(count)
    ]


def _has_batch(node: VarNode, value: Any) -> bool:
    is_setting = node.persistable or node.name.endswith(GRAD)
    return not is_setting and (isinstance(value, Ragged) or np.ndim(value) > 0)


def _is_array_like(value: Any, other: Any) -> bool:
    return hasattr(value, "shape") and value.shape == other.shape


class ParallelRunner:
    """Runs a computation again and again, with its state staying on the devices."""

    def __init__(self, computation: Computation, replicas: Replicas, options: Options) -> None:
        optimize(computation, replicas.local[0].platform, options)
        self.computation, self._replicas = computation, replicas
        self.schedule = Schedule(Setting(computation, replicas, options))
        self._sharded: dict[str, int] = computation.graph.get(SHARDED)
        self._is_random = any(map(is_random, computation.ops))
        self._offsets = np.array([(0, rank * STREAM_SPACING) for rank in replicas.ranks])

    def bind(self, feeds: Sequence[DeviceBatch], scope: Scope) -> tuple[Values, np.ndarray]:
        """The inputs of a step, and each device's seed and step number."""
        computation = self.computation
        env: Values = {node: self._read(scope, name) for name, node in computation.state.items()}
        env |= {node: [feed[name] for feed in feeds] for name, node in computation.feeds.items()}
        stream = KeySource(0, (0,))
        if self._is_random:
            stream = scope.next_keys(computation.graph.block.program)
        return env, np.add(self._offsets, [stream.seed, *stream.path]).astype(np.uint32)

    def run(self, feeds: Sequence[DeviceBatch], scope: Scope) -> list[list[Any]]:
        """For each fetch, its value on each device. If the step fails, the scope is unchanged."""
        pending = dict.fromkeys(self.computation.updates.values())

        def write(nodes: Sequence[VarNode]) -> None:
            for node in nodes:
                del pending[node]
                self._write(scope, node.name, env.get(node))

        with jax.enable_x64(True):
            env, seeds = self.bind(feeds, scope)
            self.schedule.run(env, seeds, write)
            write(list(pending))
            return [self._fetch(node, env[node]) for node in self.computation.fetches]

    def _read(self, scope: Scope, name: str) -> PerDeviceArray | list[Any]:
        value, rows, devices = scope.read(name), self._sharded.get(name), self._replicas.local
        if isinstance(value, PerDeviceArray) and value.rows == rows and value.devices == devices:
            return value
        if not hasattr(value, "__array__"):
            return [value] * len(devices)
        if rows is not None and value.shape[:1] != (rows,):
            raise FluidError(f"{name!r} should have {rows} rows, but its shape is {value.shape}")
        spread = self._replicas.spread(value, rows)
        scope.write(name, spread)
        return spread

    def _write(self, scope: Scope, name: str, value: PerDeviceArray | list[Any] | None) -> None:
        devices = self._replicas.local
        shown: Any = value[0] if isinstance(value, list) else value
        if isinstance(value, list) and all(_is_array_like(x, shown) for x in value):
            stacked = jax.device_put(self._replicas.stack(value), self._replicas.sharding)
            value = PerDeviceArray(stacked, devices)
        if isinstance(value, PerDeviceArray):
            value.rows = self._sharded.get(name)
            shown = value if isinstance(value.stacked, jax.Array) else value.on(devices[0])
        if shown is not None:
            scope.write(name, shown)

    def _fetch(self, node: VarNode, value: PerDeviceArray | list[Any]) -> list[Any]:
        if isinstance(value, PerDeviceArray) and node.name in self._sharded:
            whole = PerDeviceArray(value.stacked, value.devices, self._sharded[node.name])
            return [np.asarray(whole)] * len(value.devices)
        shares = value.on_host() if isinstance(value, PerDeviceArray) else value
        if shares[0] is None and not node.is_array:
            raise describe_missing(node)
        return shares
