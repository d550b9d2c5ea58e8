"""Making a training program of an inference program, with a loss and an optimizer."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax import fluid, ir
from fluidjax.errors import FluidError
from fluidjax.fluid.data import data
from fluidjax.fluid.framework import Program, Variable, program_guard
from fluidjax.fluid.optimizer.base import NothingToTrain
from fluidjax.formats.files import listing
from fluidjax.ir.passes.modes import for_training, trainable_names
from fluidjax.ir.passes.prune import prune_program
from fluidjax.spelling import option
from fluidjax.values.ragged import values_of
from fluidjax.workflows.training.data import labels_in
from fluidjax.workflows.training.options import FineTuneOptions, Loss, Optimizer
from fluidjax.workflows.training.outputs import Scale, last_op, scale_of

_OPTIMIZERS: Mapping[str, Any] = {
    Optimizer.SGD: fluid.optimizer.SGD,
    Optimizer.MOMENTUM: lambda rate, **more: fluid.optimizer.Momentum(rate, 0.9, **more),
    Optimizer.ADAM: fluid.optimizer.Adam,
    Optimizer.ADAGRAD: fluid.optimizer.Adagrad,
    Optimizer.RMSPROP: fluid.optimizer.RMSProp,
}
_LEARNING_RATE = 1e-3


def for_fine_tuning(
    model: ir.Program, options: FineTuneOptions, batch: Mapping[str, Any]
) -> tuple[ir.Program, ir.Program, str]:
    """The training program, the startup program of its optimizer, and the name of its loss.

    `batch` shows whether the labels are classes or probabilities, and whether they are ragged.
    """
    is_named = options.loss in list(Loss)
    output = _target(model, options) if is_named else str(options.loss)
    feeds = model.feed_names
    model = prune_program(model, feeds, [output])
    trained, frozen = _trained_and_frozen(model, options.freeze)
    main = editable(for_training(model, frozen))
    block, startup = main.global_block(), Program()
    for variable in block.vars.values():
        is_constant = variable.persistable and variable.name not in trained
        variable.stop_gradient = is_constant or variable.name in feeds
    with program_guard(main, startup), fluid.unique_name.guard("train_"):
        losses = block.var(output)
        if losses.numpy_dtype is None or losses.numpy_dtype.kind in "biu":
            raise FluidError(
                f"{output!r} holds {losses.numpy_dtype}, which has no gradient. "
                f"Name the scores that it is made from with {option('target')}"
            )
        if is_named:
            losses = _losses(losses, options, batch)
        loss = fluid.layers.mean(losses)
        optimizer = _OPTIMIZERS[options.optimizer or Optimizer.ADAM](
            _LEARNING_RATE,
            regularization=options.weight_decay and fluid.regularizer.L2Decay(options.weight_decay),
            grad_clip=options.clip_norm and fluid.clip.GradientClipByGlobalNorm(options.clip_norm),
        )
        try:
            optimizer.minimize(loss, parameter_list=trained)
        except NothingToTrain:
            fault = f"no gradient leads from {output!r} to a parameter that is trained"
            raise FluidError(fault) from None
    return main, startup, loss.name


def editable(model: ir.Program) -> Program:
    """A copy without feeds and fetches, to which layers can be added."""
    main = Program(model.to_proto())
    block = main.global_block()
    block.ops = [op for op in block.ops if op.type not in ("feed", "fetch")]
    return main


def _target(model: ir.Program, options: FineTuneOptions) -> str:
    if options.target is None and len(model.fetch_names) != 1:
        raise FluidError(f"choose one of the outputs {model.fetch_names} with {option('target')}")
    return options.target or model.fetch_names[0]


def _trained_and_frozen(model: ir.Program, patterns: Sequence[str]) -> tuple[list[str], set[str]]:
    stored = (v for v in model.global_block().vars.values() if v.persistable and v.holds_data)
    examples = {variable.name: np.empty(0, variable.numpy_dtype) for variable in stored}
    frozen = set[str]()
    for pattern in patterns:
        if not (matches := {pattern, *fnmatch.filter(examples, pattern)} & examples.keys()):
            known = listing(map(repr, examples))
            raise FluidError(f"{option('freeze', pattern)} matches none of {known}")
        frozen |= matches
    trainable = trainable_names(ir.Graph(model.global_block()), examples)
    if not (trained := [name for name in trainable if name not in frozen]):
        info = model.variable_info
        cause = f", as {info.name} freezes them all. Delete it to train them" if info else ""
        raise FluidError("the model has no parameter left to train" + cause * (not trainable))
    return trained, frozen


def _losses(output: Variable, options: FineTuneOptions, batch: Mapping[str, Any]) -> Any:
    labels, layers = labels_in(batch, options.label), fluid.layers
    if output.block.has_var(options.label):
        raise FluidError(f"the model has a variable {options.label!r}. Rename the labels")

    def label(shape: Sequence[int], dtype: Any = output.numpy_dtype) -> Any:
        depth = len(getattr(labels, "offsets", ()))
        return data(options.label, [-1, *shape[1:]], dtype, depth)

    if options.loss == Loss.MSE:
        return layers.square_error_cost(output, label(output.shape))
    if options.loss == Loss.MAE:
        return layers.abs(layers.elementwise_sub(output, label(output.shape)))
    activation, logits, axis = _activation(output, options)
    if options.loss == Loss.BINARY_CROSS_ENTROPY:
        if logits is None or activation == "softmax":
            clipped = layers.clip(output, 1e-7, 1 - 1e-7)
            logits = layers.log(clipped) - layers.log(1 - clipped)
        return layers.sigmoid_cross_entropy_with_logits(logits, label(logits.shape))
    rank = len(output.shape)
    if activation == "sigmoid" or rank < 2 or output.shape[1:] == (1,):
        raise FluidError(f"{output.name!r} is not a choice among classes. Use binary-cross-entropy")
    axis = (1 if rank > 3 else -1) if axis is None else axis  # an image's classes are its channels
    axis %= rank
    if logits is None:
        logits = layers.log(layers.clip(output, 1e-30, 1.0))
    given = values_of(labels)
    soft = given.dtype.kind == "f" and given.ndim == rank and given.shape[axis] > 1
    hard_shape = [1 if at == axis else size for at, size in enumerate(output.shape)]
    target = label(output.shape) if soft else label(hard_shape, "int64")
    return layers.softmax_with_cross_entropy(logits, target, soft_label=soft, axis=axis)


def _activation(
    output: Variable, options: FineTuneOptions
) -> tuple[str, Variable | None, int | None]:
    """The op that ends `output`, its logits unless it is probabilities alone, and their axis."""
    graph = ir.Graph(output.block)
    op, source = last_op(graph, node := graph.latest[output.name])
    if op is None:
        raise FluidError(f"no op computes {output.name!r}, so there is nothing to train")
    if options.from_logits:
        return "", output, None
    if op.type in ("softmax", "sigmoid"):
        if source is None:
            return op.type, None, None
        return op.type, output.block.var(source.name), op.attrs.get("axis", -1)
    if options.from_logits is not None:
        return "", None, None
    # The logarithms of a softmax are logits for a softmax, but not for a sigmoid.
    unsure = {Scale.PROBABILITIES}
    unsure |= {Scale.LOG_PROBABILITIES} if options.loss == Loss.BINARY_CROSS_ENTROPY else set()
    if scale_of(graph, node) in unsure:
        raise FluidError(
            f"{output.name!r} is made from probabilities by {op.type}, so it may not be logits. "
            f"If it is probabilities, pass {option('from_logits', False)}; if logits, "
            f"{option('from_logits', True)}. Or name an earlier variable with {option('target')}"
        )
    return "", output, op.attrs.get("axis") if op.type == "log_softmax" else None
