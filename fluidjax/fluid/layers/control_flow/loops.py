"""Loops that run while a condition holds."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Block, Variable
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.layers.control_flow import blocks
from fluidjax.fluid.layers.tensor import assign
from fluidjax.fluid.layers.utils import assert_same_structure, flatten, map_structure

__all__ = ["While", "while_loop"]


class While:
    """Repeats the layers of `with loop.block():`, which must update `cond`, while it holds."""

    def __init__(self, cond: Variable, is_test: bool = False, name: str | None = None) -> None:
        self.helper = Layer("while", name)
        self.cond_var, self.is_test = blocks.check_condition("a loop", cond), is_test

    @contextlib.contextmanager
    def block(self) -> Iterator[Block]:
        with blocks.loop_body() as body:
            yield body
        reads, writes = blocks.interface(body, bound=[self.cond_var.name])
        self.helper.append_op(
            "while",
            {"X": reads, "Condition": self.cond_var},
            {"Out": writes, "StepScopes": blocks.step_scopes(blocks.parent_of(body))},
            {"sub_block": body, "is_test": self.is_test},
        )


def while_loop(
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Sequence[Any]:
    """Overwrite `loop_vars` with `body(*loop_vars)` while `cond(*loop_vars)`, and return them."""
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"loop_vars must be a list or a tuple, not {loop_vars!r}")
    if not loop_vars:
        raise ValueError("while_loop needs at least one variable in loop_vars")
    if mode.tracer:
        # A list may be a tensor array here, so nests are free to grow.
        while blocks.check_condition("a loop", cond(*loop_vars)):
            loop_vars, before = listed(body(*loop_vars)), loop_vars
            if len(loop_vars) != len(before):
                raise ValueError(f"the body must return {len(before)} values, not {len(loop_vars)}")
        return loop_vars
    loop = While(cond(*loop_vars), is_test, name)
    with loop.block():
        # The body gets its own lists and dicts, which it may change.
        results = listed(body(*map_structure(lambda x: x, loop_vars)))
        try:
            assert_same_structure(results, loop_vars, check_types=False)
        except ValueError as error:
            raise ValueError(f"the body must return a nest like loop_vars, but {error}") from None
        goes_on = cond(*results)
        assign_together([*flatten(results), goes_on], [*flatten(loop_vars), loop.cond_var])
    return loop_vars


def assign_together(sources: list[Variable], targets: list[Variable]) -> None:
    """Assign as `a, b = b, a` does: a source that an earlier target overwrites is copied."""
    names = [target.name for target in targets]
    sources = [assign(x) if x.name in names[:index] else x for index, x in enumerate(sources)]
    for source, target in zip(sources, targets, strict=True):
        assign(source, target)
