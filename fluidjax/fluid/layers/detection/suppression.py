"""From scored boxes to detections, and how good those are."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import nn
from fluidjax.fluid.layers.builder import Layer, apply, frozen
from fluidjax.fluid.layers.detection.boxes import box_coder

__all__ = [
    "detection_output", "locality_aware_nms", "matrix_nms", "multiclass_nms",
    "retinanet_detection_output",
]  # fmt: skip


def multiclass_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Variable:
    """Each image's detections, as rows of a label, a score and a box."""
    return Layer("multiclass_nms", name).ops_from("Out!", locals())[0]


def locality_aware_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    name: str | None = None,
) -> Variable:
    """As `multiclass_nms` for one class, after merging neighbours that overlap."""
    if len(scores.shape) != 3 or scores.shape[1] != 1:
        raise ValueError(f"the scores must be [batch, 1, boxes], not {list(scores.shape)}")
    return Layer("locality_aware_nms", name).ops_from("Out!", locals())[0]


def matrix_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """As `multiclass_nms`, but overlap lowers a box's score rather than removing it."""
    results = Layer("matrix_nms", name).ops_from("Out! Index:int64", locals())
    return results if return_index else results[0]


def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Any:
    """SSD's detections, from its predicted offsets and logits."""
    layer = Layer("detection_output")
    boxes = box_coder(prior_box, prior_box_var, loc, "decode_center_size")
    by_class = frozen(nn.transpose(nn.softmax(scores), [0, 2, 1]))
    arguments = {"BBoxes": boxes, "Scores": by_class, "score_threshold": score_threshold}
    arguments |= {"nms_top_k": nms_top_k, "keep_top_k": keep_top_k, "nms_threshold": nms_threshold}
    arguments |= {"background_label": background_label, "nms_eta": nms_eta}
    if return_index:
        return layer.ops("multiclass_nms2", "Out! Index:int64!", **arguments)
    return layer.op("multiclass_nms", "Out!", **arguments)


def retinanet_detection_output(
    bboxes: Sequence[Variable],
    scores: Sequence[Variable],
    anchors: Sequence[Variable],
    im_info: Variable,
    score_threshold: float = 0.05,
    nms_top_k: int = 1000,
    keep_top_k: int = 100,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> Variable:
    """RetinaNet's detections, from the predictions of every pyramid level."""
    return Layer("retinanet_detection_output").ops_from("Out!", locals())[0]


def detection_map(
    detect_res: Variable,
    label: Variable,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.3,
    evaluate_difficult: bool = True,
    has_state: Variable | None = None,
    input_states: Sequence[Variable] | None = None,
    out_states: Sequence[Variable] | None = None,
    ap_version: str = "integral",
) -> Variable:
    """Mean average precision. The states count positives, hits and misses over batches."""
    counts = ["PosCount", "TruePos", "FalsePos"]
    return apply(
        "detection_map",
        None,
        "MAP:float32 AccumPosCount:int32 AccumTruePos:float32 AccumFalsePos:float32",
        DetectRes=detect_res,
        Label=label,
        HasState=has_state,
        **dict(zip(counts, input_states or (), strict=False)),
        **{f"Accum{count}": x for count, x in zip(counts, out_states or (), strict=False)},
        class_num=class_num,
        overlap_threshold=overlap_threshold,
        evaluate_difficult=evaluate_difficult,
        ap_type=ap_version,
    )
