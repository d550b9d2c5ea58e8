"""Mean average precision, as PASCAL VOC defines it."""

from typing import Literal

import numpy as np

from fluidjax.ops.checks import check_index
from fluidjax.ops.detection.geometry import iou
from fluidjax.ops.detection.images import Host, join_images, split_images, zip_images
from fluidjax.ops.detection.suppression import best_first
from fluidjax.ops.registry import op
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec
from fluidjax.values import Ragged


def _judge(found: Host, truths: Host, skipped: Host, threshold: float) -> Host:
    """(score, whether it is right) for one class's detections in one image."""
    if not len(truths):
        return np.column_stack([found[:, 1], np.zeros_like(found[:, 1])])
    found = found[best_first(found[:, 1])]
    overlap = iou(np.clip(found[:, 2:], 0, 1), truths, 0)
    claims = np.where(overlap.max(axis=1) > threshold, overlap.argmax(axis=1), -1)
    right = np.zeros_like(found[:, 1])
    right[np.unique(claims, return_index=True)[1]] = 1  # Only the first claim on a truth counts.
    verdicts = np.column_stack([found[:, 1], right * (claims >= 0)])
    return np.asarray(verdicts[(claims < 0) | ~skipped[claims]])


def _average_precision(verdicts: Host, truths: int, ap_type: str) -> float:
    right = verdicts[best_first(verdicts[:, 0]), 1]
    hits = np.cumsum(right)
    precision = hits / np.arange(1, len(hits) + 1)
    if ap_type == "integral":
        return float(precision @ right) / max(truths, 1)
    recall = hits / max(truths, 1)
    return float(np.mean([precision[recall >= at].max(initial=0) for at in np.arange(11) / 10]))


def _mean_precision_shape(op: OpSignature) -> OutputSpecs:
    return {"MAP": Spec((1,), np.float32)}


@op(
    "detection_map",
    inputs="DetectRes Label HasState? PosCount? TruePos?",
    outputs="MAP AccumPosCount AccumTruePos AccumFalsePos",
    ignores="FalsePos background_label",
    host="the state grows with the number of detections",
    shape=_mean_precision_shape,
)
def detection_map(
    detections: Ragged,
    truths: Ragged,
    has_state: Host | None = None,
    past_counts: Host | None = None,
    past_hits: Ragged | Host | None = None,
    *,
    class_num: int,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: Literal["integral", "11point"] = "integral",
) -> tuple[Host, Host, Ragged, Ragged]:
    """Detections are (label, score, *box), and truths (label, [difficult,] *box).

    The state is the number of truths per class, and each class's (score, flag) for hits and for
    misses. The misses are the hits negated, so they are not read. Every class that has truths is
    scored, which a background has not.
    """
    dtype = detections.values.dtype
    counts = np.zeros(class_num, np.int32)
    history = [[np.zeros((0, 2), dtype)] for _ in range(class_num)]
    resumed = has_state is not None and bool(has_state.ravel()[0])
    if resumed:
        if past_counts is None or past_hits is None:
            raise ValueError("HasState is set, but there is no state to resume from")
        counts += past_counts.ravel()
        for parts, verdicts in zip(history, split_images(past_hits), strict=False):
            parts.append(verdicts)
    nothing = np.zeros((truths.num_sequences, 0, 6), dtype)

    for found, known in zip_images(nothing if detections.values.size == 1 else detections, truths):
        skipped = (np.abs(known[:, 1]) >= 1e-6) & (known.shape[1] == 6 and not evaluate_difficult)
        labels, guesses = known[:, 0].astype(int), found[:, 0].astype(int)
        check_index(np.concatenate([labels, guesses]), class_num, "the label")
        counts += np.bincount(labels[~skipped], minlength=class_num)
        for label in np.unique(guesses):
            own = labels == label
            history[label].append(
                _judge(found[guesses == label], known[own, -4:], skipped[own], overlap_threshold)
            )

    hits = [np.concatenate(parts) for parts in history]
    misses = [np.column_stack([x[:, 0], 1 - x[:, 1]]) for x in hits]
    scored = np.flatnonzero(counts)
    precisions = [_average_precision(hits[i], int(counts[i]), ap_type) for i in scored]
    mean = np.array([sum(precisions) / max(len(precisions), 1)], dtype)
    return mean, counts[:, None], join_images(hits), join_images(misses)
