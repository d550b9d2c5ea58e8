"""The losses of SSD, RetinaNet and YOLOv3, and YOLO's boxes."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import loss, nn, tensor
from fluidjax.fluid.layers.builder import Layer, apply, frozen, one_of
from fluidjax.fluid.layers.detection import boxes

__all__ = ["sigmoid_focal_loss", "ssd_loss", "yolo_box", "yolov3_loss"]


def _rows(x: Variable) -> Variable:
    """A row for each prior of each image."""
    return nn.flatten(x, axis=2)


def ssd_loss(
    location: Variable,
    confidence: Variable,
    gt_box: Variable,
    gt_label: Variable,
    prior_box: Variable,
    prior_box_var: Variable | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Variable:
    """Each image's loss, over the priors that match a box and the hardest of those that do not."""
    one_of("mining_type", mining_type, "max_negative")
    layer, sizes = Layer("ssd_loss"), nn.shape(confidence)

    def assigned(truth: Variable, matches: Variable, others: Any = None) -> tuple[Variable, ...]:
        return boxes.target_assign(truth, matches, others, mismatch_value=background_label)

    overlaps = boxes.iou_similarity(gt_box, prior_box)
    matches, closeness = boxes.bipartite_match(overlaps, match_type, overlap_threshold)
    labels = frozen(nn.reshape(gt_label, [0] * (len(gt_label.shape) - 1) + [-1, 1]))

    # A first loss, over all priors, only ranks the negatives.
    classes, logits = assigned(labels, matches)[0], _rows(confidence)
    errors = loss.softmax_with_cross_entropy(logits, frozen(_rows(tensor.cast(classes, "int64"))))
    by_image = frozen(nn.slice(sizes, [0], [0], [2]))
    negatives, matches = layer.ops(
        "mine_hard_examples",
        "NegIndices:int32 UpdatedMatchIndices:int32",
        ClsLoss=frozen(nn.reshape(errors, [-1, 0], by_image)),
        MatchIndices=matches,
        MatchDist=closeness,
        neg_pos_ratio=neg_pos_ratio,
        neg_dist_threshold=neg_overlap,
        mining_type=mining_type,
        sample_size=sample_size,
    )

    offsets, positive = assigned(boxes.box_coder(prior_box, prior_box_var, gt_box), matches)
    classes, counted = assigned(labels, matches, negatives)
    errors = loss.softmax_with_cross_entropy(logits, frozen(tensor.cast(_rows(classes), "int64")))
    class_loss = errors * frozen(_rows(counted))
    distances = nn.smooth_l1(_rows(location), frozen(_rows(offsets)))
    box_loss = distances * (positive := frozen(_rows(positive)))
    total = nn.reshape(
        conf_loss_weight * class_loss + loc_loss_weight * box_loss, [-1, 0], by_image
    )
    total = nn.reduce_sum(total, 1, keep_dim=True)
    return total / nn.reduce_sum(positive) if normalize else total


def sigmoid_focal_loss(
    x: Variable, label: Variable, fg_num: Variable, gamma: float = 2.0, alpha: float = 0.25
) -> Variable:
    """Cross entropy that weighs easy examples less, over the number of foreground ones."""
    return apply("sigmoid_focal_loss", X=x, Label=label, FgNum=fg_num, gamma=gamma, alpha=alpha)


def yolov3_loss(
    x: Variable,
    gt_box: Variable,
    gt_label: Variable,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Variable | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Variable:
    """Each image's loss at one of YOLOv3's scales."""
    outputs = "Loss ObjectnessMask:int32 GTMatchMask:int32"
    return Layer("yolov3_loss", name).ops_from(outputs, locals())[0]


def yolo_box(
    x: Variable,
    img_size: Variable,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> tuple[Variable, ...]:
    """The boxes and class scores at one of YOLOv3's scales."""
    return Layer("yolo_box", name).ops_from("Boxes Scores", locals())
