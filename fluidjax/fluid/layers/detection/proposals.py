"""Region proposals, and the training targets of anchors and proposals."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import nn
from fluidjax.fluid.layers.builder import Layer

__all__ = [
    "collect_fpn_proposals", "distribute_fpn_proposals", "generate_mask_labels",
    "generate_proposal_labels", "generate_proposals", "retinanet_target_assign",
    "rpn_target_assign",
]  # fmt: skip

_TARGETS = "LocationIndex:int32! ScoreIndex:int32! TargetLabel:int32! TargetBBox! BBoxInsideWeight!"


def _with_predictions(
    targets: Sequence[Variable], logits: Variable, classes: int, offsets: Variable
) -> tuple[Variable, ...]:
    """The targets, with their two lists of anchors replaced by the predictions for them."""
    located, scored, *rest = targets
    logits, offsets = nn.reshape(logits, [-1, classes]), nn.reshape(offsets, [-1, 4])
    return nn.gather(logits, scored), nn.gather(offsets, located), *rest


def rpn_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    is_crowd: Variable,
    im_info: Variable,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Variable, ...]:
    """For sampled anchors: predicted scores and offsets, true labels and offsets, and weights."""
    targets = Layer("rpn_target_assign").ops_from(_TARGETS, locals(), Anchor=anchor_box)
    return _with_predictions(targets, cls_logits, 1, bbox_pred)


def retinanet_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    gt_labels: Variable,
    is_crowd: Variable,
    im_info: Variable,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Variable, ...]:
    """As `rpn_target_assign` without sampling, and with the number of foreground anchors."""
    outputs = f"{_TARGETS} ForegroundNumber:int32!"
    targets = Layer("retinanet_target_assign").ops_from(outputs, locals(), Anchor=anchor_box)
    return _with_predictions(targets, cls_logits, num_classes, bbox_pred)


def generate_proposals(
    scores: Variable,
    bbox_deltas: Variable,
    im_info: Variable,
    anchors: Variable,
    variances: Variable,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Variable, ...]:
    """Each image's best regions and their scores, and if asked for, where each image's end."""
    outputs = "RpnRois! RpnRoiProbs! RpnRoisLod:int32!"
    results = Layer("generate_proposals", name).ops_from(outputs, locals())
    return results if return_rois_num else results[:2]


def generate_proposal_labels(
    rpn_rois: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_boxes: Variable,
    im_info: Variable,
    batch_size_per_im: int = 256,
    fg_fraction: float = 0.25,
    fg_thresh: float = 0.25,
    bg_thresh_hi: float = 0.5,
    bg_thresh_lo: float = 0.0,
    bbox_reg_weights: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    class_nums: int | None = None,
    use_random: bool = True,
    is_cls_agnostic: bool = False,
    is_cascade_rcnn: bool = False,
) -> tuple[Variable, ...]:
    """Sampled regions, their labels and true offsets, and the inner and outer weights of those."""
    outputs = "Rois! LabelsInt32:int32! BboxTargets! BboxInsideWeights! BboxOutsideWeights!"
    return Layer("generate_proposal_labels").ops_from(outputs, locals())


def generate_mask_labels(
    im_info: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_segms: Variable,
    rois: Variable,
    labels_int32: Variable,
    num_classes: int,
    resolution: int,
) -> tuple[Variable, ...]:
    """The foreground regions, their indices in `rois`, and their true masks."""
    outputs = "MaskRois! RoiHasMaskInt32:int32! MaskInt32:int32!"
    return Layer("generate_mask_labels").ops_from(outputs, locals())


def distribute_fpn_proposals(
    fpn_rois: Variable,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    name: str | None = None,
) -> tuple[Any, ...]:
    """A list with the regions of each pyramid level, and the indices that restore their order."""
    layer = Layer("distribute_fpn_proposals", name)
    levels = [layer.temporary(fpn_rois.dtype) for _ in range(min_level, max_level + 1)]
    return layer.ops_from("MultiFpnRois RestoreIndex:int32", locals(), MultiFpnRois=levels)


def collect_fpn_proposals(
    multi_rois: Sequence[Variable],
    multi_scores: Sequence[Variable],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Variable:
    """The best regions of all pyramid levels."""
    levels = max_level - min_level + 1
    return Layer("collect_fpn_proposals", name).op(
        "collect_fpn_proposals",
        "FpnRois!",
        MultiLevelRois=multi_rois[:levels],
        MultiLevelScores=multi_scores[:levels],
        post_nms_topN=post_nms_top_n,
    )
