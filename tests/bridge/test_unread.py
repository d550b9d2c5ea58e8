"""No attribute that could change a result goes unread."""

import numpy as np
import pytest
from jax import Array

import fluidjax
from fluidjax import fluid
from fluidjax.bridge.unread import unread_reason
from fluidjax.ir.schemas import schemas
from fluidjax.ops.registry import definitions
from fluidjax.runtime.executor import Executor
from tests.programs import program

X = np.float32([[-1, 1]])
ONE = fluid.initializer.Constant(1)


def support(type, **attrs):
    definition = definitions()[type]
    slots = (
        " ".join(f"{slot.name}={slot.name}" for slot in side if not slot.optional)
        for side in (definition.inputs, definition.outputs)
    )
    return fluidjax.is_supported(program((type, *slots, attrs)).global_block().ops[0])


@pytest.mark.parametrize(
    ("type", "name", "default", "other"),
    [
        ("conv2d", "fuse_activation", "", "relu"),
        ("conv2d_transpose", "fuse_relu", False, True),
        ("conv2d", "Scale_weights", [1.0], [127.0, 64.0]),
        ("elementwise_add", "Scale_x", 1.0, 2.0),
        ("elementwise_add", "fuse_activation", "", "relu"),
        ("elementwise_mul", "x_data_format", "", "nchw16c"),
        ("mul", "scale_y", [1.0], [0.5]),
        ("fc", "fused_output_scale", 1.0, 0.5),
        ("softplus", "fuse_activation_type", "", "tanh"),
        ("concat", "mkldnn_data_type", "float32", "int8"),
        ("matmul", "fused_transpose_X", [], [0, 2, 1]),
        ("matmul_v2", "fused_reshape_Out", [], [0, 0, 12]),
        ("fusion_gru", "Shift_data", 0.0, 128.0),
        ("lookup_table", "epmap", [], ["server"]),
        ("coalesce_tensor", "use_align", True, False),
        ("fake_channel_wise_quantize_abs_max", "is_test", False, True),
        ("auc", "curve", "ROC", "PR"),
    ],
)
def test_an_unread_attribute_must_hold_its_default(type, name, default, other):
    assert support(type, use_mkldnn=True, **{name: default})
    assert f"{name} is {other!r}" in support(type, use_mkldnn=True, **{name: other}).reason


def test_every_default_of_fluid_is_accepted():
    types = schemas().keys() & definitions().keys()
    assert {unread_reason(definitions()[type], schemas()[type].defaults) for type in types} == {
        None
    }


def test_notes_are_accepted_and_an_unknown_attribute_is_not():
    notes = {"X0_threshold": 3.0, "out_threshold": 2.0, "@ENABLE_CACHE_RUNTIME_CONTEXT@": True}
    assert support("relu", use_cudnn=True, **notes)
    assert "score_threshold is 0.5" in support("relu", score_threshold=0.5).reason


def test_a_users_op_must_take_or_ignore_each_attribute():
    @fluidjax.op("test_unread", ignores="note", assumes={"mode": "plain"})
    def double(x: Array) -> Array:
        return 2 * x

    assert support("test_unread", note=1, mode="plain", op_role=0)
    assert "only 'plain'" in support("test_unread", mode="fancy").reason
    assert "scale_x is 1.0, which its function" in support("test_unread", scale_x=1.0).reason


@pytest.mark.parametrize(("use_mkldnn", "expected"), [(True, [0, 1]), (False, [-1, 1])])
def test_batch_norm_has_its_relu_under_onednn_alone(fresh, tmp_path, use_mkldnn, expected):
    image = fluid.layers.conv2d(fluid.data("x", [1, 1, 1, 2]), 1, 1, param_attr=ONE)
    y = fluid.layers.batch_norm(image, is_test=True)
    y.block.ops[-1].set_attr("use_mkldnn", use_mkldnn)
    y.block.ops[-1].set_attr("fuse_with_relu", True)
    fluid.Executor().run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], fluid.Executor())
    (got,) = fluidjax.load(tmp_path).run({"x": X[None, None]})
    np.testing.assert_allclose(got.ravel(), expected, atol=1e-4)


def test_fc_applies_the_activation_that_onednn_fused():
    attrs = {"use_mkldnn": True, "fuse_activation": "tanh"}
    source = program(("fc", "Input=x W=w", "Out=y", attrs))
    source = type(source).parse_from_string(source.serialize_to_string())
    (y,) = Executor().run(source, {"x": X, "w": np.eye(2, dtype="f")}, ["y"])
    np.testing.assert_allclose(y, np.tanh(X), rtol=1e-6)
