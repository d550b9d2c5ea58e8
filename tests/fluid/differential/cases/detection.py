from tests.fluid.differential import declare, differs

_NAMES = """
    prior_box density_prior_box multi_box_head bipartite_match target_assign detection_output
    ssd_loss rpn_target_assign retinanet_target_assign sigmoid_focal_loss anchor_generator
    roi_perspective_transform generate_proposal_labels generate_proposals generate_mask_labels
    iou_similarity box_coder polygon_box_transform yolov3_loss yolo_box box_clip multiclass_nms
    locality_aware_nms matrix_nms retinanet_detection_output distribute_fpn_proposals
    box_decoder_and_assign collect_fpn_proposals detection.detection_map
"""
SIGNATURES = [f"layers.{name}" for name in _NAMES.split()]


def _ints(fluid, lod=1):
    return declare(fluid, -1, 1, dtype="int32", lod=lod)


@differs("The number of boxes is known.", (r"(density_prior_box_1.tmp_. FP32)\[-1", r"\1[80"))
def priors(fluid):
    layers, x, image = fluid.layers, declare(fluid, -1, 3, 4, 5), declare(fluid, -1, 3, 32, 40)
    yield layers.prior_box(x, image, 8)
    yield layers.prior_box(
        x, image, [4, 8], [9.0, 12.0], [2, 3], flip=True, clip=True, steps=[8, 6]
    )
    yield layers.density_prior_box(x, image, [2, 1], [4, 8], [1, 2])
    yield layers.density_prior_box(x, image, [2], [4], [1], flatten_to_2d=True, offset=0.25)
    yield layers.anchor_generator(x, [16, 32], 0.5, stride=[8, 8])
    yield layers.anchor_generator(declare(fluid, -1, 3, -1, -1), 16, [1, 2], stride=[8, 8])


def heads(fluid):
    image, maps = declare(fluid, -1, 3, 32, 32), [declare(fluid, -1, 3, n, n) for n in (8, 4, 2, 1)]
    head = fluid.layers.multi_box_head
    yield head(maps, image, 32, 5, [[2.0], [2.0, 3.0], 2.0, [2.0]], 20, 90, kernel_size=3, pad=1)
    yield head(maps[:2], image, 32, 5, [2, 3], None, None, [4, 8], [[], 12.0], [4.0, 8.0])
    yield head(maps[:1], image, 32, 5, [2], min_sizes=[4], max_sizes=[8.0])


def boxes(fluid):
    layers, truth, prior = fluid.layers, declare(fluid, -1, 4, lod=1), declare(fluid, 6, 4)
    overlaps = layers.iou_similarity(truth, prior, False)
    matches, closeness = layers.bipartite_match(overlaps)
    yield [closeness, layers.bipartite_match(overlaps, "per_prediction", 0.4)]
    coded = layers.box_coder(prior, prior, truth)
    yield [
        layers.target_assign(coded, matches),
        layers.target_assign(coded, matches, _ints(fluid), 2),
    ]
    yield layers.box_coder(
        prior, [0.1, 0.1, 0.2, 0.2], declare(fluid, -1, 6, 4), "decode_center_size"
    )
    yield layers.box_clip(truth, declare(fluid, -1, 3))
    yield layers.polygon_box_transform(declare(fluid, -1, 8, 3, 3))
    deltas, scores = declare(fluid, -1, 12, lod=1), declare(fluid, -1, 3, lod=1)
    yield layers.box_decoder_and_assign(truth, declare(fluid, 4), deltas, scores, 4.135)
    corners = declare(fluid, -1, 8, lod=1)
    yield layers.roi_perspective_transform(declare(fluid, -1, 3, 9, 9), corners, 2, 4, 0.5)


def suppression(fluid):
    layers, found, scores = fluid.layers, declare(fluid, -1, 6, 4), declare(fluid, -1, 3, 6)
    yield layers.multiclass_nms(found, scores, 0.1, 5, 4, 0.4, False, 0.9, -1)
    yield layers.locality_aware_nms(found, declare(fluid, -1, 1, 6), 0.1, 5, 4)
    yield layers.matrix_nms(found, scores, 0.1, 0.2, 5, 4, True, return_index=True)
    prior, logits = declare(fluid, 6, 4), declare(fluid, -1, 6, 3)
    yield layers.detection_output(found, logits, prior, prior)
    yield layers.detection_output(found, logits, prior, prior, keep_top_k=3, return_index=True)
    yield layers.retinanet_detection_output(
        [found] * 2, [logits] * 2, [prior] * 2, declare(fluid, -1, 3)
    )
    yield layers.detection.detection_map(
        declare(fluid, -1, 6, lod=1), declare(fluid, -1, 6, lod=1), 3
    )


@differs(
    "Fluid multiplies a -1 by the number of priors, and then takes it for a fixed size.",
    (r"\[-6,", "[-1,"),
    (r"(elementwise_(mul|add) .*)", r"\1 | axis=0"),
)
@differs("The negatives have a LoD.", (r"(var ssd_loss_..tmp_0 \S+)", r"\1 lod=1"))
def ssd(fluid):
    offsets, logits, prior = (
        declare(fluid, -1, 6, 4),
        declare(fluid, -1, 6, 3),
        declare(fluid, 6, 4),
    )
    truth = declare(fluid, -1, 4, lod=1), _ints(fluid)
    yield fluid.layers.ssd_loss(offsets, logits, *truth, prior, prior)
    yield fluid.layers.ssd_loss(offsets, logits, *truth, prior, prior, 2, 0.4, normalize=False)


def yolo(fluid):
    layers, x, anchors = fluid.layers, declare(fluid, -1, 16, 4, 4), [3, 4, 5, 6, 7, 8]
    truth = declare(fluid, -1, 5, 4), declare(fluid, -1, 5, dtype="int32")
    yield layers.yolov3_loss(x, *truth, anchors, [0, 2], 3, 0.7, 8)
    yield layers.yolov3_loss(x, *truth, anchors, [0, 1], 3, 0.7, 8, declare(fluid, -1, 5), False)
    yield layers.yolo_box(x, declare(fluid, -1, 2, dtype="int32"), anchors[:4], 3, 0.1, 8)
    count = declare(fluid, 1, dtype="int32")
    yield layers.sigmoid_focal_loss(declare(fluid, -1, 3), _ints(fluid, 0), count, 1.5)


def anchor_targets(fluid):
    layers, anchors, info = fluid.layers, declare(fluid, 6, 4), declare(fluid, -1, 3)
    offsets, truth = declare(fluid, -1, 6, 4), declare(fluid, -1, 4, lod=1)
    shared = anchors, anchors, truth, _ints(fluid)
    yield layers.rpn_target_assign(offsets, declare(fluid, -1, 6, 1), *shared, info, 8)
    logits = declare(fluid, -1, 6, 3)
    yield layers.retinanet_target_assign(offsets, logits, *shared, _ints(fluid), info, 3)


def proposals(fluid):
    layers, anchors, info = fluid.layers, declare(fluid, 4, 4, 2, 4), declare(fluid, -1, 3)
    predicted = declare(fluid, -1, 2, 4, 4), declare(fluid, -1, 8, 4, 4)
    rois, scores = layers.generate_proposals(*predicted, info, anchors, anchors)
    yield layers.generate_proposals(*predicted, info, anchors, anchors, 9, 5, return_rois_num=True)
    truth = _ints(fluid), _ints(fluid)
    sampled = layers.generate_proposal_labels(
        rois, *truth, declare(fluid, -1, 4, lod=1), info, class_nums=3
    )
    polygons = declare(fluid, -1, 2, lod=3)
    yield [sampled, layers.generate_mask_labels(info, *truth, polygons, *sampled[:2], 3, 4)]
    yield layers.distribute_fpn_proposals(rois, 2, 4, 3, 224)
    yield layers.collect_fpn_proposals([rois] * 3, [scores] * 3, 2, 3, 10)
