"""Comparing, coding, clipping and matching boxes."""

from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer, apply

__all__ = [
    "bipartite_match", "box_clip", "box_coder", "box_decoder_and_assign", "iou_similarity",
    "polygon_box_transform", "roi_perspective_transform", "target_assign",
]  # fmt: skip


def iou_similarity(
    x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None
) -> Variable:
    """Intersection over union, for each box of `x` with each of `y`."""
    return apply("iou_similarity", name, X=x, Y=y, box_normalized=box_normalized)


def box_coder(
    prior_box: Variable,
    prior_box_var: Any,
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Variable:
    """Boxes as offsets from priors, or back. The variances are a variable, 4 numbers or None."""
    variances = {
        "PriorBoxVar" if isinstance(prior_box_var, Variable) else "variance": prior_box_var
    }
    attrs = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis, **variances}
    return apply("box_coder", name, "OutputBox", PriorBox=prior_box, TargetBox=target_box, **attrs)


def box_decoder_and_assign(
    prior_box: Variable,
    prior_box_var: Variable,
    target_box: Variable,
    box_score: Variable,
    box_clip: float,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """The decoded box for every class, and that of the best class."""
    return Layer("box_decoder_and_assign", name).ops_from("DecodeBox OutputAssignBox", locals())


def box_clip(input: Variable, im_info: Variable, name: str | None = None) -> Variable:
    """Boxes cut to their images."""
    return apply("box_clip", name, "Output", Input=input, ImInfo=im_info)


def polygon_box_transform(input: Variable, name: str | None = None) -> Variable:
    """EAST's offsets from each pixel, as coordinates."""
    return apply("polygon_box_transform", name, "Output", Input=input)


def roi_perspective_transform(
    input: Variable,
    rois: Variable,
    transformed_height: int,
    transformed_width: int,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Quadrilaterals warped to rectangles, which pixels are real, and the matrices."""
    outputs = "Out Mask:int32 TransformMatrix Out2InIdx:int32 Out2InWeights"
    return Layer("roi_perspective_transform", name).ops_from(outputs, locals(), X=input)[:3]


def bipartite_match(
    dist_matrix: Variable,
    match_type: str | None = None,
    dist_threshold: float | None = None,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """For each column, the row that it is greedily matched to or -1, and their similarity."""
    outputs = "ColToRowMatchIndices:int32 ColToRowMatchDist"
    return Layer("bipartite_match", name).ops_from(outputs, locals(), DistMat=dist_matrix)


def target_assign(
    input: Variable,
    matched_indices: Variable,
    negative_indices: Variable | None = None,
    mismatch_value: int | None = None,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """For each prediction, the row of `input` that it matched, and a weight of 1 or 0."""
    inputs = {"X": input, "MatchIndices": matched_indices, "NegIndices": negative_indices}
    return Layer("target_assign", name).ops_from("Out OutWeight:float32", locals(), **inputs)
