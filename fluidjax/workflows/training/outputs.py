"""Telling from a program whether an output is logits or probabilities."""

import enum

from fluidjax.ir import Graph, Operator, OpNode, Program, VarNode

_KEEP_VALUES = ("assign", "cast", "flatten", "reshape", "squeeze", "transpose", "unsqueeze")
_FUSED = ("activation_type", "fuse_activation", "functor_list")


class Scale(enum.IntEnum):
    """What a value is made from. Of an op's inputs, the highest counts."""

    CONSTANT = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2
    LOGITS = 3


def last_op(graph: Graph, output: VarNode) -> tuple[OpNode | None, VarNode | None]:
    """The op that gives `output` its values, and that op's input if it lines up with them."""
    node, lines_up = output, True
    while (op := node.producer) is not None:
        source = next(iter(op.inputs.get("X", ())), None)
        is_copy = op.type == "scale" and (op.attrs.get("scale"), op.attrs.get("bias", 0)) == (1, 0)
        if source is None or not (is_copy or op.type.startswith(_KEEP_VALUES)):
            # Old programs apply activations in place, which leaves their input no name.
            is_named = source is not None and source is graph.latest[source.name]
            return op, source if is_named and lines_up else None
        node, lines_up = source, lines_up and (is_copy or op.type == "assign")
    return None, None


def scale_of(graph: Graph, output: VarNode) -> Scale:
    """Probabilities stay so through means, masks and slices, until a layer or logits meet them."""
    scales: dict[VarNode, Scale] = {}
    weights = {node for op in graph.ops for node in op.reads() if node.persistable}
    for op in graph.ops:
        inputs = set(filter(is_float, op.reads()))
        # Reshaped weights are still weights. A lookup, whose other input is integers, is a layer.
        if inputs and weights.issuperset(op.reads()):
            weights.update(op.writes())
            continue
        scale = max((scales.get(node, Scale.CONSTANT) for node in inputs), default=Scale.CONSTANT)
        scales |= dict.fromkeys(op.writes(), _scale_after(op, scale, bool(inputs & weights)))
    return scales.get(output, Scale.CONSTANT)


def is_float(node: VarNode) -> bool:
    dtype = node.variable.numpy_dtype if node.variable else None
    return dtype is None or dtype.kind not in "biu"


def _scale_after(op: OpNode, scale: Scale, has_weights: bool) -> Scale:
    if op.block:  # it may hand on any of its own values
        inner = [scale_of(op.block, op.block.latest[name]) for name in _handed_on(op)]
        return min(filter(None, inner or [scale]), default=scale)
    words = " ".join([op.type, *(str(op.attrs.get(name, "")) for name in _FUSED)])
    if op.type in ("log_softmax", "logsigmoid"):
        return Scale.LOG_PROBABILITIES
    if "softmax" in words or "sigmoid" in words or op.type == "exp" or _divides_by_sum(op):
        return Scale.PROBABILITIES
    if op.type in ("log", "log1p", "logit") and scale == Scale.PROBABILITIES:
        return Scale.LOGITS if op.type == "logit" else Scale.LOG_PROBABILITIES
    is_layer = has_weights and not op.type.startswith("elementwise_")
    return Scale.LOGITS if is_layer else scale


def _divides_by_sum(op: OpNode) -> bool:
    divisors = op.inputs["Y"] if op.type == "elementwise_div" else ()
    return any(node and node.producer and node.producer.type == "reduce_sum" for node in divisors)


def _handed_on(op: OpNode) -> list[str]:
    return [node.name for node in op.writes() if op.block and node.name in op.block.latest]


def classifying_op(program: Program) -> Operator | None:
    """The loss that compares scores with classes, if there is just one."""
    ops = [op for op in program.global_block().ops if scores_and_labels(op)]
    losses = [op for op in ops if "cross_entropy" in op.type or "Predicted" in op.inputs]
    return losses[0] if len(losses) == 1 else None


def scores_and_labels(op: Operator) -> list[str]:
    """The names of its scores and of its labels, if it has both."""
    slots = ("Logits", "Predicted", "X"), ("Label", "Labels")
    names = [next((op.inputs[s][0] for s in each if op.inputs.get(s)), "") for each in slots]
    return names if all(names) else []
