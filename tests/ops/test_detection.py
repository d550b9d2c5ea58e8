"""What recordings cannot show of the detection ops: padding, sampling, scale and bad input."""

import functools

import jax
import numpy as np
import pytest

from fluidjax.errors import OpError
from fluidjax.ops import checks, registry
from fluidjax.ops.detection import matching, nms, polygons, proposals, suppression, targets
from fluidjax.ops.detection.boxes import box_coder, iou_similarity
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of


def random_boxes(count, extent, seed=0):
    corner, size = np.random.default_rng(seed).uniform(0.1, 0.5, (2, count, 2)) * extent
    return np.hstack([corner, corner + size]).astype(np.float32)


def padded_with_nan(x, capacity):
    x = x.padded(capacity)
    return x.with_values(x.masked(np.nan))


BINS = {"pooled_height": 2, "pooled_width": 2}
ROI_OPS = {
    "roi_align": BINS,
    "roi_pool": BINS,
    "prroi_pool": BINS,
    "psroi_pool": {**BINS, "output_channels": 2},
    "roi_perspective_transform": {"transformed_height": 2, "transformed_width": 3},
    "deformable_psroi_pooling": {
        **BINS,
        "no_trans": False,
        "spatial_scale": 1.0,
        "output_dim": 2,
        "group_size": (2, 2),
        "part_size": (2, 2),
        "sample_per_part": 2,
        "trans_std": 0.1,
    },
}


@pytest.mark.parametrize("op_type", ROI_OPS)
def test_padding_of_boxes_reaches_neither_result_nor_gradient(op_type):
    x = np.random.default_rng(0).normal(size=(2, 8, 6, 7)).astype(np.float32)
    boxes = random_boxes(3, 7)
    boxes = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]] if "perspective" in op_type else boxes
    shifts = [np.ones((3, 2, 2, 2), np.float32)] * ("deformable" in op_type)

    @jax.jit
    def run(x, rois):
        def pool(x):
            result = registry.definitions()[op_type].function(x, rois, *shifts, **ROI_OPS[op_type])
            return values_of(result[0] if isinstance(result, tuple) else result)

        pooled, pullback = jax.vjp(pool, x)
        return pooled[:3], *pullback(rois.with_values(1 + pooled).masked(np.nan))

    rois = Ragged.from_lengths(boxes, [1, 2])
    for exact, padded in zip(run(x, rois), run(x, padded_with_nan(rois, 8)), strict=True):
        assert np.abs(exact).max() > 0
        np.testing.assert_allclose(padded, exact, rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("op_type", ROI_OPS)
def test_no_boxes_give_no_rows(op_type):
    boxes = np.zeros((0, 8 if "perspective" in op_type else 4), np.float32)
    shifts = [np.zeros((0, 2, 2, 2), np.float32)] * ("deformable" in op_type)
    pool = functools.partial(registry.definitions()[op_type].function, **ROI_OPS[op_type])
    x, rois = np.ones((2, 8, 6, 7), np.float32), Ragged.from_lengths(boxes, [0, 0])
    assert jax.tree.leaves(jax.jit(pool)(x, rois, *shifts))[0].shape[::2] == (0, 2)


def test_matching_and_mining_compile_and_disregard_padding():
    priors, losses = random_boxes(9, 1), np.linspace(0, 1, 27, dtype=np.float32).reshape(3, 9)

    @jax.jit
    def assign(truths):
        overlap = truths.with_values(iou_similarity(truths.values, priors))
        matches, similarity = matching.bipartite_match(overlap, match_type="per_prediction")
        negatives, matches = matching.mine_hard_examples(losses, None, matches, similarity)
        return matching.target_assign(box_coder(priors, None, truths), matches, negatives)

    truths = Ragged.from_lengths(random_boxes(4, 1, seed=1), [3, 0, 1])
    for exact, padded in zip(assign(truths), assign(padded_with_nan(truths, 8)), strict=True):
        assert exact[0].any() and not exact[1].any()
        np.testing.assert_allclose(padded, exact, rtol=1e-5, atol=1e-6, equal_nan=False)


def test_roi_align_of_a_ramp_is_its_value_at_each_bin_center():
    """With enough boxes and samples for several blocks, and counts in place of a LoD."""
    ramp = np.arange(40, dtype=np.float32) + 100 * np.arange(40, dtype=np.float32)[:, None]
    x, boxes = np.stack([ramp, -ramp])[:, None], random_boxes(100, 39)
    rois = padded_with_nan(Ragged(boxes, (), ()), 128)
    roi_align = registry.definitions()["roi_align"].function
    pooled = jax.jit(lambda *inputs: roi_align(*inputs, **BINS))(x, rois, np.array([70, 30]))
    centers = boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[..., None] * [0.25, 0.75]
    expected = centers[:, 0, None, :] + 100 * centers[:, 1, :, None]
    expected[70:] *= -1
    np.testing.assert_allclose(pooled.values[:100, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("counts", "boxes", "message"),
    [
        ([1, 1], random_boxes(3, 4), "2 boxes are counted, but 3 given"),
        ([4, -1], random_boxes(3, 4), "cannot have -1 boxes"),
        ([1, 1], np.float32([[0, 0, 1, 1], [0, 0, np.inf, 1]]), "box 1 is too large"),
    ],
)
def test_roi_align_refuses_bad_boxes_under_jit(counts, boxes, message):
    messages = []

    @jax.jit
    def run(*inputs):
        with checks.collect() as collector:
            registry.definitions()["roi_align"].function(*inputs)
        messages.extend(collector.messages)
        return collector.status

    with pytest.raises(OpError, match=message):
        checks.raise_if_failed(run(np.ones((2, 1, 4, 4), "f4"), boxes, np.array(counts)), messages)


def test_target_assign_refuses_a_match_in_another_image():
    x = Ragged.from_lengths(np.ones((3, 1, 1), np.float32), [1, 2])
    with pytest.raises(OpError, match="match 1 is not among the image's 1 targets"):
        matching.target_assign(x, np.array([[1], [1]]))


def plain_suppression(boxes, labels, threshold, eta):
    def overlap(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    kept, thresholds = [], dict.fromkeys(labels, threshold)
    for index, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        if all(overlap(box, boxes[k]) <= thresholds[label] for k in kept if labels[k] == label):
            kept.append(index)
            thresholds[label] *= eta if thresholds[label] > 0.5 else 1
    return kept


@pytest.mark.parametrize(("eta", "limit"), [(1.0, -1), (1.0, 70), (0.99, 1000), (1.0, 0)])
def test_suppression_in_blocks_equals_one_box_at_a_time(eta, limit):
    boxes, labels = random_boxes(300, 1).astype(float), np.arange(300) % 3
    expected = plain_suppression(boxes, labels, 0.6, eta)[: None if limit < 0 else limit]
    kept = suppression.suppress(boxes, 0.6, 0, eta=eta, labels=labels, limit=limit)
    assert kept.tolist() == expected


def test_polygons_overlap_by_their_true_shape():
    square = [0, 0, 1, 0, 2, 0, 2, 2, 1, 2, 0, 2]
    ell = [0, 0, 2, 0, 2, 1, 1, 1, 1, 2, 0, 2]
    notch = [1, 1, 2, 1, 3, 1, 3, 3, 2, 3, 1, 3]
    shapes = np.array([square, ell, notch], float)
    expected = [[1, 3 / 4, 1 / 7], [3 / 4, 1, 0], [1 / 7, 0, 1]]
    np.testing.assert_allclose(polygons.polygon_iou(shapes, shapes), expected, atol=1e-12)


def test_no_detection_keeps_the_columns_and_the_batch():
    found, index = nms.multiclass_nms2(
        random_boxes(4, 1).reshape(2, 2, 4),
        np.zeros((2, 3, 2), np.float32),
        score_threshold=0.5,
        nms_top_k=-1,
        keep_top_k=-1,
    )
    assert (found.values.shape, index.values.shape, found.lod()) == ((0, 6), (0, 1), [[0, 0, 0]])


def test_collected_proposals_stay_with_their_image_when_another_has_none():
    boxes = random_boxes(3, 9)
    rois, counts = proposals.collect_fpn_proposals(
        [Ragged.from_lengths(boxes, [1, 0, 2])], [np.float32([0.1, 0.5, 0.9])], post_nms_top_n=2
    )
    assert counts.tolist() == [0, 0, 2]
    np.testing.assert_array_equal(rois.values, boxes[[2, 1]])


def anchor_targets(truths, seed, **attributes):
    inputs = [Ragged.from_lengths(x, [len(x)]) for x in (truths, np.zeros(len(truths), np.int32))]
    anchors, info = random_boxes(300, 60), np.float32([[64, 64, 1]])
    outputs = targets.rpn_target_assign(
        anchors, *inputs, info, rng=jax.random.key(seed), **attributes
    )
    return outputs[1].values, outputs[3].values.ravel()


def test_random_anchors_fill_their_quotas_from_the_eligible_ones():
    truths, options = random_boxes(2, 60, seed=1), {"rpn_positive_overlap": 0.4}
    eligible = set(zip(*anchor_targets(truths, 0, rpn_fg_fraction=-1, **options), strict=True))
    draws = [
        anchor_targets(truths, seed, rpn_batch_size_per_im=16, **options) for seed in (0, 0, 1)
    ]
    for index, labels in draws:
        assert labels.tolist() == [1] * 4 + [0] * 12
        assert len(set(zip(index, labels, strict=True)) & eligible) == 16
    assert draws[0][0].tolist() == draws[1][0].tolist() != draws[2][0].tolist()


def test_an_image_without_objects_gives_only_negative_anchors():
    _, labels = anchor_targets(np.zeros((0, 4), np.float32), 0, rpn_batch_size_per_im=16)
    assert labels.tolist() == [0] * 16
