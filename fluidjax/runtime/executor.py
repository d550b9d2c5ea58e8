"""Executor: runs programs on a scope, as Fluid's does."""

import weakref
from collections.abc import Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.cache import Cache
from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Graph, Program
from fluidjax.ops.versions import PADDLE_2
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.feeds import report_unknown_feeds
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope, global_scope
from fluidjax.runtime.tensor import LoDTensor, to_user

_PROGRAMS_KEPT = 32

_Prepared: TypeAlias = tuple[Computation, weakref.WeakKeyDictionary[Scope, Executable]]


class Executor:
    """Runs programs on one device.

    Args:
        place: A place, a JAX device, or a name such as "gpu:0". By default JAX's first device.
        precision: "float32", or "tensorfloat32" or "bfloat16" for faster products.
    """

    def __init__(self, place: Any = None, *, precision: str | None = None) -> None:
        self.place = place
        self._device, self._options = device_of(place), Options.resolve(precision)
        self._prepared: Cache[_Prepared] = Cache(_PROGRAMS_KEPT)

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Any = None,
        scope: Scope | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Run the program once, and return the values of `fetch_list`, variables or names.

        Programs are always cached, and compiled again after an edit. With `return_numpy`, a ragged
        value comes back as its rows alone; without, as a `LoDTensor`.
        """
        feed = feed or {}
        if not isinstance(feed, Mapping):
            raise FeedError(f"feed must map names to values, but is a {type(feed).__name__}")
        key = (program, program.revision, program.random_seed, tuple(feed), fetch_names(fetch_list))
        computation, executables = self._prepared.get(key, lambda: self._prepare(program, *key[3:]))
        scope = scope or global_scope()
        # Each scope has its own history, so that a run in a new one repeats bit for bit.
        if (executable := executables.get(scope.root)) is None:
            executable = executables[scope.root] = Executable(
                computation, self._device, self._options
            )
        fetches = executable.run(scope, executable.convert(feed))
        if (successor := executable.adapted()) is not executable:
            executables[scope.root] = successor
        if not feed and not computation.reads_variables:
            self._restart(scope, computation.updates.keys())
        results = [to_user(value, return_numpy) for value in fetches]
        if executable.computation.graph.paddle_version < PADDLE_2:
            return list(map(_forget_shape_if_empty, results))
        return results

    def _restart(self, scope: Scope, initialised: Set[str]) -> None:
        """After its startup program, a program starts afresh."""
        for computation, executables in self._prepared.values():
            if computation.reads_variables and computation.reads_variables <= initialised:
                executables.pop(scope.root, None)

    def _prepare(self, program: Program, feeds: Sequence[str], fetches: Sequence[str]) -> _Prepared:
        graph = Graph(program.global_block())
        computation = Computation.of_step(graph, feeds, fetches or program.fetch_names)
        report_unknown_feeds(computation, feeds)
        return computation, weakref.WeakKeyDictionary()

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
