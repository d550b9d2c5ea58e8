"""Where ops changed. Each case is recorded by the releases on either side of the change."""

import numpy as np

from tests.recorder import Op, case
from tests.recorder.cases.optimizers import ADAM, POWERS, RENAMED, step

AT_1_7, AT_1_8_3 = "1.6.1 1.7.0", "1.8.2 1.8.3"
AT_1_8_2, AT_2_0, AT_2_1 = "1.8.1 1.8.2", "1.8.5 2.0.2", "2.0.2 2.1.3"
AT_2_2, AT_2_3, AT_2_4 = "2.1.3 2.2.2", "2.2.2 2.3.2", "2.3.2 2.4.2"
AT_2_5, AT_2_6 = "2.4.2 2.5.2", "2.5.2 2.6.2"
AT_3_0, AT_3_1, AT_3_2 = "2.6.2 3.0.0", "3.0.0 3.1.0", "3.1.0 3.2.0"


def floats(*values):
    return np.float32(values)


@case
def ranks(draw):
    vector, matrix = draw.floats(4), draw.floats(3, 3)
    yield Op("p_norm", X=vector, axis=0, paddle=f"{AT_2_1} {AT_2_5}")
    for op, arguments in [
        ("reduce_max", {"X": vector, "dim": [0]}),
        ("mean", {"X": matrix}),
        ("dot", {"X": matrix, "Y": matrix}),
        ("matmul_v2", {"X": vector, "Y": vector}),
        ("size", {"Input": matrix}),
        ("kldiv_loss", {"X": matrix, "Target": abs(matrix), "reduction": "sum"}),
        ("arg_max", {"X": matrix, "axis": 0, "flatten": True}),
        ("arg_min", {"X": matrix, "axis": 0, "flatten": True, "keepdims": True}),
        # These never had the axis of length 1.
        ("arg_max", {"X": vector, "axis": 0}),
        ("gather_nd", {"X": matrix, "Index": np.int64([1, 2])}),
        ("kthvalue", {"X": vector, "k": 2}),
        ("mode", {"X": vector}),
    ]:
        yield Op(op, **arguments, paddle=AT_2_5)
    product = {"equation": "i,i->", "outputs": "Out InnerCache*2? XShape*2?"}
    yield Op("einsum", Operands=[vector, vector], **product, paddle=AT_2_5)
    one = {"axes": [0], "starts": [1], "ends": [2], "decrease_axis": [0], "infer_flags": [1]}
    yield Op("slice", Input=vector, **one, paddle=AT_2_6)
    yield Op("strided_slice", Input=vector, strides=[1], **one, paddle=AT_2_6)
    moments = {"begin_norm_axis": 2, "outputs": "Y Mean Variance"}
    yield Op("layer_norm", X=draw.floats(2, 3, 4), **moments, paddle=AT_2_6)


@case
def early(draw):
    yield Op("where", Condition=draw.bools(3, 2), paddle="1.6.1 1.7.2")
    yield Op("elementwise_mod", X=floats(7, -7, 7), Y=floats(2, 2, -2), paddle=AT_1_7)
    ids = np.arange(7)[:, None]
    yield Op("shard_index", X=ids, index_num=7, nshards=2, shard_id=1, paddle=AT_1_7)
    yield Op("label_smooth", X=draw.floats(2, 3, 4), epsilon=0.2, paddle=AT_1_7)
    yield Op("cos_sim", X=draw.floats(2, 3) * 1e-5, Y=draw.floats(2, 3), paddle=AT_1_8_3)
    labels = {"Label": np.int32([[0, 1, 2], [2, 0, 1]]), "LabelLength": np.int64([2, 3])}
    logits = {"Logits": draw.floats(6, 2, 4), "LogitsLength": np.int64([4, 6])}
    yield Op("warpctc", **logits, **labels, blank=3, grad="Logits", paddle=AT_1_7)
    yield Op(
        "roi_perspective_transform",
        X=draw.floats(1, 1, 4, 4),
        ROIs=draw.ragged(floats([-0.5, -0.5, 3.5, -0.5, 3.5, 3.5, -0.5, 3.5]), [1]),
        **{"transformed_height": 3, "transformed_width": 3, "outputs": "Out Mask"},
        paddle=AT_1_7,
    )
    yield Op(
        "generate_proposal_labels",
        RpnRois=draw.ragged(floats([2, 2, 18, 18], [4, 4, 22, 20], [30, 30, 38, 38]), [3]),
        GtBoxes=draw.ragged(floats([1, 1, 10, 10]), [1]),
        GtClasses=draw.ragged(np.int32([[1]]), [1]),
        IsCrowd=draw.ragged(np.int32([[0]]), [1]),
        ImInfo=floats([40, 40, 2]),
        **{"batch_size_per_im": 8, "fg_fraction": 0.5, "fg_thresh": 0.5, "class_nums": 2},
        **{"bg_thresh_hi": 0.5, "bg_thresh_lo": 0.0, "bbox_reg_weights": [1.0] * 4},
        **{"use_random": False, "is_cascade_rcnn": True},
        paddle=AT_1_7,
    )


@case
def early_gradients(draw):
    """Before 1.7, these gradient ops are given every output, and zeros for their gradients."""
    steps = {"Input": draw.sequences([2, 3], 6), "Weight": draw.floats(2, 6)}
    yield Op("gru", **steps, outputs="Hidden", grad="Input Weight", paddle="1.6.1")
    yield Op(
        "nce",
        **{"Input": draw.floats(2, 3), "Label": np.int64([[1], [4]]), "Weight": draw.floats(6, 3)},
        **{"num_total_classes": 6, "num_neg_samples": 2, "custom_neg_classes": [0, 2]},
        outputs="Cost",
        grad="Input Weight",
        paddle="1.6.1",
    )


@case
def arithmetic(draw):
    x = floats(-3, -0.5, 0, 0.5, 3)
    yield Op("leaky_relu", X=x, alpha=2.0, grad="X", paddle=AT_2_0)
    yield Op("elu", X=x, alpha=-0.5, paddle=AT_2_0)
    yield Op("mish", X=x, threshold=1.0, paddle=AT_2_2)
    signed = {"X": np.int64([7, -7, 7, -7]), "Y": np.int64([2, 2, -2, -2])}
    yield Op("elementwise_mod", **signed, paddle=AT_2_0)
    yield Op("elementwise_floordiv", **signed, paddle=AT_2_5)
    yield Op("reduce_sum", X=np.int32([[1, 2], [3, 4]]), dim=[0], paddle=AT_2_3)
    yield Op("gather", X=draw.floats(3, 2), Index=np.int64([0, 2, 0]), grad="X", paddle=AT_2_5)
    back = {"axes": [0], "starts": [3], "ends": [-9], "strides": [-1], "infer_flags": [1]}
    yield Op("strided_slice", Input=x, **back, paddle="2.1.3 2.3.2 2.6.2")  # 2.2 reads past the end
    yield Op("dequantize_log", X=np.int8([3, -100]), Dict=draw.floats(128), paddle=AT_1_8_2)


@case
def images(draw):
    window = {"pooling_type": "avg", "ksize": [2, 2], "strides": [2, 2], "exclusive": False}
    yield Op("pool2d", X=draw.floats(1, 1, 5, 5), ceil_mode=True, **window, paddle=AT_2_0)
    head = {"X": draw.floats(1, 6, 2, 3), "ImgSize": np.int32([[64, 96]])}
    yield Op("yolo_box", **head, anchors=[10, 13], class_num=1, paddle=AT_2_0)
    boxes = {"BBoxes": floats([[0, 0, 5, 5], [1, 1, 6, 6]]), "Scores": floats([[0.9, 0.8]])}
    limits = {"score_threshold": 0.1, "nms_top_k": 5, "keep_top_k": 5, "background_label": -1}
    yield Op("matrix_nms", **boxes, **limits, outputs="Out Index", paddle=AT_2_4)
    yield Op("multiclass_nms3", **boxes, **limits, outputs="Out Index NmsRoisNum", paddle=AT_2_4)
    proposals = {
        "Scores": floats([[[0.9, 0.5]]]),
        "BboxDeltas": draw.floats(1, 4, 1, 2),
        "Anchors": floats([[[0, 0, 9, 9]], [[20, 20, 22, 22]]]),
        "Variances": np.ones((1, 2, 1, 4), "float32"),
        **{"pre_nms_topN": 5, "post_nms_topN": 5, "nms_thresh": 0.5, "eta": 1.0},
        "outputs": "RpnRois RpnRoiProbs",
    }
    yield Op(
        "generate_proposals", **proposals, ImInfo=floats([40, 40, 1]), min_size=50.0, paddle=AT_2_0
    )
    yield Op(
        "generate_proposals_v2", **proposals, ImShape=floats([40, 40]), min_size=1.0, paddle=AT_2_4
    )


@case
def updates(draw):
    yield step(draw, "adam", f"{ADAM} {POWERS}", epsilon=0.1, paddle=AT_2_0)
    still = {"Grad": np.zeros((5, 2), "float32"), "LinearAccumulator": np.full((5, 2), 5e-11, "f")}
    yield step(draw, "ftrl", " ".join(RENAMED), **still, atol=0, paddle=AT_2_0)
    yield step(draw, "lamb", f"{ADAM} {POWERS}", weight_decay=0.0, paddle=AT_2_6)
    # One element, since until 2.3 the kernel advances the powers once for each.
    single = {name: draw.floats(1, low=0.3) for name in ["Grad", *ADAM.split()]}
    yield step(
        draw, "lamb", f"{ADAM} {POWERS}", Param=floats(0), **single, weight_decay=0.1, paddle=AT_2_1
    )


@case
def in_a_pdmodel_of_paddle_3(draw):
    x, matrix, back = floats(-2.5, -0.5, 0, 0.5, 1.5), draw.floats(3, 3), np.int64([-1, 0])
    weighted = {"Label": floats(1, 0.3, 0, 1, 0), "pos_weight": floats(3, 2, 1, 2, 3)}
    yield Op("sigmoid_cross_entropy_with_logits", X=x, **weighted, paddle=AT_3_0)
    to_the_last = {"axes": [0], "starts": [4], "ends": [-1], "strides": [-2], "infer_flags": [1]}
    yield Op("strided_slice", Input=x, **to_the_last, paddle=AT_3_0)
    yield Op("round", X=x, paddle=AT_3_1)
    yield Op("equal", X=floats(1e-9, 1), Y=floats(0, 1), paddle=AT_3_1)
    yield Op("elementwise_max", X=floats(np.nan, 1), Y=floats(1, np.nan), paddle=AT_3_1)
    yield Op("matrix_rank", X=matrix, paddle=AT_3_1)
    yield Op("hard_shrink", X=x, paddle=AT_3_2)
    levels = {"Scale": floats(2), "ZeroPoint": floats(0), "quant_axis": -1, "outputs": "Y"}
    for op, arguments in [
        ("gather", {"X": matrix, "Index": back}),
        ("gather_nd", {"X": matrix, "Index": back[None]}),
        ("index_select", {"X": matrix, "Index": back, "dim": 1}),
        ("round", {"X": matrix, "decimals": 1}),
        ("thresholded_relu", {"X": x, "value": 2.0}),
        ("cumprod", {"X": matrix, "dim": 1, "exclusive": True, "reverse": True}),
        ("argsort", {"X": matrix, "stable": True}),
        ("quantize_linear", {"X": matrix, **levels}),
    ]:
        yield Op(op, **arguments, paddle="3.0.0")
