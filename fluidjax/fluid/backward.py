"""Gradients: the ops that compute them, appended to the program."""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from fluidjax import ir
from fluidjax.fluid.framework import Operator, Parameter, Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.ir.backward import append
from fluidjax.ir.passes.recompute import CHECKPOINT

__all__ = ["append_backward", "gradients"]

Variables = Variable | Sequence[Variable]


def _names(items: Iterable[Any] | None, what: str) -> list[str]:
    if isinstance(items, str | Variable):
        raise TypeError(f"{what} must be a list or a set, even if it has one item")
    names = [getattr(item, "name", item) for item in items or ()]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{what} must hold variables or their names, not {items}")
    return names


def mark_checkpoints(block: ir.Block, checkpoints: Iterable[Variable | str]) -> None:
    """Have the backward pass keep these variables, and compute those before each again."""
    writers = {name: op for op in block.ops for name in op.output_arg_names}
    for name in _names(checkpoints, "checkpoints"):
        if name in writers:
            writers[name].set_attr(CHECKPOINT, True)
        elif name not in block.vars:
            raise BuildError(f"the checkpoint {name!r} is not in the block that computes the loss")


def append_backward(
    loss: Variable,
    parameter_list: Iterable[Variable | str] | None = None,
    no_grad_set: Collection[Variable | str] | None = None,
    callbacks: Sequence[Callable[..., None]] | None = None,
    checkpoints: Sequence[Variable] | None = None,
) -> list[tuple[Parameter, Variable]]:
    """Append the backward pass of `loss`, and pair each parameter it reaches with its gradient.

    Args:
        parameter_list: The parameters to return. By default, all that are trainable.
        no_grad_set: Variables that pass no gradient, besides those with `stop_gradient`.
        callbacks: Each is called with `block` and `context` after every op that is appended.
        checkpoints: Variables to keep. What lies between them is computed again, to save memory.
    """
    if not isinstance(loss, Variable):
        raise TypeError(f"the loss must be a Variable, not a {type(loss).__name__}")
    if checkpoints is not None:
        mark_checkpoints(loss.block, checkpoints)
    main, block = loss.block.program.global_block(), loss.block.program._backward_block()
    if parameter_list is None:
        parameter_list = [parameter for parameter in main.all_parameters() if parameter.trainable]
    parameters, stopped = (
        _names(parameter_list, "parameter_list"),
        _names(no_grad_set, "no_grad_set"),
    )

    def appended(op: ir.Operator, primals: Mapping[str, str]) -> None:
        assert isinstance(op, Operator)
        for name in op.output_arg_names:
            if name in primals:
                op.block._var_recursive(name).op = op
        for callback in callbacks or ():
            context = collections.ChainMap[str, Any]({"__current_op_desc__": op.desc}, primals)  # type: ignore[arg-type]
            with block.program._backward_role_guard():
                callback(block=op.block, context=context)

    found = append.append_backward(loss, parameters, block, set(stopped), appended)
    pairs: list[Any] = [(main.var(name), block.var(gradient)) for name, gradient in found.items()]
    return pairs


def gradients(
    targets: Variables,
    inputs: Variables,
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Collection[Variable | str] | None = None,
) -> list[Variable | None]:
    """The gradient of the targets for each input, or None for one that no gradient reaches.

    `target_gradients` weigh the targets, and are ones by default. The results can be
    differentiated again.
    """
    targets, inputs = listed(targets), listed(inputs)
    weights = [None] * len(targets) if target_gradients is None else listed(target_gradients)
    if not targets or not all(isinstance(each, Variable) for each in (*targets, *inputs)):
        raise TypeError("targets and inputs must be variables, or lists of them")
    if len(weights) != len(targets):
        raise ValueError(f"there are {len(targets)} targets, but {len(weights)} target_gradients")
    for target, weight in zip(targets, weights, strict=True):
        if weight is not None and weight.shape != target.shape:
            raise ValueError(
                f"{target.name!r} has the shape {target.shape}, "
                f"but its gradient {weight.name!r} has {weight.shape}"
            )
    names = append.gradients(
        targets,
        [each.name for each in inputs],
        [None if weight is None else weight.name for weight in weights],
        set(_names(no_grad_set, "no_grad_set")),
    )
    return [None if name is None else targets[0].block.var(name) for name in names]


def calc_gradient(*args: Any, **kwargs: Any) -> Any:
    """As `gradients`, but a single result is not in a list."""
    results = gradients(*args, **kwargs)
    return results[0] if len(results) == 1 else results
