"""What a conversion starts from: a model or a training program, with its variables."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import definition_of
from fluidjax.bridge.partition import Segment
from fluidjax.errors import FeedError, FluidError, FormatError
from fluidjax.formats.files import listing
from fluidjax.ir import Graph, OpNode, Program
from fluidjax.ir.training import is_training, loss_names
from fluidjax.ops.registry import OpDef
from fluidjax.runtime import detections
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.feeds import feed_specs, report_unknown_feeds
from fluidjax.runtime.model import Model
from fluidjax.runtime.optimize import optimize
from fluidjax.runtime.options import Options
from fluidjax.runtime.scope import Scope
from fluidjax.runtime.train_step import TrainStep
from fluidjax.values import Ragged
from fluidjax_converters.comparison import Value, as_values

Feed: TypeAlias = Mapping[str, Any]

# Steps of a training program that a check runs. The later ones show the earlier ones' updates.
CHECKED_STEPS = 3


def needs_lod(definition: OpDef) -> bool:
    dense = {jax.Array, np.ndarray, Any}
    return any(Ragged in types and dense.isdisjoint(types) for types in definition.input_types)


class Source:
    """A program made ready to run, as the output of a conversion is to run.

    Args:
        target: What `optimize` rewrites the program for.
        tier: By default XLA, since only it finds where a program has to be cut.

    Attributes:
        computation: Its ops, so rewritten.
        optimized: Whether the user allows more than the rewrites that a run needs.
        has_run: Whether a run has shown where shapes depend on values.
        params: The persistable variables. For a training program, the whole first state.
        initialised: Those of them that come from the startup program.
        ragged_feeds: The feeds that may have a LoD.
        box_counters: For each fetch that is made from detections, the variables that count them.
    """

    def __init__(
        self,
        program: Program,
        params: Mapping[str, Any],
        feeds: Sequence[str] | None = None,
        fetches: Sequence[str] | None = None,
        startup: Program | None = None,
        target: str = "cpu",
        tier: str = "xla",
    ) -> None:
        self.program, self.params, self.startup = program, dict(params), startup
        self.trains, self.initialised = is_training(program), set[str]()
        self.box_counters: Mapping[str, Sequence[str]] = {}
        options = Options.resolve("float32", tier=tier, check_nan_inf=False)
        self.optimized, self.has_run, self._target = options.optimize, False, target
        if self.trains:
            self._prepare_training(feeds, fetches, options)
        elif startup is not None:
            raise FluidError("a startup program is for a training program, and this is a model")
        else:
            self._prepare_inference(feeds, fetches, options)
        variables = {name: node.variable for name, node in self.computation.feeds.items()}
        self.ragged_feeds = {name for name, v in variables.items() if v and v.lod_level}
        if not self.ragged_feeds and any(needs_lod(definition_of(op)) for op in self.walk()):
            # Early programs do not declare their LoD.
            self.ragged_feeds = set(variables)

    def _prepare_inference(
        self, feeds: Sequence[str] | None, fetches: Sequence[str] | None, options: Options
    ) -> None:
        model = Model(self.program, self.params, feeds, fetches, "cpu")
        self.fetch_names = model.fetch_names
        self.box_counters = detections.counters(self.program, self.fetch_names)
        computation = Computation.of_model(self.program, model.feed_names, model.fetch_names)
        self.expected = feed_specs(computation, strict=True)
        if self._target != "cpu":
            computation = optimize(computation, self._target, options)
            options = dataclasses.replace(options, optimize=False)
        self._executable = Executable(computation, jax.devices("cpu")[0], options, strict=True)
        self.computation = self._executable.optimized
        state = self.computation.state
        if lacking := [n for n, node in state.items() if node.persistable and n not in self.params]:
            raise FormatError(f"the weights lack {listing(map(repr, lacking))}")
        self._scope = Scope.holding(self.params)

    def _prepare_training(
        self, feeds: Sequence[str] | None, fetches: Sequence[str] | None, options: Options
    ) -> None:
        self.fetch_names = list(fetches or self.program.fetch_names or loss_names(self.program))
        self._step = TrainStep(self.program, self.fetch_names, precision="float32")
        feeds = list(feeds or self._step.feed_names)
        graph = Graph(self.program.global_block())
        computation = Computation.of_step(graph, feeds, self.fetch_names)
        report_unknown_feeds(computation, feeds)
        self.computation = optimize(computation, self._target, options)
        self.expected = feed_specs(computation, strict=False)
        sources: list[Any] = [self.startup, self.params] if self.startup else [self.params]
        with jax.enable_x64(True):
            self._state = self._step.init(*sources, seed=self.program.random_seed)
        variables = jax.device_get(self._state.variables)
        if self.startup:
            written = self.startup_computation().updates.keys()
            self.initialised = (written & variables.keys()) - self.params.keys()
        self.params = variables

    def with_params(self, params: Mapping[str, Any]) -> Source:
        """The same model on other weights. The two share their compiled code."""
        twin = copy.copy(self)
        twin.params, twin._scope = dict(params), Scope.holding(params)
        return twin

    def startup_computation(self) -> Computation:
        assert self.startup is not None
        return Computation.of_step(Graph(self.startup.global_block()), (), ())

    def walk(self) -> Iterator[OpNode]:
        """Every op that runs, in any block."""
        yield from self.computation.graph.walk()
        yield from self.startup_computation().graph.walk() if self.startup else ()

    @property
    def segments(self) -> list[Segment]:
        """How a model is split between XLA and the host. A run may refine this."""
        return self._executable.segments

    def converted(self, feed: Feed) -> dict[str, Any]:
        if unknown := [name for name in feed if name not in self.expected]:
            raise FeedError(f"the inputs are {list(self.expected)}, and not {unknown[0]!r}")
        return {name: self.expected[name].convert(value) for name, value in feed.items()}

    def run(self, feed: Feed) -> list[Value]:
        """The fetches; for a training program, those of a few steps on the same batch."""
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            if not self.trains:
                self._scope.seed(self.program, 0)
                results = as_values(self._executable.run(self._scope, feed))
                self.has_run = True
                return results
            state, results = self._state, []
            for _ in range(CHECKED_STEPS):
                state, fetches = self._step(state, feed)
                results += as_values(fetches)
            return results
