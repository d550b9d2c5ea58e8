"""A training program as a pure step over several devices."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.step import Outcome, spoiled
from fluidjax.bridge.wide import check_untruncated
from fluidjax.cache import Cache
from fluidjax.errors import FeedError, UnsupportedError
from fluidjax.ir import Graph, Program
from fluidjax.ops.registry import traits_of
from fluidjax.parallel.builder import ACTIVE, SPLIT, check_loss, create_builder, parameters_of
from fluidjax.parallel.device_batches import BatchSplitter, checked_feed
from fluidjax.parallel.devices import devices_of
from fluidjax.parallel.executable import fill_places, lower
from fluidjax.parallel.padding import ShapeMismatch, pad_alike
from fluidjax.parallel.replicas import AXIS, Replicas
from fluidjax.parallel.segments import STEP_SPACING, share_checks
from fluidjax.parallel.splitting import Splitting
from fluidjax.parallel.strategy import BuildStrategy
from fluidjax.runtime.executor import fetch_names
from fluidjax.runtime.state import TrainState
from fluidjax.runtime.train_step import Source, TrainStep
from fluidjax.values.buckets import Buckets

_FEED_SETS_KEPT = 8


class DataParallelStep(TrainStep):
    """A `TrainStep` in which each device takes a share of the batch, and gradients are averaged.

    Call it as `state, fetches = step(state, step.shard(batch))`, under `jax.jit` or not. The state
    is that of a `TrainStep`. Each fetch has a new first axis, with an entry for each device,
    which is spoiled if the batch was too short to give it a share.

    Args:
        loss: The variable that the program minimises, or its name.
        devices: How many of this process's devices to use, or which. By default all.
        sync_batch_norm: Whether batch norm pools its statistics over the devices. If not, the
            state keeps the running statistics of the first.
    """

    def __init__(
        self,
        program: Program,
        loss: Any,
        fetches: Any = None,
        *,
        devices: int | Sequence[Any] | None = None,
        sync_batch_norm: bool = False,
        precision: str | None = None,
    ) -> None:
        self.devices, (self._loss,) = devices_of(devices), fetch_names(loss)
        self._strategy = BuildStrategy(sync_batch_norm=sync_batch_norm)
        super().__init__(program, fetches, precision=precision)
        self._replicas = Replicas(self.devices, self.devices)
        self._buckets = Buckets()
        self._lowered: Cache[tuple[Computation, BatchSplitter]] = Cache(_FEED_SETS_KEPT)
        self._mapped = self._replicas.pmap(
            self._on_device, in_axes=(None, 0, 0), out_axes=(None, 0, 0)
        )
        self._tables: list[str] = list(self._lower(()).graph.get(SPLIT))

    def _build(self, graph: Graph) -> Graph:
        check_loss(self._program, self._loss)
        if any(traits_of(op.type).calls_back for op in graph.walk()):
            raise UnsupportedError("a data-parallel step cannot print; fetch the variable instead")
        parameters = parameters_of(self._program)
        # In runs of rows, a table is an ordinary array that JAX shards along its first axis.
        splitting = Splitting(len(self.devices), interleaved=False, whole=self.fetch_names)
        graph = create_builder(self.devices, self._loss, parameters, self._strategy, splitting)(
            graph
        )
        # There is one state for all, so it takes the first device's statistics.
        for op in graph.ops:
            if op.type == "unless_idle":
                op.type, op.inputs = "from_first_device", {"X": op.inputs["X"]}
                op.attrs = {"axis_name": AXIS}
        graph.ops.append(share_checks(graph.initial[ACTIVE]))
        return graph

    def _lower(self, feeds: Sequence[str]) -> Computation:
        return lower(self._program, self._build, feeds, self.fetch_names)[0]

    def init(
        self, *sources: Source, seed: int | None = None, skip: Sequence[str] = ()
    ) -> TrainState:
        """As for a `TrainStep`, with a copy on each device, or a shard of a sparse table."""
        state = super().init(*sources, seed=seed, skip=skip)
        tables = {name: state.variables.pop(name) for name in self._tables}
        everywhere = NamedSharding(self._replicas.sharding.mesh, PartitionSpec())
        placed: TrainState = jax.device_put(state, everywhere)
        placed.variables.update(jax.device_put(tables, self._replicas.sharding))
        return placed

    def shard(self, batch: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Split a batch as Fluid does, or take one for each device; then pad and stack the shares.

        This runs on the host, outside `jax.jit`.
        """
        batch, names = checked_feed(batch)
        if fed := [name for name in names if name in self._tables]:
            raise FeedError(f"{fed[0]!r} is split among the devices: set it in the state instead")
        computation, splitter = self._lowered.get(
            tuple(names), lambda: lower(self._program, self._build, names, self.fetch_names)
        )
        shares = splitter.deal(batch, len(self.devices))
        feeds = fill_places(computation, shares, shares[0], len(self.devices), len(shares))
        try:
            padded = pad_alike(feeds, self._buckets, lambda content: [content])
        except ShapeMismatch as error:
            raise FeedError(f"the shares of {error.key!r} may differ only in their rows") from None
        stacked = {name: self._replicas.stack(shares) for name, shares in padded.items()}
        for name, value in stacked.items():
            check_untruncated(name, value)
        return stacked

    def __call__(self, state: TrainState, batch: Mapping[str, Any]) -> tuple[TrainState, list[Any]]:
        """The next state, and the fetches.

        If an id or a label is out of range on any device, the step returns the state that it was
        given, and spoiled fetches.
        """
        if not isinstance(batch, Mapping) or ACTIVE not in batch:
            raise FeedError("a data-parallel step takes what step.shard(batch) returns")
        whole, count = dict(state.variables), len(self.devices)
        tables = {name: whole.pop(name) for name in self._tables if name in whole}
        shards = {name: x.reshape(count, -1, x.shape[1]) for name, x in tables.items()}
        state, shards, fetches = self._mapped(state._replace(variables=whole), shards, batch)
        for name, stacked in shards.items():
            table = stacked.reshape(tables[name].shape)
            state.variables[name] = jax.lax.with_sharding_constraint(table, self._replicas.sharding)
        return state, fetches

    def _on_device(
        self, state: TrainState, shards: dict[str, Any], share: Mapping[str, Any]
    ) -> Any:
        offset = jax.lax.axis_index(AXIS).astype(jnp.uint32) * jnp.uint32(STEP_SPACING)
        state = TrainState(state.variables | shards, state.seed, state.step + offset)
        state, fetches = self._step(state, share)
        shards = {name: state.variables.pop(name) for name in shards}
        # An idle device has worked on a copy of the first one's share.
        idle = Outcome(jnp.logical_not(share[ACTIVE]).astype(int).reshape(1))
        return state._replace(step=state.step - offset), shards, spoiled(fetches, idle)

    def __repr__(self) -> str:
        signature = f"{self.feed_names} -> {self.fetch_names}"
        return f"DataParallelStep({signature}, devices={len(self.devices)})"
