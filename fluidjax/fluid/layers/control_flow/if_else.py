"""IfElse: a branch for each row of a batch."""

import contextlib
from collections.abc import Iterator

from fluidjax.fluid.framework import Block, Variable
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.layers.control_flow import blocks
from fluidjax.fluid.layers.control_flow.branches import ConditionalBlock
from fluidjax.fluid.layers.tensor import assign

__all__ = ["IfElse"]


def split_lod_tensor(input: Variable, mask: Variable, level: int = 0) -> tuple[Variable, ...]:
    """The entries for which `mask` holds, and the others."""
    layer = Layer("split_lod_tensor")
    return layer.ops("split_lod_tensor", "OutTrue OutFalse", X=input, Mask=mask, level=level)


def merge_lod_tensor(
    in_true: Variable, in_false: Variable, x: Variable, mask: Variable, level: int = 0
) -> Variable:
    """The inverse of `split_lod_tensor`. `x` gives the LoD above `level`."""
    layer = Layer("merge_lod_tensor")
    inputs = {"X": x, "Mask": mask, "InTrue": in_true, "InFalse": in_false}
    return layer.op("merge_lod_tensor", Out=layer.temporary(in_true.dtype), level=level, **inputs)


class IfElse:
    """Sends the rows where `cond` holds through `true_block()`, and the rest through the other.

    Inside a block, `input` gives that side's rows and `output` takes its results. Calling the
    object afterwards returns the results, merged in the order of the batch.
    """

    def __init__(self, cond: Variable, name: str | None = None) -> None:
        if not isinstance(cond, Variable):
            raise TypeError(f"the condition of IfElse must be a Variable, not {cond!r}")
        self.helper, self.cond = Layer("ifelse", name), cond
        self._halves: dict[str, dict[bool, Variable]] = {}
        self._outputs: dict[bool, list[Variable]] = {True: [], False: []}
        self._open: tuple[bool, Block] | None = None

    def true_block(self) -> contextlib.AbstractContextManager[None]:
        return self._side(True)

    def false_block(self) -> contextlib.AbstractContextManager[None]:
        return self._side(False)

    @contextlib.contextmanager
    def _side(self, side: bool) -> Iterator[None]:
        if self._open:
            raise ValueError("one block of an IfElse cannot be inside the other")
        with ConditionalBlock([self.cond]).block() as body:
            self._open = side, blocks.parent_of(body)
            try:
                yield
            finally:
                self._open = None
        if not self._outputs[side]:
            raise ValueError("each block of an IfElse must call its `output`")

    def _where(self, method: str) -> tuple[bool, Block]:
        if self._open is None:
            raise ValueError(f"call IfElse.{method} inside true_block() or false_block()")
        return self._open

    def input(self, x: Variable) -> Variable:
        side, outside = self._where("input")
        if x.name not in self._halves:
            prefix = f"ifelse_input{self.helper.name}"
            true, false = (blocks.declare(outside, prefix, x.dtype) for _ in range(2))
            outputs = {"OutTrue": true, "OutFalse": false}
            outside.append_op(
                "split_lod_tensor", {"X": x, "Mask": self.cond}, outputs, {"level": 0}
            )
            self._halves[x.name] = {True: true, False: false}
        return self._halves[x.name][side]

    def output(self, *outs: Variable) -> None:
        side, outside = self._where("output")
        for x in outs:
            kept = blocks.declare(outside, f"{self.helper.name}_output", x.dtype)
            self._outputs[side].append(assign(x, kept))

    def __call__(self) -> list[Variable]:
        true, false = self._outputs[True], self._outputs[False]
        if self._open or not (true or false):
            raise ValueError("an IfElse has results only after true_block() or false_block()")
        if not (true and false):
            return true or false
        if len(true) != len(false):
            raise ValueError(f"the blocks of an IfElse have {len(true)} and {len(false)} outputs")
        pairs = zip(true, false, strict=True)
        return [merge_lod_tensor(*pair, x=self.cond, mask=self.cond) for pair in pairs]
