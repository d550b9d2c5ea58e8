"""The ops that Fluid appends for the gradient of one op: from a table, or from a rule here."""

from __future__ import annotations

import dataclasses
import functools
import importlib.resources
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.formats import framework_pb2 as pb
from fluidjax.ir.program import EMPTY, GRAD, Operator, Slots
from fluidjax.ir.roles import OpRole
from fluidjax.ir.schemas import schemas
from fluidjax.ops.registry import forward_type, traits_of
from fluidjax.values.dtypes import DTYPES


@dataclasses.dataclass(frozen=True)
class Names:
    """How a rule finds the names of gradients.

    Attributes:
        cotangent: For an output, its gradient. One that nothing computes is filled with zeros.
        gradient: For an input, its gradient, or `@EMPTY@` if that is not wanted.
        flows: Whether something does compute an output's gradient.
    """

    cotangent: Callable[[str], str]
    gradient: Callable[[str], str]
    flows: Callable[[str], bool]

    def cotangents(self, names: Sequence[str]) -> list[str]:
        return [self.cotangent(name) for name in names]

    def flowing(self, names: Sequence[str]) -> list[str]:
        return [self.cotangent(name) if self.flows(name) else EMPTY for name in names]

    def gradients(self, names: Sequence[str]) -> list[str]:
        """Lists keep their gaps, since position matters there."""
        gradients = [self.gradient(name) for name in names]
        return [] if gradients == [EMPTY] else gradients


def backward_op(
    like: Operator,
    type: str,
    inputs: Slots,
    outputs: Slots,
    attrs: Mapping[str, Any] | None = None,
    *,
    inherit: bool = False,
) -> Operator:
    """An op that is in no block yet. It may `inherit` the attributes of `like`."""
    op = Operator(like.block, pb.OpDesc(type=type, attrs=like.proto.attrs if inherit else ()))
    op.set_slots(inputs, outputs)
    op.trusted = like.trusted
    types = schemas()[type].attribute_types if type in schemas() else {}
    for name, value in (attrs or {}).items():
        op.set_attr(name, value, types.get(name))
    op.set_attr("op_role", OpRole.Backward)
    op.set_attr("op_device", like.attrs.get("op_device", ""))
    return op


@functools.cache
def _table() -> dict[str, str]:
    text = importlib.resources.files(__package__).joinpath("grad_op_makers.txt").read_text("utf-8")
    return dict(line.split(": ") for line in text.splitlines() if not line.startswith("#"))


def gradient_ops(op: Operator, names: Names) -> list[Operator]:
    """The ops for the gradient of `op`; none if it has no gradient. Not for control flow."""
    if op.type in _RULES:
        return list(_RULES[op.type](op, names))
    if not has_gradient(op.type):
        return []
    row = _table().get(op.type, "-")
    return [_generic(op, names) if row in ("-", "?") else _follow(row, op, names)]


def has_gradient(type: str) -> bool:
    """Whether the backward pass goes through ops of this type."""
    row = _table().get(type, "-" if forward_type(type) else "?")
    return type in _RULES or row != "-" or traits_of(type).gradient is not None


def _follow(row: str, op: Operator, names: Names) -> Operator:
    (type, *inputs), outputs = (side.split() for side in row.split("->"))
    own = {**op.outputs, **op.inputs}

    def read(source: str) -> Sequence[str]:
        # A gradient op's own slots end in @GRAD too, so those come first.
        return own.get(source) or names.cotangents(op.outputs.get(source.removesuffix(GRAD), ()))

    def write(source: str) -> Sequence[str]:
        if not source.endswith(GRAD):
            return own.get(source, ())
        return names.gradients(op.inputs.get(source.removesuffix(GRAD), ()))

    def fill(words: list[str], lookup: Callable[[str], Sequence[str]]) -> Slots:
        return {word.partition("=")[0]: lookup(word.rpartition("=")[2]) for word in words}

    slots = fill(inputs, read), fill(outputs, write)
    return backward_op(op, type.rstrip("!"), *slots, inherit=not type.endswith("!"))


def _generic(op: Operator, names: Names) -> Operator:
    """Fluid's default: all that the op read and wrote, and the gradients of what it wrote."""
    cotangents = {
        slot + GRAD: names.flowing(written)
        for slot, written in op.outputs.items()
        if any(map(names.flows, written))
    }
    gradients = {slot + GRAD: names.gradients(read) for slot, read in op.inputs.items()}
    inputs = {**op.outputs, **op.inputs, **cotangents}
    return backward_op(op, op.type + "_grad", inputs, gradients, inherit=True)


Rule = Callable[[Operator, Names], Iterator[Operator]]
_RULES: dict[str, Rule] = {}


def _rule(*types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(types, rule))
        return rule

    return register


def _transposed(op: Operator, names: Names, type: str, x: str, **attrs: Any) -> Operator:
    """An op of one input and one output, applied to the gradient of `op`'s output."""
    slots = {"X": names.cotangents(op.outputs["Out"])}, {"Out": names.gradients([x])}
    return backward_op(op, type, *slots, attrs)


@_rule("sum")
def _sum(op: Operator, names: Names) -> Iterator[Operator]:
    return (_transposed(op, names, "scale", x, scale=1.0) for x in op.inputs["X"])


@_rule("minus")
def _minus(op: Operator, names: Names) -> Iterator[Operator]:
    yield _transposed(op, names, "scale", op.inputs["X"][0], scale=1.0)
    yield _transposed(op, names, "scale", op.inputs["Y"][0], scale=-1.0)


@_rule("sign")
def _sign(op: Operator, names: Names) -> Iterator[Operator]:
    yield _transposed(op, names, "scale", op.inputs["X"][0], scale=0.0)


@_rule("increment")
def _increment(op: Operator, names: Names) -> Iterator[Operator]:
    yield _transposed(op, names, "assign", op.inputs["X"][0])


@_rule("scale")
def _scale(op: Operator, names: Names) -> Iterator[Operator]:
    attrs = {"scale": op.attrs.get("scale", 1.0), "bias": 0.0, "bias_after_scale": True}
    gradient = _transposed(op, names, "scale", op.inputs["X"][0], **attrs)
    if factor := op.inputs.get("ScaleTensor"):
        gradient.set_slots({**gradient.inputs, "ScaleTensor": factor})
    yield gradient


@_rule("cast", "transfer_dtype")
def _cast(op: Operator, names: Names) -> Iterator[Operator]:
    source, target = op.attrs["in_dtype"], op.attrs["out_dtype"]
    # Rounding to an integer has no gradient.
    if np.dtype(DTYPES[target]).kind not in "biu":
        yield _transposed(op, names, "cast", op.inputs["X"][0], in_dtype=target, out_dtype=source)


@_rule("cumsum")
def _cumsum(op: Operator, names: Names) -> Iterator[Operator]:
    if op.attrs.get("flatten"):
        yield _generic(op, names)
        return
    attrs = {name: op.attrs[name] for name in ("axis", "exclusive") if name in op.attrs}
    reverse = not op.attrs.get("reverse")
    yield _transposed(op, names, "cumsum", op.inputs["X"][0], reverse=reverse, **attrs)


@_rule("print")
def _print(op: Operator, names: Names) -> Iterator[Operator]:
    gradient = _follow("print In=Out@GRAD -> Out=In@GRAD", op, names)
    gradient.set_attr("is_forward", False)
    yield gradient


@_rule("batch_norm", "sync_batch_norm", "inplace_abn")
def _batch_norm(op: Operator, names: Names) -> Iterator[Operator]:
    inputs = "Y" if op.type == "inplace_abn" else "X"
    inputs += " Y@GRAD Scale Bias SavedMean SavedVariance"
    inputs += " ReserveSpace" * bool(op.outputs.get("ReserveSpace"))
    inputs += " Mean=MeanOut Variance=VarianceOut" * bool(op.attrs.get("use_global_stats"))
    yield _follow(f"{op.type}_grad {inputs} -> X@GRAD Scale@GRAD Bias@GRAD", op, names)


@_rule("sequence_conv")
def _sequence_conv(op: Operator, names: Names) -> Iterator[Operator]:
    learnt = ["X", "Filter", *["PaddingData"] * bool(op.attrs.get("paddingTrainable"))]
    gradients = " ".join(slot + GRAD for slot in learnt)
    yield _follow(f"sequence_conv_grad Out@GRAD {' '.join(learnt)} -> {gradients}", op, names)


@_rule("sequence_pool")
def _sequence_pool(op: Operator, names: Names) -> Iterator[Operator]:
    index = "MaxIndex" * (op.attrs.get("pooltype") == "MAX")
    yield _follow(f"sequence_pool_grad X Out@GRAD {index} -> X@GRAD", op, names)


@_rule("mul_grad", "conv2d_grad", "conv3d_grad")
def _bilinear_gradient(op: Operator, names: Names) -> Iterator[Operator]:
    """Each factor's second gradient comes from the other's first, which may not exist."""
    gradient = _follow(_table()[op.type], op, names)
    x, y = ("X", "Y") if op.type == "mul_grad" else ("Input", "Filter")
    absent = {f"D{one}": () for one, other in ((x, y), (y, x)) if not gradient.inputs[f"DD{other}"]}
    gradient.set_slots(outputs={**gradient.outputs, **absent})
    yield gradient


@_rule("py_func")
def _py_func(op: Operator, names: Names) -> Iterator[Operator]:
    if (backward := op.attrs.get("backward_callable_id", -1)) < 0:
        return
    xs, outs = op.inputs.get("X", ()), op.outputs.get("Out", ())
    given = [name for name in (*xs, *outs) if name not in op.attrs.get("backward_skip_vars", ())]
    inputs = {"X": [*given, *names.cotangents(outs)]}
    attrs = {"forward_callable_id": backward, "backward_callable_id": -1}
    yield backward_op(op, "py_func", inputs, {"Out": [names.gradient(x) for x in xs]}, attrs)
