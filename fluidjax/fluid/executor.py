"""Executor, with the default program, and the scope that it runs in."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluidjax import ir
from fluidjax.cache import Cache
from fluidjax.fluid.compiler import CompiledProgram
from fluidjax.fluid.framework import Operator, Program, default_main_program
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.io.variables import program_of
from fluidjax.fluid.trainer import FetchHandler, run_from_dataset
from fluidjax.parallel.executor import across_processes
from fluidjax.runtime import executor
from fluidjax.runtime.options import CHECK_NAN_INF, is_set
from fluidjax.runtime.scope import Scope, global_scope, scope_guard

__all__ = ["Executor", "FetchHandler", "as_numpy", "global_scope", "scope_guard"]

_PRUNED_PROGRAMS_KEPT = 8
_OP_OR_NEST = Operator, list, tuple


class Executor(executor.Executor):
    """Runs programs on one device."""

    def __init__(self, place: Any = None, *, precision: str | None = None) -> None:
        super().__init__(place, precision=precision)
        self._pruned: Cache[Program | CompiledProgram] = Cache(_PRUNED_PROGRAMS_KEPT)

    def run(  # type: ignore[override]
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a program, by default the main one, and return the values of `fetch_list`.

        With `use_prune`, only the optimizers and what the fetches need run. To run some optimizers
        alone, put what their `minimize` returned in `fetch_list`, which implies `use_prune`.
        """
        if program is None:
            program = default_main_program()
        elif not isinstance(program, ir.Program | CompiledProgram):
            raise BuildTypeError(f"Executor.run takes a Program, not a {type(program).__name__}")
        if (checks := is_set(CHECK_NAN_INF)) != self._options.check_nan_inf:
            self._options = dataclasses.replace(self._options, check_nan_inf=checks)
            self.close()
        _set_learning_rates(getattr(program, "_program", program), scope or global_scope())
        if use_prune or _may_hold_ops(fetch_list):
            program, feed, fetch_list = self._prune(program, feed, fetch_list, use_prune)
        if isinstance(program, CompiledProgram):
            return program._run(self, feed, fetch_list, scope, return_numpy, return_merged)
        if instead := getattr(program, "_instead", None):
            instead(self, scope := scope or global_scope())
            names = executor.fetch_names(fetch_list)
            return [_fetch_var(name, scope, return_numpy) for name in names]
        if parallel := across_processes(program, self.place):
            parallel.options = self._options
            return parallel.run(feed, fetch_list, scope, return_numpy)
        if isinstance(feed, list | tuple) and len(feed) == 1:  # A loader's step, for one place.
            (feed,) = feed
        return super().run(program, feed, fetch_list, scope=scope, return_numpy=return_numpy)

    train_from_dataset = infer_from_dataset = run_from_dataset

    def _prune(
        self, program: Any, feed: Any, fetch_list: Any, use_prune: bool
    ) -> tuple[Any, Any, tuple[str, ...]]:
        items = list(_fetch_items(fetch_list))
        ops = tuple(item for item in items if isinstance(item, Operator))
        names = executor.fetch_names([item for item in items if not isinstance(item, Operator)])
        if not (ops or (use_prune and names)):
            return program, feed, names
        source, feeds = program_of(program), listed(feed or {})

        def prune() -> Any:
            updates = ops or filter(Operator._is_optimize_op, source.global_block().ops)
            pruned = source._prune_with_input(list(feeds[0]), [*names, *updates])
            return pruned if program is source else program._with_program(pruned)

        pruned = self._pruned.get((program, source.revision, tuple(feeds[0]), names, ops), prune)
        dropped = source.global_block().vars.keys() - program_of(pruned).global_block().vars.keys()
        kept = [{name: x for name, x in one.items() if name not in dropped} for one in feeds]
        return pruned, kept if isinstance(feed, list | tuple) else kept[0], names


def _set_learning_rates(program: Any, scope: Scope) -> None:
    for name, scheduler in getattr(program, "_schedulers", {}).items():
        if variable := program.global_block().vars.get(name):
            scope.write(name, np.array([scheduler()], variable.numpy_dtype))


def _may_hold_ops(fetch_list: Any) -> bool:
    """A quick test, since every step makes it."""
    return any(isinstance(item, _OP_OR_NEST) for item in listed(fetch_list))


def _is_list_of_ops(item: Any) -> bool:
    return isinstance(item, list) and all(isinstance(op, Operator) for op in item)


def _fetch_items(item: Any) -> Iterator[Any]:
    if not isinstance(item, list | tuple):
        yield item
        return
    # `minimize` returns its ops, then pairs of a parameter and its gradient, which are not wanted.
    from_minimize = isinstance(item, tuple) and len(item) == 2 and _is_list_of_ops(item[0])
    for inner in item[0] if from_minimize else item:
        yield from _fetch_items(inner)


def as_numpy(tensor: Any) -> Any:
    """A fetched tensor, or a list of them, as NumPy arrays."""
    return [as_numpy(item) for item in tensor] if isinstance(tensor, list) else np.array(tensor)


def _fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    variable = (scope or global_scope()).find_var(name)
    if variable is None:
        raise BuildError(f"the scope has no variable {name!r}; only persistable ones are kept")
    return as_numpy(variable.get_tensor()) if return_numpy else variable.get_tensor()
