"""Layout: keep images channels-last from one convolution to the next, and filters HWIO."""

import functools
import math
from collections.abc import Collection

from fluidjax.ir.graph import Graph, OpNode, VarNode, overriding_inputs
from fluidjax.ir.passes.conversions import Representation, Rewrite, rewrite_with_conversions
from fluidjax.ir.passes.shuffles import name_channel_shuffles
from fluidjax.ops.registry import definitions, holds, settings, traits_of

NHWC = Representation(
    "nhwc", ("relayout", {"axis": [0, 2, 3, 1]}), ("relayout", {"axis": [0, 3, 1, 2]})
)
HWIO = Representation(
    "hwio", ("relayout", {"axis": [2, 3, 1, 0]}), ("relayout", {"axis": [3, 2, 0, 1]})
)
HWC = Representation("hwc", ("relayout", {"axis": [1, 2, 0]}), ("relayout", {"axis": [2, 0, 1]}))
N11C = Representation("n11c", ("unsqueeze2", {"axes": [1, 2]}), ("squeeze2", {"axes": [1, 2]}))

_LAST_AXIS = (0, 3, 1, 2)
# A product with a matrix of this many elements goes to a library that reads it either way round.
LARGE_MATRIX = 2**19


def to_channels_last(graph: Graph, tuned: bool = True) -> None:
    """Rewrite `graph` in place. It then holds `relayout` ops that pruning should remove.

    Unless it is `tuned` for a CPU, every filter becomes HWIO.
    """
    name_channel_shuffles(graph)
    # Beside a large product every 1x1 filter stays OIHW, which spares the memory of a second copy.
    smallest = 1 if any(map(_is_large_product, graph.ops)) else LARGE_MATRIX
    rewrite = functools.partial(_rewrite, stored_from=smallest if tuned else math.inf)
    rewrite_with_conversions(graph, rewrite)


def _declared(node: VarNode | None) -> tuple[int, ...]:
    return node.variable.shape if node and node.variable else ()


def _matrix_size(op: OpNode) -> int:
    """The elements of a 1x1 filter that makes a convolution one product, and otherwise 0."""
    is_dense = op.type == "conv2d" and op.attrs.get("groups", 1) == 1
    shape = _declared(op.inputs["Filter"][0]) if is_dense else ()
    return math.prod(shape) if shape[2:] == (1, 1) else 0


def _is_large_product(op: OpNode) -> bool:
    # An image of one pixel makes a matrix-vector product, which XLA computes by itself.
    return _matrix_size(op) >= LARGE_MATRIX and _declared(op.inputs["Input"][0]).count(1) < 2


def _rewrite(
    op: OpNode, written: Collection[tuple[VarNode, Representation]], stored_from: float
) -> Rewrite | None:
    """How `op` changes. Convolutions always do; other ops only if an input already has.

    A 1x1 filter of `stored_from` elements or more stays OIHW.
    """
    attrs, trait = settings(op.type, op.attrs), traits_of(op.type).layout
    names = "data_format", "data_layout", trait.attribute if trait else ""
    channels_first = all(attrs.get(name) != "NHWC" for name in names)
    if op.type in ("conv2d", "depthwise_conv2d"):
        image = {"Input": NHWC, "Output": NHWC} if channels_first else {}
        if _matrix_size(op) >= stored_from:
            return Rewrite(image, {"filter_format": "OIHW"}, "conv2d_channels_last")
        return Rewrite(image | {"Filter": HWIO}, type="conv2d_channels_last")
    if op.type in ("transpose", "transpose2") and (op.inputs["X"][0], NHWC) in written:
        return Rewrite({"X": NHWC}, {"axis": [_LAST_AXIS[axis] for axis in attrs["axis"]]})
    if not (trait and channels_first and holds(trait.when, op.type, op.attrs)):
        return None
    definition = definitions()[op.type]
    images = trait.images.split() or [definition.inputs[0].name, definition.outputs[0].name]
    forms, native = dict.fromkeys(images, NHWC), {n for n in op.reads() if (n, NHWC) in written}
    given = [node for slot in images for node in op.inputs.get(slot, ())]
    axis = attrs.get(trait.axis, -1)
    if trait.axis and (trait.axis in dict(overriding_inputs(definition, op)) or not -4 <= axis < 4):
        return None
    if trait.broadcast and native:
        return _rewrite_binary(op, trait.axis, axis, forms, native)
    if not (trait.preferred or native.intersection(given)):
        return None
    changes = {trait.attribute: "NHWC", trait.axis: _LAST_AXIS[axis]}
    return Rewrite(forms, {name: value for name, value in changes.items() if name})


def _rewrite_binary(
    op: OpNode, attribute: str, axis: int, forms: dict[str, Representation], native: set[VarNode]
) -> Rewrite | None:
    first, second = (slot.name for slot in definitions()[op.type].inputs[:2])
    x, y = op.inputs[first][0], op.inputs[second][0]
    x_rank, y_rank = (4 if node in native else len(_declared(node)) for node in (x, y))
    if x_rank == y_rank == 4:
        return Rewrite(forms | {second: NHWC}) if axis in (-1, 0) else None
    if (
        4 not in (x_rank, y_rank)
        or not (smaller := x if y_rank == 4 else y)
        or not smaller.variable
    ):
        return None
    image, slot = (second, first) if smaller is x else (first, second)
    forms, shape = {s: NHWC for s in (*forms, image) if s != slot}, smaller.variable.shape
    if len(shape) < 4 and set(shape) <= {1} and (shape or smaller.persistable):
        return Rewrite(forms, {attribute: -1} if attribute else {})
    if len(shape) == 1 and attribute and axis == 1:
        return Rewrite(forms, {attribute: 3})
    if len(shape) == 2 and axis == 0 and smaller is y:
        return Rewrite(forms | {slot: N11C})
    if len(shape) == 3 and axis in (-1, 1):
        return Rewrite(forms | {slot: HWC}, {attribute: -1} if attribute else {})
    return None
