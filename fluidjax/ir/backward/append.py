"""Appending a backward pass to a program, with the variables that it needs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain

from fluidjax.errors import FluidError, UnsupportedError
from fluidjax.formats.attributes import AttrType
from fluidjax.formats.kinds import Kind
from fluidjax.ir.backward.builder import BackwardBuilder
from fluidjax.ir.backward.grad_op_makers import backward_op
from fluidjax.ir.program import EMPTY, Block, Operator, Variable
from fluidjax.ir.roles import OpRole
from fluidjax.ops.registry import traits_of
from fluidjax.ops.versions import ZERO_DIM

# Told of each op once it is in its block, and of what each whole gradient is the gradient of.
Callback = Callable[[Operator, Mapping[str, str]], None]


def append_backward(
    loss: Variable,
    parameters: Sequence[str],
    block: Block,
    no_grad: Collection[str] = (),
    callback: Callback | None = None,
) -> dict[str, str]:
    """Append the gradient of `loss`, and return its name for each parameter that has one.

    `block` receives the ops: the first, or the gradient block of a branch.
    """
    builder = _start([loss], block, no_grad)
    last = _writer(loss)
    last.set_attr("op_role", OpRole.Loss)
    if set(loss.shape) <= {1}:
        zero_dim = not loss.shape and block.program.paddle_version >= ZERO_DIM
        shape = [] if zero_dim else list(loss.shape or [1])
        attrs = {"shape": shape, "value": 1.0, "dtype": _dtype(loss), "force_cpu": False}
        seed = [backward_op(last, "fill_constant", {}, {"Out": [builder.name(loss.name)]}, attrs)]
    else:
        seed = _ones_like(loss, builder.name(loss.name))
    seed[-1].set_attr("op_role", OpRole.Backward | OpRole.Loss)
    start = len(block.ops)
    forward = [op for each in _leading_to(block) for op in each.ops]
    _install(chain(seed, *builder.reverse(forward, (), seed)), block, builder.primals, callback)
    gradients = {name: gradient for name in parameters if (gradient := builder.result(name))}
    writers = {name: op for op in block.ops[start:] for name in op.output_arg_names}
    for parameter, gradient in gradients.items():
        pairs = [parameter, gradient, *writers[gradient].attrs.get("op_role_var", ())]
        writers[gradient].set_attr("op_role_var", pairs, AttrType.STRINGS)
    return gradients


def gradients(
    targets: Sequence[Variable],
    inputs: Sequence[str],
    cotangents: Sequence[str | None],
    no_grad: Collection[str] = (),
) -> list[str | None]:
    """Append the gradient of the targets, weighted by `cotangents` or else by ones.

    Returns:
        Its name for each of `inputs`, or None where no gradient arrives.
    """
    varying, between = set(inputs), set()
    for op in targets[0].block.ops:
        if not varying.isdisjoint(op.input_arg_names):
            between.add(op)
            varying.update(op.output_arg_names)
    block = targets[0].block.program.global_block()
    builder = _start(targets, block, no_grad, skips=lambda op: op not in between)
    seed = []
    for target, cotangent in zip(targets, cotangents, strict=True):
        name = builder.name(target.name)
        if cotangent is None:
            seed += _ones_like(target, name)
        else:
            seed += [backward_op(_writer(target), "assign", {"X": [cotangent]}, {"Out": [name]})]
    start = len(block.ops)
    _install(chain(seed, *builder.reverse(block.ops, (), seed)), block, builder.primals, None)
    written = {name for op in block.ops[start:] for name in op.output_arg_names}
    return [name if (name := builder.name(primal)) in written else None for primal in inputs]


def _leading_to(block: Block) -> list[Block]:
    """The blocks whose ops have run when `block` does, from the outermost."""
    blocks = block.program.blocks
    if block.forward_block_idx not in (-1, block.idx):
        return _leading_to(blocks[block.forward_block_idx])
    return [*(_leading_to(blocks[block.parent_idx]) if block.idx else ()), block]


def _start(
    targets: Sequence[Variable],
    block: Block,
    no_grad: Collection[str],
    skips: Callable[[Operator], bool] = lambda op: False,
) -> BackwardBuilder:
    for target in targets:
        if target.block.program is not block.program:
            raise FluidError(f"{target.name!r} and {targets[0].name!r} are in different programs")
        if target.block not in _leading_to(block):
            raise UnsupportedError(
                f"{target.name!r} is inside a control-flow block. Return it from the block, "
                "and take its gradient outside"
            )

    def stops(name: str, block: Block) -> bool:
        # Only the variables of the Fluid facade have this flag.
        return name in no_grad or getattr(block.find_var(name), "stop_gradient", False)

    return BackwardBuilder(stops, block, skips)


def _writer(variable: Variable) -> Operator:
    for op in reversed(variable.block.ops):
        if variable.name in op.output_arg_names:
            return op
    raise FluidError(f"no op computes {variable.name!r}, so there is nothing to differentiate")


def _dtype(variable: Variable) -> int:
    return variable.proto.type.lod_tensor.tensor.data_type


def _ones_like(target: Variable, name: str) -> list[Operator]:
    like, out = _writer(target), {"Out": [name]}
    if target.lod_level or not target.shape:
        return [backward_op(like, "fill_any_like", {"X": [target.name]}, out, {"value": 1.0})]
    shape = target.block.add_var(f"{target.name}_shape", [len(target.shape)], "int32").name
    attrs = {"shape": target.shape, "value": 1.0, "dtype": _dtype(target)}
    return [
        backward_op(like, "shape", {"Input": [target.name]}, {"Out": [shape]}),
        backward_op(like, "fill_constant", {"ShapeTensor": [shape]}, out, attrs),
    ]


def _install(
    ops: Iterable[Operator],
    block: Block,
    primals: Mapping[str, str],
    callback: Callback | None,
    given: Collection[str] = (),
) -> None:
    """Append the ops. `given` names the gradients that a block gets from outside."""
    whole = {name: primal for name, primal in primals.items() if "@RENAME@" not in name}
    for op in map(block.add_copy, ops):
        if "sub_block" in op.attrs:
            inner = block.program.blocks[op.attrs["sub_block"]]
            inner_ops, inner.ops = inner.ops, []
            _install(inner_ops, inner, primals, callback, op.input_arg_names)
        for name in op.output_arg_names:
            exists = name in block.vars or (name in given and block.find_var(name))
            if name in primals and name != EMPTY and not exists:
                _declare(name, block.find_var(primals[name]), op)
        if callback:
            callback(op, whole)


def _declare(name: str, primal: Variable | None, op: Operator) -> None:
    block = op.block
    if primal is None:
        block.add_var(name)
        return
    sparse = op.attrs.get("is_sparse") and name in op.outputs.get(
        traits_of(op.type).sparse_grad, ()
    )
    if op.type == "sum":
        parts = map(block.find_var, op.input_arg_names)
        sparse = all(part is not None and part.kind == Kind.SELECTED_ROWS for part in parts)
    kind = Kind.SELECTED_ROWS if sparse else primal.kind
    block.add_var(name, primal.shape, primal.numpy_dtype, kind=kind, lod_level=primal.lod_level)
