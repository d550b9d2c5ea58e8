"""Executor: runs programs on a scope, as Fluid's does."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Graph, Program
from fluidjax.ops.versions import PADDLE_2
from fluidjax.runtime.cache import Cache
from fluidjax.runtime.feeds import FeedSpec
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.runner import Runner
from fluidjax.runtime.scope import Scope, global_scope
from fluidjax.runtime.tensor import LoDTensor, to_user

_PROGRAMS_KEPT = 32
_NO_STREAM = KeySource(0)


class Executor:
    """Runs programs on one device.

    Args:
        place: A place, a JAX device, or a name such as "gpu:0". By default JAX's first device.
        precision: "float32", or "tensorfloat32" or "bfloat16" for faster products.
    """

    def __init__(self, place: Any = None, *, precision: str | None = None) -> None:
        self.place = place
        self._device, self._options = device_of(place), Options.resolve(precision)
        self._prepared: Cache[tuple[Runner, list[FeedSpec]]] = Cache(_PROGRAMS_KEPT)

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run the program once, and return the values of `fetch_list`, variables or names.

        Programs are always cached, and compiled again after an edit. With `return_numpy`, a ragged
        value comes back as its rows alone; without, as a `LoDTensor`.
        """
        feed, scope, device = feed or {}, scope or global_scope(), self._device
        if not isinstance(feed, Mapping):
            raise FeedError(f"feed must map names to values, but is a {type(feed).__name__}")
        key = (program, program.revision, program.random_seed, tuple(feed), fetch_names(fetch_list))
        runner, expected = self._prepared.get(key, lambda: self._prepare(program, *key[3:]))
        computation = runner.computation
        env = {node: scope.read(name, device) for name, node in computation.state.items()}
        for one in expected:
            env[computation.feeds[one.name]] = one.convert(feed[one.name])
        stream = scope.next_keys(program) if runner.is_random else _NO_STREAM
        fetches = runner.run(env, stream, functools.partial(scope.write, device=device))
        results = [to_user(value, return_numpy) for value in fetches]
        if computation.graph.paddle_version < PADDLE_2:
            return list(map(_forget_shape_if_empty, results))
        return results

    def _prepare(
        self, program: Program, feeds: Sequence[str], fetches: Sequence[str]
    ) -> tuple[Runner, list[FeedSpec]]:
        graph = Graph(program.global_block())
        computation = Computation.of_step(graph, feeds, fetches or program.fetch_names)
        return Runner(computation, self._device, self._options), expected_feeds(computation, feeds)

    def close(self) -> None:
        """Forget all that was compiled."""
        self._prepared = Cache(_PROGRAMS_KEPT)


def _forget_shape_if_empty(fetched: Any) -> Any:
    """Fluid 1.x fetches any tensor without elements as `np.array([])`, whatever it was."""
    if isinstance(fetched, LoDTensor):
        fetched.data = _forget_shape_if_empty(fetched.data)
    return np.array([]) if isinstance(fetched, np.ndarray) and not fetched.size else fetched


def fetch_names(fetch_list: Any) -> tuple[str, ...]:
    if fetch_list is None:
        return ()
    if isinstance(fetch_list, list | tuple):
        return tuple(name for item in fetch_list for name in fetch_names(item))
    name = getattr(fetch_list, "name", fetch_list)
    if not isinstance(name, str):
        raise FluidError(f"only variables and their names can be fetched, not {fetch_list!r}")
    return (name,)


def expected_feeds(computation: Computation, feeds: Sequence[str]) -> list[FeedSpec]:
    """How to convert each feed that is used. A name that the program lacks is reported."""
    if unknown := [name for name in feeds if name not in computation.graph.latest]:
        declared = computation.graph.block.program.feed_names
        unfed = [
            name
            for name, node in computation.state.items()
            if name in declared or (node.variable and node.variable.proto.need_check_feed)
        ]
        if unfed:
            raise FeedError(f"the program has no variable {unknown[0]!r}, and still needs {unfed}")
        warnings.warn(f"the program has no variable {unknown[0]!r}, so it is not fed", stacklevel=2)
    expected = []
    for name, node in computation.feeds.items():
        checked = node.variable is not None and node.variable.proto.need_check_feed
        expected.append(FeedSpec(name, node.variable, strict=checked, check_dims=checked))
    return expected
