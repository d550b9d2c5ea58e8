"""Anchors, box coding, matching, losses, suppression, proposals and their targets."""

import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, Steps, case

VARIANCES = [0.1, 0.1, 0.2, 0.2]


def boxes(draw, *shape, extent=1.0):
    """Boxes in a square of side `extent`, large enough for many to overlap."""
    corner = draw.floats(*shape, 2, low=0, high=0.5 * extent)
    size = draw.floats(*shape, 2, low=0.15 * extent, high=0.5 * extent)
    return np.concatenate([corner, corner + size], axis=-1)


def ragged_boxes(draw, lengths, *shape, extent=1.0):
    return draw.ragged(boxes(draw, sum(lengths), *shape, extent=extent), lengths)


def ragged_ints(draw, lengths, low, high):
    return draw.ragged(draw.ints(sum(lengths), 1, low=low, high=high, dtype="int32"), lengths)


def polygons(draw, count, vertices, extent):
    """Star-shaped, and so seldom convex."""
    angles = (np.arange(vertices) + draw.floats(count, vertices, low=0, high=0.8)) / vertices
    spokes = np.stack([np.cos(2 * np.pi * angles), np.sin(2 * np.pi * angles)], axis=-1)
    radii = draw.floats(count, vertices, 1, low=0.1, high=0.4)
    return ((draw.floats(count, 1, 2, low=0.35, high=0.65) + spokes * radii) * extent).astype("f4")


def unit(draw, *shape):
    return draw.floats(*shape, low=0)


def im_info(draw, images, extent):
    sizes = draw.ints(images, 2, low=int(0.8 * extent), high=extent)
    return np.hstack([sizes, draw.floats(images, 1, low=0.8, high=1.3)]).astype("float32")


def crowds(draw, lengths):
    """Each image's first object is never a crowd."""
    flags = [[i > 0 and draw.int(0, 3) == 0] for length in lengths for i in range(length)]
    return draw.ragged(np.array(flags, "int32"), lengths)


@case
def anchors(draw):
    features, image = np.zeros((1, 1, 2, 3), "f4"), np.zeros((1, 1, draw.int(15, 25), 28), "f4")
    for paddle in (FLUID, PADDLE_2):
        common = {"Input": features, "variances": VARIANCES, "paddle": paddle}
        steps = {"step_w": draw.choice(0.0, 7.0), "step_h": 9.0, "offset": draw.float()}
        yield Op(
            "prior_box",
            Image=image,
            min_sizes=[4.0, 8.0],
            max_sizes=draw.choice([9.0, 15.0], None),
            aspect_ratios=[2.0, 0.5, 1.0, 3.0],
            flip=draw.bool(),
            clip=draw.bool(),
            min_max_aspect_ratios_order=paddle == PADDLE_2,
            **steps,
            **common,
        )
        yield Op(
            "density_prior_box",
            Image=image,
            fixed_sizes=[4.0, 12.0],
            fixed_ratios=[1.0, 2.0],
            densities=[draw.int(2, 4), 1],
            clip=paddle == FLUID,
            flatten_to_2d=draw.bool(),
            **steps,
            **common,
        )
        yield Op(
            "anchor_generator",
            anchor_sizes=[32.0, 50.0],
            aspect_ratios=[0.5, 1.0, draw.float(1, 3)],
            stride=[draw.choice(4.0, 16.0), 8.0],
            offset=draw.float(),
            **common,
        )


@case
def coding(draw):
    priors, lengths = boxes(draw, 4), draw.lengths(2)

    def coder(count, **arguments):
        given = {"PriorBoxVar": draw.floats(count, 4, low=0.1)}
        variance = draw.choice(given, {"variance": VARIANCES}, {})
        return Op("box_coder", box_normalized=draw.bool(), **variance, **arguments)

    yield coder(4, PriorBox=priors, TargetBox=ragged_boxes(draw, lengths))
    decoding = {"code_type": "decode_center_size", "TargetBox": draw.floats(sum(lengths), 4, 4)}
    yield coder(4, PriorBox=priors, paddle=PADDLE_2, **decoding)
    yield coder(sum(lengths), PriorBox=ragged_boxes(draw, lengths), axis=1, **decoding)
    for paddle, shape in [(FLUID, (2, 4)), (PADDLE_2, (4,))]:
        loose = draw.sequences(lengths, *shape, low=-10, high=60)
        yield Op("box_clip", Input=loose, ImInfo=im_info(draw, 2, 40), paddle=paddle)
        x, normalized = ragged_boxes(draw, lengths, extent=4), paddle == FLUID
        yield Op("iou_similarity", X=x, Y=priors * 4, box_normalized=normalized, paddle=paddle)
    yield Op(
        "box_decoder_and_assign",
        PriorBox=ragged_boxes(draw, lengths, extent=30),
        PriorBoxVar=draw.floats(4, low=0.1),
        TargetBox=draw.sequences(lengths, 12),
        BoxScore=draw.sequences(lengths, 3, low=0),
        box_clip=0.3,
    )
    yield Op("polygon_box_transform", Input=draw.floats(2, 4, 2, 3))


@case
def yolo(draw):
    shapes = [10, 13, 16, 30, 33, 23]
    for paddle, aware in [(FLUID, None), (PADDLE_2, False), (PADDLE_2, True)]:
        yield Op(
            "yolo_box",
            X=draw.floats(2, 14 + 2 * bool(aware), 2, 3, low=-2, high=2),
            ImgSize=draw.ints(2, 2, low=20, high=60, dtype="int32"),
            anchors=shapes[:4],
            class_num=2,
            conf_thresh=0.4,
            downsample_ratio=draw.choice(8, 16),
            clip_bbox=draw.bool(),
            scale_x_y=1.2,
            iou_aware=aware,
            iou_aware_factor=0.3 if aware else None,
            paddle=paddle,
        )
    for paddle in (FLUID, PADDLE_2):
        truths = draw.floats(2, 6, 4, low=0.1, high=0.9)
        truths[0, 1], truths[1, 3] = 0, truths[1, 0] + 0.01  # Padding, and two in one cell.
        yield Op(
            "yolov3_loss",
            X=draw.floats(2, 14, 3, 3),
            GTBox=truths,
            GTLabel=draw.ints(2, 6, high=2, dtype="int32"),
            GTScore=unit(draw, 2, 6) if paddle == FLUID else None,
            anchors=shapes,
            anchor_mask=[2, draw.int(0, 2)],
            class_num=2,
            ignore_thresh=0.4,
            downsample_ratio=16,
            use_label_smooth=draw.bool(),
            scale_x_y=draw.choice(1.0, 1.5),
            outputs="Loss ObjectnessMask GTMatchMask",
            grad="X",
            paddle=paddle,
        )


@case
def matching(draw):
    lengths = draw.lengths(3)
    coarse = np.maximum(draw.ints(sum(lengths), 6, low=-2, high=8), 0).astype("float32") / 8
    yield Op("bipartite_match", DistMat=draw.ragged(coarse, lengths), match_type="per_prediction")
    yield Op("bipartite_match", DistMat=unit(draw, 5, 3), paddle=PADDLE_2)
    matches = np.stack([draw.ints(6, low=-1, high=n, dtype="int32") for n in lengths])
    matches[:, :2] = -1
    yield Op("target_assign", X=draw.sequences(lengths, 6, 4), MatchIndices=matches)
    yield Op(
        "target_assign",
        X=draw.ragged(draw.ints(sum(lengths), 1, 1, dtype="int32"), lengths),
        MatchIndices=matches,
        NegIndices=ragged_ints(draw, [2, 0, 1], 0, 6),
        mismatch_value=7,
    )
    for kind in ("max_negative", "hard_example"):
        yield Op(
            "mine_hard_examples",
            ClsLoss=unit(draw, 3, 6),
            LocLoss=unit(draw, 3, 6),
            MatchIndices=matches,
            MatchDist=unit(draw, 3, 6),
            neg_pos_ratio=draw.choice(0.7, 3.0),
            neg_dist_threshold=0.8,
            sample_size=4,
            mining_type=kind,
        )
    yield Op(
        "sigmoid_focal_loss",
        X=draw.floats(6, 3, low=-6, high=6),
        Label=draw.ints(6, 1, low=-1, high=4, dtype="int32"),
        FgNum=draw.ints(1, high=4, dtype="int32"),
        gamma=draw.float(0, 3),
        alpha=draw.float(),
        grad="X",
    )


@case
def ssd_training(draw):
    priors = boxes(draw, 10)

    def build(fluid):
        layers = fluid.layers
        features = fluid.data("features", [None, 10, 3])
        truths = fluid.data("truths", [None, 4], lod_level=1)
        labels = fluid.data("labels", [None, 1], "int32", lod_level=1)
        location, confidence = (layers.fc(features, n, num_flatten_dims=2) for n in (4, 3))
        known = [layers.assign(priors), layers.assign(np.tile(np.float32(VARIANCES), (10, 1)))]
        losses = layers.ssd_loss(location, confidence, truths, labels, *known)
        loss = layers.reduce_sum(losses)
        fluid.optimizer.SGD(0.1).minimize(loss)
        return loss

    def feed(lengths):
        truths, labels = ragged_boxes(draw, lengths), ragged_ints(draw, lengths, 1, 3)
        return {"features": draw.floats(2, 10, 3), "truths": truths, "labels": labels}

    yield Steps(build, [feed(draw.lengths(2)) for _ in range(3)])


def thresholds(draw):
    return {
        "score_threshold": 0.2,
        "nms_top_k": draw.choice(-1, 6),
        "keep_top_k": draw.choice(-1, 5, 50),
        "nms_threshold": draw.choice(0.2, 0.4, 0.6),
        "nms_eta": draw.choice(1.0, 0.7),
    }


@case
def suppression(draw):
    def tied(*shape):
        return draw.ints(*shape, high=8).astype("float32") / 8

    def multiclass(op_type, **arguments):
        options = {"background_label": draw.int(-1, 2), "normalized": draw.bool()}
        return Op(op_type, **{**thresholds(draw), **options, **arguments})

    shared = {"BBoxes": boxes(draw, 2, 10, extent=8), "Scores": tied(2, 3, 10)}
    own = {"BBoxes": ragged_boxes(draw, [6, 4], 3, extent=8), "Scores": tied(10, 3)}
    yield multiclass("multiclass_nms", **shared)
    yield multiclass("multiclass_nms", **shared, score_threshold=2.0)
    shapes = polygons(draw, 8, 8, 20).reshape(1, 8, 16)
    yield multiclass("multiclass_nms", BBoxes=shapes, Scores=unit(draw, 1, 2, 8))
    yield multiclass("multiclass_nms2", outputs="Out Index", **own)
    many = {"BBoxes": boxes(draw, 1, 150), "Scores": unit(draw, 1, 2, 150), "nms_top_k": -1}
    yield multiclass("multiclass_nms2", outputs="Out Index", **many)
    latest = {"outputs": "Out Index NmsRoisNum", "paddle": PADDLE_2}
    yield multiclass("multiclass_nms3", **shared, **latest)
    yield multiclass("multiclass_nms3", **shared, **latest, score_threshold=2.0)
    counted = {"BBoxes": own["BBoxes"].array, "RoisNum": np.array([6, 0, 4], "int32")}
    yield multiclass("multiclass_nms3", Scores=own["Scores"], **counted, **latest)

    for vertices in (2, 4):
        shapes = boxes(draw, 2, 8) if vertices == 2 else polygons(draw, 16, 4, 20).reshape(2, 8, 8)
        scores = unit(draw, 2, 1, 8)
        yield multiclass("locality_aware_nms", BBoxes=shapes, Scores=scores, background_label=-1)
    for paddle in (FLUID, PADDLE_2):
        yield Op(
            "matrix_nms",
            BBoxes=shared["BBoxes"],
            Scores=unit(draw, 2, 3, 10),
            score_threshold=0.2,
            post_threshold=0.25,
            nms_top_k=draw.choice(-1, 6),
            keep_top_k=draw.choice(-1, 8),
            use_gaussian=paddle == PADDLE_2,
            gaussian_sigma=draw.float(1, 3),
            normalized=draw.bool(),
            outputs="Out Index" + " RoisNum" * (paddle == PADDLE_2),
            paddle=paddle,
        )
    some_empty = boxes(draw, 12)
    some_empty[3:5] = 0.4
    yield Op("nms", Boxes=some_empty, iou_threshold=draw.float(0.1, 0.5), paddle=PADDLE_2)
    yield Op(
        "retinanet_detection_output",
        BBoxes=[draw.floats(2, n, 4) / 2 for n in (6, 3)],
        Scores=[tied(2, n, 2) for n in (6, 3)],
        Anchors=[boxes(draw, n, extent=40) for n in (6, 3)],
        ImInfo=im_info(draw, 2, 40),
        **{**thresholds(draw), "keep_top_k": draw.choice(5, 50)},
    )


@case
def proposals(draw):
    def propose(op_type, **arguments):
        defaults = {
            "Scores": unit(draw, 2, 2, 2, 3),
            "BboxDeltas": draw.floats(2, 8, 2, 3),
            "Anchors": boxes(draw, 2, 3, 2, extent=40),
            "Variances": unit(draw, 2, 3, 2, 4),
            "pre_nms_topN": draw.choice(0, 9),
            "post_nms_topN": draw.choice(4, 20),
            "nms_thresh": draw.choice(0.3, 0.6),
            "min_size": draw.choice(0.0, 8.0),
            "eta": draw.choice(1.0, 0.7),
        }
        return Op(op_type, **{**defaults, **arguments})

    info, counted = im_info(draw, 2, 40), "RpnRois RpnRoiProbs RpnRoisNum"
    yield propose("generate_proposals", ImInfo=info, outputs="RpnRois RpnRoiProbs RpnRoisLod")
    blurred = info * np.float32([[1, 1, 1], [1, 1, 100]])  # No box is large enough in the second.
    yield propose("generate_proposals", ImInfo=blurred, min_size=3.0)
    yield propose("generate_proposals", ImInfo=blurred, outputs=counted, paddle=PADDLE_2)
    latest = {"ImShape": info[:, :2].copy(), "outputs": counted, "paddle": PADDLE_2}
    yield propose("generate_proposals_v2", pixel_offset=True, **latest)
    yield propose("generate_proposals_v2", pixel_offset=False, **latest)


@case
def pyramid(draw):
    sides = 2 ** np.linspace(2, 6, 9, dtype="float32")[draw.rng.permutation(9), None]
    rois = np.hstack([np.zeros((9, 2), "float32"), sides, sides])
    levels = {"min_level": 2, "max_level": 4, "refer_level": 3, "refer_scale": 16}
    outputs = "MultiFpnRois*3 RestoreIndex"
    yield Op(
        "distribute_fpn_proposals", FpnRois=draw.ragged(rois, [4, 5]), outputs=outputs, **levels
    )
    yield Op(
        "distribute_fpn_proposals",
        FpnRois=rois,
        RoisNum=np.array([4, 5], "int32"),
        pixel_offset=False,
        outputs=outputs + " MultiLevelRoIsNum*3",
        paddle=PADDLE_2,
        **levels,
    )
    lengths = [[3, 2], [2, 3]]
    rois = [ragged_boxes(draw, level) for level in lengths]
    scores = [draw.ragged(draw.ints(5, 1, high=4).astype("float32"), level) for level in lengths]
    yield Op("collect_fpn_proposals", MultiLevelRois=rois, MultiLevelScores=scores, post_nms_topN=7)
    yield Op(
        "collect_fpn_proposals",
        MultiLevelRois=[level.array for level in rois],
        MultiLevelScores=[level.array for level in scores],
        MultiLevelRoIsNum=[np.array(level, "int32") for level in lengths],
        post_nms_topN=draw.choice(6, 20),
        outputs="FpnRois RoisNum",
        paddle=PADDLE_2,
    )


@case
def targets(draw):
    lengths = draw.lengths(2, 2, 4)
    truths, classes = ragged_boxes(draw, lengths, extent=40), ragged_ints(draw, lengths, 1, 3)
    common = {"GtBoxes": truths, "IsCrowd": crowds(draw, lengths), "ImInfo": im_info(draw, 2, 40)}
    anchors = boxes(draw, 24, extent=44) - 2
    for paddle in (FLUID, PADDLE_2):
        yield Op(
            "rpn_target_assign",
            Anchor=anchors,
            rpn_straddle_thresh=draw.choice(-1.0, 0.0, 2.0),
            rpn_batch_size_per_im=draw.choice(8, 30),
            rpn_positive_overlap=0.45,
            rpn_fg_fraction=0.4,
            use_random=False,
            paddle=paddle,
            **common,
        )
    yield Op("retinanet_target_assign", Anchor=anchors, GtLabels=classes, **common)
    for paddle, cascade in [(FLUID, False), (FLUID, True), (PADDLE_2, True)]:
        earlier = np.minimum(draw.floats(14, low=0, high=1.3), 1) if paddle == PADDLE_2 else None
        rois = boxes(draw, 14, extent=40)
        rois[[0, 8]] = truths.array[[0, lengths[0]]]
        yield Op(
            "generate_proposal_labels",
            RpnRois=draw.ragged(rois, [8, 6]),
            GtClasses=classes,
            MaxOverlap=earlier,
            batch_size_per_im=10 if cascade else 6,
            fg_fraction=0.4,
            fg_thresh=0.35,
            bg_thresh_hi=0.3,
            bg_thresh_lo=draw.choice(0.0, 0.05),
            bbox_reg_weights=VARIANCES,
            class_nums=3,
            use_random=False,
            is_cascade_rcnn=cascade,
            is_cls_agnostic=draw.bool(),
            paddle=paddle,
            **common,
        )

    parts = draw.lengths(sum(lengths), 1, 3)
    points = polygons(draw, sum(parts), 5, 40).reshape(-1, 2)
    labels = np.array([[1], [0], [2], [draw.int(0, 3)], [0], [0]], "int32")
    yield Op(
        "generate_mask_labels",
        ImInfo=common["ImInfo"],
        GtClasses=classes,
        IsCrowd=common["IsCrowd"],
        GtSegms=draw.ragged(points, lengths, parts, [5] * sum(parts)),
        Rois=ragged_boxes(draw, [4, 2], extent=40),
        LabelsInt32=draw.ragged(labels, [4, 2]),
        num_classes=3,
        resolution=draw.choice(7, 14),
    )


@case
def mean_precision(draw):
    for ap_type in ("integral", "11point"):
        truths, labels = boxes(draw, 6), draw.ints(6, 1, low=1, high=4)
        picks = np.concatenate([draw.ints(6, high=3), draw.ints(5, low=3, high=6)])
        found = [labels[picks], unit(draw, 11, 1), truths[picks] + draw.floats(11, 4) / 12]
        found[0][0] = draw.int(1, 4)
        difficult = [draw.ints(6, 1, high=2)] if ap_type == "integral" else []
        hits = np.hstack([unit(draw, 3, 1), [[1], [0], [1]]]).astype("float32")
        state = {
            "HasState": np.array([1], "int32"),
            "PosCount": np.array([[0], [2], [1], [0]], "int32"),
            "TruePos": draw.ragged(hits, [0, 2, 1, 0]),
            "FalsePos": draw.ragged(np.hstack([hits[:, :1], 1 - hits[:, 1:]]), [0, 2, 1, 0]),
        }
        yield Op(
            "detection_map",
            DetectRes=draw.ragged(np.hstack(found).astype("float32"), [6, 5]),
            Label=draw.ragged(np.hstack([labels, *difficult, truths]).astype("float32"), [3, 3]),
            class_num=4,
            evaluate_difficult=False,
            ap_type=ap_type,
            **({} if difficult else state),
        )


@case
def running_mean_precision(draw):
    def build(fluid):
        shapes = {"found": 6, "labels": 1, "truths": 4}
        inputs = [fluid.data(name, [None, width], lod_level=1) for name, width in shapes.items()]
        return fluid.metrics.DetectionMAP(*inputs, class_num=3).get_map_var()

    def feed():
        truths, labels = boxes(draw, 4), draw.ints(4, 1, low=1, high=3).astype("float32")
        found = np.hstack([labels, unit(draw, 4, 1), truths + draw.floats(4, 4) / 12])
        arrays = {"found": found, "labels": labels, "truths": truths}
        return {name: draw.ragged(array, [3, 1]) for name, array in arrays.items()}

    yield Steps(build, [feed() for _ in range(3)])


@case
def crowd(draw):
    """More candidates than are compared at once."""
    corners = unit(draw, 1, 400, 2)
    yield Op(
        "matrix_nms",
        BBoxes=np.concatenate([corners, corners + 0.25], 2),
        Scores=np.linspace(0.9, 0.5, 400, dtype="float32").reshape(1, 1, 400),
        score_threshold=0.2,
        post_threshold=0.2,
        nms_top_k=-1,
        keep_top_k=-1,
        background_label=-1,
        outputs="Out Index RoisNum",
        paddle=PADDLE_2,
    )
