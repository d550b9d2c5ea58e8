"""A table of a program's layers, with their parameters and their work for one sample."""

import math
from collections.abc import Sequence

from fluidjax.fluid.framework import Operator, Program
from fluidjax.ir.roles import OpRole, has_role

__all__ = ["summary"]

_PER_ELEMENT = {"batch_norm": 2} | dict.fromkeys("leaky_relu prelu relu sigmoid tanh".split(), 1)


def _shape(op: Operator, *slots: str) -> Sequence[int]:
    named = {**op.inputs, **op.outputs}
    shape: Sequence[int] = op.block._var_recursive(
        next(named[s][0] for s in slots if named.get(s))
    ).shape
    return shape


def _flops_per_result(op: Operator) -> int | None:
    """A multiplication and an addition count as two."""
    if op.type in ("conv2d", "depthwise_conv2d", "conv3d"):
        return 2 * math.prod(_shape(op, "Filter")[1:])
    if op.type == "mul":
        return 2 * math.prod(_shape(op, "Y")[: op.attrs["y_num_col_dims"]])
    if op.type == "pool2d":
        if op.attrs["global_pooling"] or op.attrs.get("adaptive"):
            return math.prod(_shape(op, "X")[1:]) // math.prod(_shape(op, "Out")[1:])
        return int(math.prod(op.attrs["ksize"]))
    return _PER_ELEMENT.get(op.type)


def summary(main_prog: Program) -> None:
    """Print the convolutions, dense layers, pools, norms and activations, and the totals."""
    import rich.box
    import rich.console
    import rich.table

    table = rich.table.Table(*"No. TYPE INPUT OUTPUT PARAMs FLOPs".split(), box=rich.box.ASCII2)
    sizes = {p.name: math.prod(p.shape) for p in main_prog.all_parameters() if p.trainable}
    total = 0
    for op in (op for block in main_prog.blocks for op in block.ops):
        if has_role(op, ~OpRole.Loss) or (each := _flops_per_result(op)) is None:
            continue
        given = _shape(op, "Input", "X")[1:]
        result = _shape(op, "Output", "Out", "Y")[1:]
        params = sum(sizes.get(name, 0) for name in op.input_arg_names)
        total += (flops := each * abs(math.prod(result)))
        table.add_row(*map(str, (table.row_count, op.type, given, result, params, flops)))
    rich.console.Console(width=200, markup=False, highlight=False).print(table)
    print(f"Total PARAMs: {sum(sizes.values())}({sum(sizes.values()) / 1e6:.4f}M)")
    print(f"Total FLOPs: {total}({total / 1e9:.2f}G)")
