"""Weight normalisation: a weight made of a direction and, learnt apart from it, its lengths."""

import copy
from collections.abc import Sequence
from typing import Any

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import Block, Variable, default_main_program, default_startup_program
from fluidjax.fluid.param_attr import WeightNormParamAttr


def normalized_weight(
    layer: str, attr: WeightNormParamAttr, shape: Sequence[int], dtype: Any
) -> Variable:
    """g * v / |v|, where g starts as |v|."""
    dim = None if attr.dim is None else attr.dim % len(shape)
    g_shape = [size if axis == dim else 1 for axis, size in enumerate(shape)]

    def declare(block: Block, suffix: str, shape: Sequence[int], initialise: bool) -> Variable:
        part = copy.copy(attr)
        part.name = f"{attr.name}_{suffix}"
        return block.create_parameter(shape, dtype, **part._to_kwargs(initialise))

    startup, main = default_startup_program().global_block(), default_main_program().global_block()
    g, v = declare(startup, "g", g_shape, False), declare(startup, "v", shape, True)
    _Norms(layer, startup).of_slices(v, dim, out=g)
    startup.append_op("reshape", {"X": g}, {"Out": g}, {"shape": g_shape})

    g, v = declare(main, "g", g_shape, False), declare(main, "v", shape, False)
    norms = _Norms(layer, default_main_program().current_block()).of_slices(v, dim)
    ratio = _layer("elementwise_div", {"X": g, "Y": norms})
    if dim is not None:
        ratio = _layer("reshape2", {"X": ratio}, "Out XShape", shape=[shape[dim]])
    weight = _layer("elementwise_mul", {"X": v, "Y": ratio}, axis=dim)
    WeightNormParamAttr.params_with_weight_norm.append(weight)
    return weight


def _layer(type: str, inputs: dict[str, Variable], slots: str = "Out", **attrs: Any) -> Variable:
    """One op, named as its layer would name it. The layers themselves import this module."""
    block, prefix = default_main_program().current_block(), f"{unique_name.generate(type)}.tmp"
    outputs = {slot: block.create_var(name=unique_name.generate(prefix)) for slot in slots.split()}
    block.append_op(type, inputs, outputs, attrs)
    return outputs["Out"]


class _Norms:
    """Appends Euclidean norms to a block, which need not be the current one."""

    def __init__(self, prefix: str, block: Block) -> None:
        self.prefix, self.block = prefix, block

    def new(self, label: str) -> Variable:
        name = unique_name.generate(f"{self.prefix}.weight_norm_{label}")
        return self.block.create_var(name=name)

    def op(self, type: str, x: Variable, out: Variable | None = None, **attrs: Any) -> Variable:
        out = out or self.new(type.removeprefix("reduce_"))
        self.block.append_op(type, {"X": x}, {"Out": out}, attrs)
        return out

    def over(self, x: Variable, axis: int | None, out: Variable | None = None) -> Variable:
        squares = self.op("pow", self.op("abs", x), factor=2)
        total = self.op("reduce_sum", squares, dim=axis, reduce_all=axis is None)
        return self.op("pow", total, out or self.new("norm"), factor=0.5)

    def of_slices(self, x: Variable, dim: int | None, out: Variable | None = None) -> Variable:
        """The norm of each slice along `dim`, shaped to broadcast against `x`."""
        out = out or self.new("norm")
        if dim is None:
            return self.over(x, None, out)
        size, ones = x.shape[dim], [1] * (len(x.shape) - 1)
        if 0 < dim == len(ones):
            norms = self.over(self.op("reshape", x, shape=[-1, size]), 0)
            return self.op("reshape", norms, out, shape=[*ones, size])
        swap = [{0: dim, dim: 0}.get(axis, axis) for axis in range(len(x.shape))]
        rows = self.op("transpose", x, axis=swap) if dim else x
        norms = self.over(self.op("reshape", rows, shape=[size, -1]), 1)
        column = self.op("reshape", norms, None if dim else out, shape=[size, *ones])
        return self.op("transpose", column, out, axis=swap) if dim else column
