"""Building the block that a control-flow op runs, and finding what it reads and writes."""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.framework import Block, Variable, VarType, default_main_program


@contextlib.contextmanager
def appending_to(block: Block) -> Iterator[Block]:
    """Make layers add their ops and variables to `block` for a while."""
    program = block.program
    previous, program.current_block_idx = program.current_block_idx, block.idx
    try:
        yield block
    finally:
        program.current_block_idx = previous


def sub_block() -> contextlib.AbstractContextManager[Block]:
    """Make layers add to a new block, inside the current one."""
    if mode.tracer:
        raise UnsupportedError(
            "in dygraph mode the body of a `with` runs once, whatever its condition. Use Python's "
            "own if, for and while, or layers.cond, layers.while_loop and layers.rnn"
        )
    program = default_main_program()
    return appending_to(program.block(program.add_block(program.current_block_idx).idx))


@contextlib.contextmanager
def loop_body() -> Iterator[Block]:
    """A `sub_block` for a loop, which unlike a branch has no place for a backward pass."""
    with sub_block() as body:
        yield body
    if body.backward_block_idx >= 0:
        raise UnsupportedError(
            "minimize and append_backward cannot be called in the body of a loop, where Fluid "
            "never ran their ops. Take the loss out of the loop, and call them after it"
        )


def parent_of(block: Block) -> Block:
    parent: Block = block.program.block(block.parent_idx)
    return parent


def declare(block: Block, prefix: str, dtype: Any = None, **properties: Any) -> Variable:
    """A new variable of `block`, named `<prefix>_N`."""
    return block.create_var(name=unique_name.generate(prefix), dtype=dtype, **properties)


def interface(body: Block, bound: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """The outer variables that `body` reads before writing them, and those that it writes.

    `bound` are the names that the op supplies itself.
    """
    reads: dict[str, None] = {}
    writes = dict.fromkeys(bound)
    for op in body.ops:
        reads |= dict.fromkeys(name for name in op.input_arg_names if name not in writes)
        writes |= dict.fromkeys(op.output_arg_names)
    outer = parent_of(body)
    return [*filter(outer.find_var, reads)], [*filter(outer.find_var, writes)]


def step_scopes(block: Block) -> Variable:
    """Where Fluid keeps a block's intermediate values for the backward pass."""
    return block.create_var(VarType.STEP_SCOPES)


def check_condition(owner: str, condition: Any) -> Variable:
    if not isinstance(condition, Variable):
        raise TypeError(f"the condition of {owner} must be a Variable, not {condition!r}")
    if condition.dtype != VarType.BOOL or abs(math.prod(condition.shape)) != 1:
        raise TypeError(
            f"the condition of {owner} must be one bool, but {condition.name!r} is "
            f"{condition.numpy_dtype}{list(condition.shape)}"
        )
    return condition


class Stepped:
    """A network whose step is written inside a `with` statement, and read after it."""

    def __init__(self) -> None:
        self._body: Block | None = None
        self._finished = False

    @contextlib.contextmanager
    def _building(self, body: Block) -> Iterator[None]:
        if self._body is not None or self._finished:
            raise ValueError(f"this {type(self).__name__} already has a step; make another")
        self._body = body
        try:
            yield
        finally:
            self._body = None
        self._finished = True

    def _outside(self, method: str) -> Block:
        """The block that the network is in, for a method that belongs inside the step."""
        if self._body is None:
            raise ValueError(f"call {type(self).__name__}.{method} inside the step's `with` block")
        return parent_of(self._body)

    def _results(self, outputs: list[Variable]) -> Any:
        if not self._finished:
            raise ValueError(f"a {type(self).__name__} has outputs only after its `with` block")
        return outputs[0] if len(outputs) == 1 else outputs
