"""Releases before 1.6, which cannot be installed. The formulas are those of their sources."""

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.errors import UnsupportedError
from fluidjax.formats.attributes import AttrType
from tests.programs import program

CONVOLUTION = "conv2d", "Input=image Filter=filter", "Output=features"
AS_OF_1_1 = {"fuse_residual_connection": False}


def saved(*ops, version=0, **declared):
    """The program as it is read back, with what every op of those releases has."""
    source = program(*ops, **declared)
    for op in source.global_block().ops:
        op.set_attr("op_role", 0)
    desc = source.to_proto()
    desc.version.version = version
    return fluid.Program.parse_from_string(desc.SerializeToString())


def run(*ops, version=0, **feed):
    loaded = saved(*ops, version=version, **feed)
    return fluid.Executor().run(loaded, feed, ["y"], scope=fluid.Scope())[0]


@pytest.mark.parametrize(
    ("attributes", "release"),
    [
        ({}, 1_000_000),
        (AS_OF_1_1, 1_004_000),
        (AS_OF_1_1 | {"fuse_brelu": False}, 1_005_000),
        (AS_OF_1_1 | {"fuse_brelu": False, "padding_algorithm": "EXPLICIT"}, 1_008_005),
        ({"op_device": ""}, 1_008_005),
    ],
)
def test_the_attributes_that_an_op_lacks_date_the_program(attributes, release):
    assert saved((*CONVOLUTION, attributes)).paddle_version == release


def test_hash_read_half_of_a_row_of_int64():
    ids, op = np.int64([[5, 1 << 33], [9, 2]]), ("hash", "X=x", "Out=y", {"mod_by": 1000})
    assert saved(op).to_proto().blocks[0].ops[0].attrs[0].type == AttrType.INT
    first_half = ids.view(np.int32)[:, :2].copy()
    np.testing.assert_array_equal(run(op, x=ids), run(op, x=first_half, version=1_008_005))


def test_box_coder_took_the_middle_of_a_priors_corners():
    attributes = {"code_type": "decode_center_size", "box_normalized": False}
    op = "box_coder", "PriorBox=prior TargetBox=x", "OutputBox=y", attributes
    boxes = run(op, prior=np.float32([[2, 4, 9, 7]]), x=np.zeros((1, 1, 4), "f"))
    np.testing.assert_allclose(boxes, [[[5.5 - 4, 5.5 - 2, 5.5 + 4 - 1, 5.5 + 2 - 1]]])


def test_polygon_box_transform_had_no_stride():
    op = "polygon_box_transform", "Input=x", "Output=y"
    corners = run(op, CONVOLUTION, x=np.ones((1, 2, 1, 3), "f"))
    np.testing.assert_array_equal(corners, [[[[-1, 0, 1]], [[-1, -1, -1]]]])


def yolo_loss(logits, version=0, **attributes):
    """Of one cell, with a truth of its anchor's size and of the first of four classes."""
    attributes |= {"anchors": [8, 8], "anchor_mask": [0], "class_num": 4}
    op = "yolov3_loss", "X=x GTBox=box GTLabel=label", "Loss=y", attributes
    truth = {"box": np.float32([[[0.5, 0.5, 0.25, 0.25]]]), "label": np.int32([[0]])}
    x = np.float32(logits).reshape(1, 9, 1, 1)
    return run(op, (*CONVOLUTION, AS_OF_1_1), x=x, **truth, version=version)


def test_yolov3_loss_smoothed_by_one_over_the_classes_in_1_4():
    logits = [0, 0, 0, 0, 0, 3, 0, 0, 0]
    early, late = (yolo_loss(logits, version, use_label_smooth=True) for version in (0, 1_008_005))
    # The cross entropy of a logit falls by that logit for each unit of its label.
    np.testing.assert_allclose(early - late, 3 * (1 / 4 - 1 / 40), rtol=1e-5)


def test_yolov3_loss_squared_the_error_of_a_size_in_1_3():
    logits = [0, 0, 3, 0, 0, 3, 0, 0, 0]
    early, late = yolo_loss(logits), yolo_loss(logits, 1_008_005, use_label_smooth=False)
    np.testing.assert_allclose(early - late, (3**2 / 2 - 3) * (2 - 0.25**2), rtol=1e-5)


def test_box_coder_took_one_row_of_variances_for_all_priors_in_1_3():
    attributes = {"code_type": "decode_center_size", "axis": 1}
    op = "box_coder", "PriorBox=prior PriorBoxVar=variance TargetBox=x", "OutputBox=y", attributes
    prior, variance = np.float32([[0, 0, 2, 2]] * 3), np.float32([0.5, 0.25, 0, 0])
    boxes = run(op, prior=prior, variance=variance, x=np.ones((3, 1, 4), "f"))
    np.testing.assert_allclose(boxes, [[[1, 0.5, 3, 2.5]]] * 3)


@pytest.mark.parametrize(
    ("forward", "gradient", "expected"),
    [
        (("reduce_sum", "X=w", "Out=z", {"reduce_all": True}), "X@GRAD=y", [[2], [2]]),
        (("lookup_table", "W=w Ids=ids", "Out=z"), "W@GRAD=y", [[0], [2]]),
    ],
)
def test_a_gradient_op_was_given_the_forward_result(forward, gradient, expected):
    type, inputs, _, *attributes = forward
    backward = f"{type}_grad", f"{inputs} Out=z Out@GRAD=dz", gradient, *attributes
    feed = {"w": np.ones((2, 1), "f"), "ids": np.int64([[1]]), "dz": np.float32([[2]])}
    np.testing.assert_array_equal(run(forward, backward, **feed), expected)


def test_slots_that_were_renamed_are_read():
    branch = "conditional_block", "X=taken Params=x", "Out=y"
    tree = "hierarchical_sigmoid", "X=x PTable=paths", "Out=z"
    first, second = saved(branch, tree).global_block().ops
    assert dict(first.inputs) == {"Cond": ("taken",), "Input": ("x",)}
    assert second.inputs["PathTable"] == ("paths",)


def test_the_same_padding_that_1_6_1_got_wrong_is_refused():
    op = *CONVOLUTION, {"padding_algorithm": "SAME", "strides": [2, 1]}
    with pytest.raises(UnsupportedError, match=r"conv2d that writes \['features'\] has SAME"):
        saved(op, version=1_006_001)
    assert saved(op, version=1_006_002).global_block().ops
