"""Shape inference: what an op's outputs will be, from what its inputs are declared to be."""

import inspect
import pathlib

from fluidjax.bridge import control_shapes, detection_shapes  # noqa: F401
from fluidjax.bridge.shape_rules import RULES
from fluidjax.bridge.shape_tracing import SHAPE_ERRORS, OpSignature, OutputSpecs, Spec, probe
from fluidjax.errors import OpError
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Operator
from fluidjax.ops.registry import definitions

_PACKAGE = pathlib.Path(__file__).parents[1]


class ShapeError(OpError, ValueError):
    """An op was given variables that cannot suit it."""


def infer_shapes(op: Operator) -> None:
    """Set the shape, dtype and LoD level of the op's outputs, as far as they can be told.

    The answer comes from tracing the op's definition, or from a rule where it cannot.

    Raises:
        ShapeError: The inputs cannot suit the op, whatever sizes their -1 stand for.
    """
    query = OpSignature.of(op)
    try:
        answer = _answer(query)
    except SHAPE_ERRORS as error:
        raise ShapeError(_describe(op, query, error)) from None
    if "XShape" in op.outputs and "X" in query:
        answer = {**answer, "XShape": query["X"].with_shape((0, *query["X"].shape))}
    # An op changes what kind of variable it writes only if it reads something unusual.
    plain = all(spec.kind == Kind.LOD_TENSOR for spec in query.specs)
    for slot, specs in answer.items():
        specs = specs if isinstance(specs, list) else [specs]
        for name, spec in zip(op.outputs.get(slot, ()), specs, strict=False):
            if spec is not None and (variable := op.block.find_var(name)) is not None:
                kind = None if plain or not variable.holds_data else spec.kind
                variable.describe(
                    kind=kind, shape=spec.shape, dtype=spec.dtype, lod_level=spec.lod_level
                )


def _answer(query: OpSignature) -> OutputSpecs:
    if query.type in RULES:
        rule, needs_shapes = RULES[query.type]
        return rule(query) if query.is_complete or not needs_shapes else {}
    definition = definitions().get(query.type)
    if definition is None or definition.host or definition.effects or "sub_block" in query.attrs:
        return {}
    return {} if query.is_in_place else probe(query)


def _describe(op: Operator, query: OpSignature, error: Exception) -> str:
    def text(spec: Spec) -> str:
        lod = f", lod_level={spec.lod_level}" if spec.lod_level else ""
        return f"{spec.dtype}{list(spec.shape)}{lod}"

    given = [
        f"\n  {slot}={name}: {text(spec)}"
        for slot, specs in query.inputs.items()
        for name, spec in zip(op.inputs[slot], specs, strict=True)
    ]
    return f"{users_line()}{op.type} cannot take these inputs: {error}" + "".join(given)


def users_line() -> str:
    """Where the innermost caller outside fluidjax is."""
    frame = inspect.currentframe()
    while frame is not None and pathlib.Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame = frame.f_back
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}: "
