"""Images stay channels-last from the first convolution to the last."""

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers


def shuffled(x, _):
    grouped = layers.transpose(layers.reshape(x, [-1, 2, 3, 5, 4]), [0, 2, 1, 3, 4])
    return layers.reshape(grouped, [0, 6, 5, 4])


BETWEEN = {
    "scalar on the left": ([1], lambda x, w: layers.elementwise_mul(w, x), lambda x, w: w * x),
    "scalar on the right": ([1], layers.elementwise_sub, lambda x, w: x - w),
    "channels on the left": (
        [6],
        lambda x, w: layers.elementwise_sub(w, x, 1),
        lambda x, w: w[:, None, None] - x,
    ),
    "three axes": ([6, 1, 4], layers.elementwise_add, lambda x, w: x + w),
    "shuffle": ([1], shuffled, lambda x, _: x[:, [0, 3, 1, 4, 2, 5]]),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_no_op_between_convolutions_turns_the_image_back(fresh, no_kernels, name):
    shape, layer, reference = BETWEEN[name]
    rng, same = np.random.default_rng(0), {"param_attr": "same", "bias_attr": False}
    x, w = rng.random((2, 6, 5, 4), "float32"), rng.random(shape, "float32")
    y = layers.conv2d(fluid.data("x", [None, 6, 5, 4]), 6, 1, **same)
    y = layers.conv2d(layer(y, layers.create_parameter(shape, "float32", "w")), 6, 1, **same)
    params = {"same": np.eye(6, dtype="float32")[..., None, None], "w": w}
    model = fluidjax.Model(fresh, params, ["x"], [y.name])
    np.testing.assert_allclose(model.run({"x": x})[0], reference(x, w), rtol=1e-6)
    assert [op.type for op in model._executable.segments[0].ops].count("relayout") == 2
