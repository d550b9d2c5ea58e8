"""Ops as releases before 1.8 wrote them, respelled as later ones do."""

from fluidjax.errors import UnsupportedError
from fluidjax.formats.framework_pb2 import OpDesc, ProgramDesc

_CONDITIONAL = {"X": "Cond", "Params": "Input", "X@GRAD": "Cond@GRAD", "Params@GRAD": "Input@GRAD"}
# For a type of op, a slot that only its early form has, and the later names of that form's slots.
_SLOTS = {
    "conditional_block": ("Params", _CONDITIONAL),
    "conditional_block_grad": ("Params", _CONDITIONAL),
    "hierarchical_sigmoid": ("PTable", {"PTable": "PathTable"}),
    "hierarchical_sigmoid_grad": ("PTable", {"PTable": "PathTable"}),
}
_WRONG_SAME_PADDING = 1_006_000, 1_006_001


def respell(desc: ProgramDesc, source: str) -> None:
    for op in (op for block in desc.blocks for op in block.ops):
        if op.type == "where" and [slot.parameter for slot in op.inputs] == ["Condition"]:
            op.type = "where_index"
        elif op.type in _SLOTS:
            sign, later = _SLOTS[op.type]
            if any(slot.parameter == sign for slot in op.inputs):
                for slot in (*op.inputs, *op.outputs):
                    slot.parameter = later.get(slot.parameter, slot.parameter)
        elif desc.version.version in _WRONG_SAME_PADDING and _pads_by_unequal_strides(op):
            written = [name for slot in op.outputs for name in slot.arguments]
            raise UnsupportedError(
                f"{source}: the {op.type} that writes {written} has SAME padding and unequal "
                "strides, for which Paddle 1.6.0 and 1.6.1 padded by the wrong one. "
                "Save the model again with explicit paddings"
            )


def _pads_by_unequal_strides(op: OpDesc) -> bool:
    is_same = any(attr.name == "padding_algorithm" and attr.s == "SAME" for attr in op.attrs)
    return is_same and any(attr.name == "strides" and len(set(attr.ints)) > 1 for attr in op.attrs)
