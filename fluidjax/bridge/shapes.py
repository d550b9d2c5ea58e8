"""Shape inference: what an op's outputs will be, from what its inputs are declared to be."""

import inspect
import pathlib
from collections.abc import Collection
from typing import Any

import numpy as np

from fluidjax.bridge.shape_tracing import SHAPE_ERRORS, trace_shapes
from fluidjax.errors import OpError
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Operator
from fluidjax.ops.registry import definitions
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec

_PACKAGE = pathlib.Path(__file__).parents[1]
_CODES = {"dense": Kind.LOD_TENSOR, "sparse": Kind.SELECTED_ROWS, "array": Kind.LOD_TENSOR_ARRAY}
_KINDS: dict[int, Any] = {code: kind for kind, code in _CODES.items()}
# `layers.data` declares float32 by default, and scripts feed it integers all the same.
_INDEX_SLOTS = "Label", "Labels", "Index", "Ids"


class ShapeError(OpError, ValueError):
    """An op was given variables that cannot suit it."""


def infer_shapes(op: Operator) -> None:
    """Set the shape, dtype and LoD level of the op's outputs, as far as they can be told.

    The answer comes from tracing the op's definition, or from a rule where it cannot.

    Raises:
        ShapeError: The inputs cannot suit the op, whatever sizes their -1 stand for.
    """
    signature = _signature(op)
    try:
        answer = _answer(op, signature)
    except SHAPE_ERRORS as error:
        try:
            answer = _answer(op, _signature(op, whole=_INDEX_SLOTS))
        except SHAPE_ERRORS:
            raise ShapeError(_describe(op, signature, error)) from None
    if "XShape" in op.outputs and "X" in signature:
        answer = {**answer, "XShape": signature["X"].with_shape((0, *signature["X"].shape))}
    # An op changes what kind of variable it writes only if it reads something unusual.
    plain = all(spec.kind == "dense" for spec in signature.specs)
    for slot, specs in answer.items():
        specs = specs if isinstance(specs, list) else [specs]
        for name, spec in zip(op.outputs.get(slot, ()), specs, strict=False):
            if spec is not None and (variable := op.block.find_var(name)) is not None:
                kind = None if plain or not variable.holds_data else _CODES.get(spec.kind)
                variable.describe(
                    kind=kind, shape=spec.shape, dtype=spec.dtype, lod_level=spec.lod_level
                )


def _signature(op: Operator, whole: Collection[str] = ()) -> OpSignature:
    """The slots `whole` count as int64, unless a feed is held to what they are declared to be."""

    def spec(slot: str, name: str) -> Spec:
        if (x := op.block.find_var(name)) is None:
            return Spec((), None)
        dtype = (
            np.dtype(np.int64) if slot in whole and not x.proto.need_check_feed else x.numpy_dtype
        )
        return Spec(x.shape, dtype, x.lod_level, _KINDS.get(x.kind, "other"))

    inputs = {
        slot: [spec(slot, name) for name in names] for slot, names in op.inputs.items() if names
    }
    attrs = {name: value for name, value in op.attrs.items() if not name.startswith("op_")}
    counts = {slot: len(names) for slot, names in op.outputs.items()}
    version = op.block.program.paddle_version
    return OpSignature(op.type, inputs, attrs, counts, version, trace_shapes)


def _answer(op: Operator, signature: OpSignature) -> OutputSpecs:
    definition = definitions().get(op.type)
    if definition is not None and definition.traits.shape is not None:
        return definition.traits.shape(signature)
    if definition is None or definition.host or definition.effects or "sub_block" in op.attrs:
        return {}
    return {} if set(op.output_arg_names) <= set(op.input_arg_names) else signature.traced()


def _describe(op: Operator, signature: OpSignature, error: Exception) -> str:
    def text(spec: Spec) -> str:
        lod = f", lod_level={spec.lod_level}" if spec.lod_level else ""
        return f"{spec.dtype}{list(spec.shape)}{lod}"

    given = [
        f"\n  {slot}={name}: {text(spec)}"
        for slot, specs in signature.inputs.items()
        for name, spec in zip(op.inputs[slot], specs, strict=True)
    ]
    return f"{users_line()}{op.type} cannot take these inputs: {error}" + "".join(given)


def users_line() -> str:
    """Where the innermost caller outside fluidjax is."""
    frame = inspect.currentframe()
    while frame is not None and pathlib.Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame = frame.f_back
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}: "
