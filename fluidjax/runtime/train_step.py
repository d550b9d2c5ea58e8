"""A training program as a pure step."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import like_carry
from fluidjax.bridge.wide import check_untraced, check_untruncated, hashed_feeds
from fluidjax.cache import Cache
from fluidjax.errors import FeedError, FluidError
from fluidjax.formats.checkpoints import read_checkpoint
from fluidjax.formats.files import listing
from fluidjax.formats.variables import check_matched, check_variables, needed_names
from fluidjax.ir import Graph, Program
from fluidjax.ir.passes.modes import for_inference
from fluidjax.ir.program import GRAD
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.executor import fetch_names
from fluidjax.runtime.feeds import report_unknown_feeds
from fluidjax.runtime.options import Options
from fluidjax.runtime.ownership import host_copy
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope
from fluidjax.runtime.state import TrainState, as_declared, read_progress, write_state
from fluidjax.spelling import option
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced
from fluidjax.values.ragged import unpadded

Source: TypeAlias = Program | Scope | Mapping[str, Any] | str | os.PathLike[str]

_FEED_SETS_KEPT = 8


class TrainStep:
    """One run of a training program, as a pure function `(state, batch) -> (state, fetches)`.

    Put it under `jax.jit(step, donate_argnums=0)`, or give it to `lax.scan`. Later edits to the
    program do not reach it.

    Args:
        fetches: The variables, or their names, whose values each step returns in a list.
        precision: "float32", or "tensorfloat32" or "bfloat16" for faster products.

    Attributes:
        feed_names: The variables that a batch has to hold.
    """

    def __init__(
        self, program: Program, fetches: Any = None, *, precision: str | None = None
    ) -> None:
        if not isinstance(program, Program):
            raise FluidError(f"a step is made from a Program, not a {type(program).__name__}")
        self._program, self._options = program.copy(), Options.resolve(precision)
        self.fetch_names = list(fetch_names(fetches) or program.fetch_names)
        self._executables: Cache[Executable] = Cache(_FEED_SETS_KEPT)
        self._declared = {
            v.name: v for v in self._program.list_vars() if v.persistable and v.holds_data
        }
        computation = self._lower(())
        self._read = [name for name in computation.state if name in self._declared]
        self._written = [name for name in computation.updates if name in self._declared]
        self.feed_names = _feed_names(computation)
        inputs = {name: computation.state[name] for name in self.feed_names}
        self._hashed = hashed_feeds(computation.graph.walk(), inputs)

    def _lower(self, feeds: Sequence[str]) -> Computation:
        return Computation.of_step(Graph(self._program.global_block()), feeds, self.fetch_names)

    def init(
        self, *sources: Source, seed: int | None = None, skip: Sequence[str] = ()
    ) -> TrainState:
        """A first state, with each variable from the last of `sources` that has it.

        Args:
            sources: Startup programs, scopes, mappings from names to arrays, or the paths of
                checkpoints. One that `save` wrote also brings back the seed and the step.
            seed: The seed of initializers and of dropout. By default a checkpoint's, or else the
                `random_seed` of each program.
            skip: Patterns for the names to leave out of checkpoints and scopes.

        Raises:
            FluidError: If a mapping has a name that the program lacks, or if a checkpoint or a
                scope has one while it also lacks a weight.
        """
        values: dict[str, Any] = {}
        saved_seed, step = self._program.random_seed, 0
        for source in sources:
            values |= self._values_in(
                source, values, seed, [skip] if isinstance(skip, str) else skip
            )
            if isinstance(source, str | os.PathLike):
                saved_seed, step = read_progress(source) or (saved_seed, step)
        for name in self._written:
            # A loop's carry needs a place for what the first step will write.
            variable = self._declared[name]
            if name not in self._read and min(variable.shape, default=0) >= 0:
                values.setdefault(name, np.zeros(variable.shape, variable.numpy_dtype))
        if missing := [name for name in self._read if name not in values]:
            raise FluidError(
                f"nothing initialises {listing(map(repr, missing))}. "
                "Give the startup program too, before any checkpoint"
            )
        for name, value in values.items():
            check_untruncated(name, value)
        seed = saved_seed if seed is None else seed
        variables = jax.tree.map(jnp.array, values)
        return TrainState(variables, jnp.uint32(seed % 2**32), jnp.uint32(step))

    def _values_in(
        self, source: Source, earlier: Mapping[str, Any], seed: int | None, skip: Sequence[str]
    ) -> dict[str, Any]:
        desc, unread = self._program.to_proto(), list[str]()
        if isinstance(source, Program):
            found, origin = self._run_startup(source, earlier, seed), "the startup program"
        elif isinstance(source, Scope):
            found, origin = source.snapshot(self._declared), "the scope"
            unread = [name for name in source.local_var_names() if source.read(name) is not None]
        elif isinstance(source, Mapping):
            found, origin = dict(source), "the mapping"
        elif isinstance(source, str | os.PathLike):
            checkpoint = read_checkpoint(source, desc)
            found, origin, unread = dict(checkpoint.values), str(source), list(checkpoint.unread)
        else:
            raise FluidError(f"a state cannot start from a {type(source).__name__}")
        values = {n: x for n, x in found.items() if n in self._declared and x is not None}
        if found and self._read and not values:
            raise FluidError(f"{origin} has none of {listing(map(repr, self._read))}")
        if isinstance(source, Mapping):
            check_matched(origin, found.keys() - self._declared.keys(), strict=True)
        elif not isinstance(source, Program):
            offered = {*found, *unread}
            left = {name for pattern in skip for name in fnmatch.filter(offered, pattern)}
            weights = needed_names(for_inference(self._program).to_proto()).intersection(self._read)
            unknown, lacking = offered - left - self._declared.keys(), weights - values.keys()
            advice = f". To leave out what it has, name that in {option('skip')}"
            check_matched(origin, unknown, lacking, advice=advice)
            values = {name: value for name, value in values.items() if name not in left}
        values = as_declared(self._program, values)
        check_variables(desc, values, origin)
        return values

    def _run_startup(
        self, startup: Program, earlier: Mapping[str, Any], seed: int | None
    ) -> dict[str, Any]:
        computation = Computation.of_step(Graph(startup.global_block()), (), ())
        scope = Scope.holding(host_copy({name: earlier.get(name) for name in computation.state}))
        scope.seed(startup, startup.random_seed if seed is None else seed)
        Executable(computation, device_of(None), self._options).run(scope, {})
        return scope.snapshot(computation.updates)

    def __call__(self, state: TrainState, batch: Mapping[str, Any]) -> tuple[TrainState, list[Any]]:
        """The next state, and the fetches.

        An id or a label out of range raises where values are known. Under a trace, the step
        returns the state that it was given, and spoiled fetches: NaN, or the lowest integer.
        """
        if not isinstance(batch, Mapping):
            raise FeedError(f"a batch maps {self.feed_names} to values; got {type(batch).__name__}")
        for name in self._hashed:
            check_untraced(name, batch.get(name))
        return self._step(state, batch)

    def _step(self, state: TrainState, batch: Mapping[str, Any]) -> tuple[TrainState, list[Any]]:
        feeds = tuple(sorted(batch))
        executable = self._executables.get(feeds, lambda: self._prepare(feeds))
        feed, keys = executable.convert(batch), KeySource.of(state.seed, state.step)
        ragged = (name for name, x in feed.items() if isinstance(x, Ragged) and not is_traced(x))
        feed |= executable.history.buckets.pad({name: unpadded(feed[name]) for name in ragged})
        fetches, updates, outcome = executable.apply(state.variables, feed, keys)
        variables = {n: like_carry(updates.get(n, old), old) for n, old in state.variables.items()}
        return TrainState(variables, state.seed, state.step + jnp.uint32(outcome.passed)), fetches

    def _prepare(self, feeds: Sequence[str]) -> Executable:
        if unfed := [name for name in self.feed_names if name not in feeds]:
            raise FeedError(f"the batch lacks {listing(map(repr, unfed))}; it has {list(feeds)}")
        report_unknown_feeds(computation := self._lower(feeds), feeds)
        return Executable(computation, device_of(None), self._options)

    def save(self, path: str | os.PathLike[str], state: TrainState) -> None:
        """Write `state` to a folder, whole or not at all, as `save_persistables` would."""
        write_state(path, self._program, state)

    def __repr__(self) -> str:
        return f"TrainStep({self.feed_names} -> {self.fetch_names})"


def _feed_names(computation: Computation) -> list[str]:
    """The inputs that only a batch can give. Blocks also capture what they are about to write."""
    return [
        name
        for name, node in computation.state.items()
        if node.variable and node.variable.holds_data and not node.persistable and GRAD not in name
        if node.variable.proto.need_check_feed or computation.graph.latest[name] is node
    ]
