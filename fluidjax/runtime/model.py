"""Model: a saved inference program with its parameters."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import secrets
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import fresh_keys, guarding_booleans
from fluidjax.bridge.wide import check_untraced, first_lost, hashed_feeds
from fluidjax.errors import FeedError, FluidError, OpError
from fluidjax.formats.files import listing
from fluidjax.formats.models import Layout, read_model, write_model
from fluidjax.formats.variables import saved_variables
from fluidjax.ir import Program
from fluidjax.ir.passes.modes import for_training, trainable_names
from fluidjax.ir.passes.prune import prune_program
from fluidjax.runtime import detections, tiers
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.options import Options
from fluidjax.runtime.ownership import give_up, read_only_copy
from fluidjax.runtime.places import device_of
from fluidjax.runtime.reshaping import with_shapes
from fluidjax.runtime.scope import ANYWHERE
from fluidjax.runtime.state import as_declared
from fluidjax.runtime.tensor import Rows, to_user
from fluidjax.samples import sample_feed
from fluidjax.values import Ragged
from fluidjax.values.tagged import untag

# Values by name; for a model with one input, that value alone will do.
Feed: TypeAlias = Any


class TensorSpec(NamedTuple):
    """What a program declares of an input or an output. A size that varies is -1."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None
    lod_level: int


def load(
    path: str | os.PathLike[str],
    *,
    feeds: Sequence[str] | None = None,
    fetches: Sequence[str] | None = None,
    device: Any = None,
    precision: str | None = None,
) -> Model:
    """Load a Paddle model from a folder, a program file, a prefix or an archive.

    Args:
        feeds: The variables to feed, if not the model's own. Any intermediate one will do.
        fetches: The variables to return, likewise.
        device: "cpu", "gpu", "gpu:N" or a JAX device. By default JAX's first device.
        precision: "float32", or "tensorfloat32" or "bfloat16" for faster products.

    Raises:
        FluidError: If the files are not a model, or the model has ops that cannot run.
    """
    saved = read_model(path)
    give_up(saved.params)
    try:
        return Model(Program.of(saved), saved.params, feeds, fetches, device, precision)
    except FluidError as error:
        raise type(error)(f"{saved.source}: {error}") from None


class Model:
    """A program from feeds to fetches. Running it changes nothing, so threads may share one.

    Attributes:
        params: The persistable variables by Fluid's names, in Fluid's layouts. The arrays are
            read-only; replace an entry to change it, and the next run takes a read-only copy.
    """

    def __init__(
        self,
        program: Program,
        params: Mapping[str, Any],
        feeds: Sequence[str] | None = None,
        fetches: Sequence[str] | None = None,
        device: Any = None,
        precision: str | None = None,
        threads: int | None = None,
    ) -> None:
        self.program = program
        self.params = {name: read_only_copy(value) for name, value in params.items()}
        self.fetch_names = _names(fetches, program.fetch_names)
        self.feed_names = _names(feeds, program.feed_names)
        if not self.fetch_names:
            raise FluidError("the program has no fetch op, so name the variables to fetch")
        self._device, self._options = device_of(device), Options.resolve(precision, threads=threads)
        computation = self._lower()
        if feeds is None and fetches is not None:
            used = {*computation.fetches, *(n for op in computation.ops for n in op.reads())}
            self.feed_names = [name for name, node in computation.feeds.items() if node in used]
            computation = self._lower()
        self._executable = Executable(computation, self._device, self._options, strict=True)
        self._weights = _Weights(self)
        self._counters = detections.counters(program, self.fetch_names)
        self._known = frozenset(
            variable.name for variable in program.list_vars() if variable.persistable
        )

    def _lower(self) -> Computation:
        return Computation.of_model(self.program, self.feed_names, self.fetch_names)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The shape and the dtype of each feed, by name."""
        return self._specs(self.feed_names)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """Those of each fetch."""
        return self._specs(self.fetch_names)

    def _specs(self, names: Sequence[str]) -> dict[str, TensorSpec]:
        variables = filter(None, map(self.program.global_block().find_var, names))
        return {x.name: TensorSpec(x.shape, x.numpy_dtype, x.lod_level) for x in variables}

    def compile(self, example: Feed) -> None:
        """Have XLA run feeds like this one from now on, and wait until it can.

        A tuple of sizes may stand for a value, and an input that is left out is generated.
        """
        feed = self._named(example)
        shapes = {name: x for name, x in feed.items() if isinstance(x, tuple)}
        if unsized := [name for name, shape in shapes.items() if min(shape, default=0) < 0]:
            raise FeedError(f"{unsized[0]!r} needs every size to compile, not {shapes[unsized[0]]}")
        given = {name: x for name, x in feed.items() if name not in shapes}
        generated = sample_feed(self.program, self.feed_names, given=given, shapes=shapes)
        with tiers.compiling_at_once():
            self.run(generated | given)

    def run(self, feed: Feed, return_numpy: bool = True) -> list[Any]:
        """The fetches, in order, for a feed of arrays, lists, `Ragged` values or `LoDTensor`s.

        With `return_numpy`, a ragged result is an array of its rows that also has `lod()`; without,
        every result is a `LoDTensor`.
        """
        self._check_names(self.params)
        converted, specs = self._convert(feed), self._executable.feed_specs
        try:
            fetches = self._executable.run(self._weights, converted)
        except OpError as error:
            for name, value in converted.items():
                if not specs[name].fits(shape := getattr(value, "shape", ())):
                    declared = list(specs[name].shape)
                    error.args = (
                        f"{error}\n{name!r} is declared {declared}, but was fed {list(shape)}",
                    )
            raise
        self._check_detections(converted, fetches)
        return [
            Rows.of(x) if return_numpy and isinstance(x, Ragged) else to_user(x, return_numpy)
            for x in fetches
        ]

    def _check_detections(self, feed: Mapping[str, Any], fetches: Sequence[Any]) -> None:
        if self._counters:
            outputs = dict(zip(self.fetch_names, map(untag, fetches), strict=True))
            detections.uncounted(outputs, self._counters, detections.count_images(feed))

    def apply(
        self, params: Mapping[str, Any], feed: Feed, key: jax.Array | None = None
    ) -> list[Any]:
        """The fetches as a pure JAX function, for use under `jit`, `grad` and `vmap`.

        Ragged results are `Ragged`. An index out of range raises where values are known. Where
        they are traced, it turns the results to NaN, or to the lowest integer; if one is boolean,
        the compiled code raises.

        Args:
            key: For a model that draws random numbers. Without it a direct call draws new ones,
                and a trace, which would repeat them, is refused.
        """
        keys = KeySource.of(0) if key is None else _keys_from(key)
        if key is None and (op := self._executable.computation.random_op):
            keys = fresh_keys(op.type, "apply a `key`", params, feed)
        return self._apply(self._executable, params, feed, keys)[0]

    def apply_training(
        self, params: Mapping[str, Any], feed: Feed, key: jax.Array
    ) -> tuple[list[Any], dict[str, Any]]:
        """`apply` in training mode: dropout draws from `key`, and batch norm measures the batch.

        Returns:
            The fetches, and the new values of the running statistics.
        """
        return self._apply(self._training, params, feed, _keys_from(key))

    def _apply(
        self,
        executable: Executable,
        params: Mapping[str, Any],
        feed: Feed,
        keys: KeySource,
    ) -> tuple[list[Any], dict[str, Any]]:
        self._check_names(params)
        converted = self._convert(feed)
        for name in self._large:
            check_untraced(name, converted.get(name, params.get(name)))
        fetches, updates, outcome = executable.apply(params, converted, keys)
        self._check_detections(converted, fetches)
        return guarding_booleans(fetches, outcome), updates

    @functools.cached_property
    def _large(self) -> set[str]:
        """The feeds and parameters whose integers may not fit 32 bits."""
        computation = self._executable.computation
        with jax.enable_x64(False):
            large = {n for n in computation.state if first_lost(self.params.get(n)) is not None}
        return large | hashed_feeds(computation.graph.walk(), computation.feeds)

    @functools.cached_property
    def trainable_names(self) -> list[str]:
        """The parameters that descent should change: not frozen ones, statistics or integers."""
        return trainable_names(self._lower().graph, self.params)

    def save(
        self,
        path: str | os.PathLike[str],
        params: Mapping[str, Any] | None = None,
        layout: Layout | None = None,
    ) -> None:
        """Write the model as Paddle does, whole or not at all.

        Args:
            path: A folder; for the "pdmodel" layout, the prefix of the two files.
            params: Values to save in place of the model's own. Any subset will do. They may
                have other shapes, as a new head has, if the ops can take them.
            layout: "separate" for one file per variable, "combined" for `__params__`, or
                "pdmodel". By default "separate", unless the folder already has a `__params__`.
        """
        program, given = self.program, params or {}
        self._check_names({**self.params, **given})
        if (self.feed_names, self.fetch_names) != (program.feed_names, program.fetch_names):
            program = prune_program(program, self.feed_names, self.fetch_names)
        kept = saved_variables(program.to_proto())
        beyond = (name for name in given if name not in kept)
        if lost := [name for name in beyond if not _same(given[name], self.params.get(name))]:
            raise FluidError(
                f"the new values of {listing(map(repr, lost))} would be lost, since "
                f"{self.fetch_names} do not need them. Load the whole model to save them"
            )
        if layout is None:
            layout = "combined" if Path(path, "__params__").expanduser().exists() else "separate"
        values = as_declared(program, {**self.params, **given})
        program = with_shapes(program, {name: values[name] for name in kept if name in values})
        write_model(
            path,
            program.to_proto(),
            values,
            layout=layout,
            info=self.program.variable_info,
            companions=program.companions,
        )

    @functools.cached_property
    def _training(self) -> Executable:
        program = for_training(self.program)
        computation = Computation.of_model(program, self.feed_names, self.fetch_names)
        written = (node for op in computation.ops for node in op.writes())
        updates = {n.name: n for n in written if n.persistable and n.name in computation.state}
        computation = dataclasses.replace(computation, updates=updates)
        return Executable(computation, self._device, self._options)

    def _check_names(self, params: Mapping[str, Any]) -> None:
        if not self._known.issuperset(params):
            unknown = listing(repr(name) for name in params if name not in self._known)
            raise FluidError(f"the model has no parameter {unknown}")

    def _named(self, feed: Feed) -> Mapping[str, Any]:
        if isinstance(feed, Mapping):
            return feed
        if len(self.feed_names) != 1:
            raise FeedError(f"feed must map {self.feed_names} to values; got {type(feed).__name__}")
        return {self.feed_names[0]: feed}

    def _convert(self, feed: Feed) -> dict[str, Any]:
        feed, specs = self._named(feed), self._executable.feed_specs
        if feed.keys() != specs.keys():
            unknown = [f"it has no input {name!r}" for name in feed if name not in specs]
            unfed = [f"{name!r} was not fed" for name in specs if name not in feed]
            raise FeedError(
                f"the model's inputs are {self.feed_names}: {'; '.join(unknown + unfed)}"
            )
        return self._executable.convert(feed)

    def __repr__(self) -> str:
        return f"Model({self.feed_names} -> {self.fetch_names}, {len(self.params)} parameters)"


def _names(chosen: Sequence[str] | None, default: list[str]) -> list[str]:
    return default if chosen is None else [chosen] if isinstance(chosen, str) else list(chosen)


def _keys_from(key: jax.Array) -> KeySource:
    return KeySource.of(*jax.random.bits(key, (2,), np.uint32))


def _same(a: Any, b: Any) -> bool:
    ours, theirs = jax.tree.leaves(a), jax.tree.leaves(b)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


class _Weights:
    """A model's parameters as the state of a run. No run writes them, so they need no lock."""

    lock = contextlib.nullcontext

    def __init__(self, model: Model) -> None:
        self._model, self._placed = weakref.proxy(model), dict[str, tuple[Any, Any]]()
        self.seed, self._steps = secrets.randbits(32), itertools.count()

    def read(self, name: str, device: Any) -> Any:
        params, placed = self._model.params, self._placed.get(name)
        if placed is None or placed[0] is not params.get(name):
            if name not in params:
                return None
            value = params[name] = read_only_copy(params[name])
            placed = self._placed[name] = value, None
        if device is ANYWHERE:
            return placed[0]
        if placed[1] is None:
            placed = self._placed[name] = placed[0], jax.device_put(placed[0], device)
        return placed[1]

    def write(self, name: str, value: Any, device: Any) -> None:
        raise AssertionError("a model has no updates")

    def next_keys(self, program: Program) -> KeySource:
        return KeySource.of(self.seed, next(self._steps))
