"""What recordings cannot show of the image ops: layouts, symbolic shapes and bad input."""

from functools import partial

import jax
import numpy as np
import pytest

from fluidjax.ops.batch_norm import batch_norm
from fluidjax.ops.convolution import conv2d, conv2d_transpose
from fluidjax.ops.interpolation import interpolate, interpolate_v2
from fluidjax.ops.normalization import affine_channel, instance_norm, instance_norm_grad_grad
from fluidjax.ops.pooling import pool
from fluidjax.ops.registry import definitions
from fluidjax.values import Ragged

random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(0.5, 1.5, shape).astype(np.float32)


KERNEL, VECTORS = floats(3, 3, 3, 3), floats(4, 3)
FORMAT, LAYOUT = {"data_format": "NHWC"}, {"data_layout": "NHWC"}
maximum, average = (partial(pool, pooling_type=kind, **FORMAT) for kind in ("max", "avg"))
CHANNELS_LAST = {
    "conv": lambda x: conv2d(x, KERNEL, strides=(2, 2), paddings=(1, 1), **FORMAT),
    "same conv": lambda x: conv2d(x, KERNEL, strides=(2, 2), padding_algorithm="SAME", **FORMAT),
    "tiles": partial(maximum, ksize=(2, 2), strides=(2, 2)),
    "overlapping": partial(maximum, ksize=(3, 3), strides=(2, 2), ceil_mode=True),
    "global maximum": partial(maximum, ksize=(1, 1), global_pooling=True),
    "average": partial(average, ksize=(3, 3), strides=(2, 2), paddings=(1, 1), ceil_mode=True),
    "global average": partial(average, ksize=(1, 1), adaptive=True),
    "adaptive": partial(average, ksize=(2, 3), adaptive=True),
    "batch norm": lambda x: batch_norm(x, *VECTORS, **LAYOUT).y,
    "affine": lambda x: affine_channel(x, *VECTORS[:2], **LAYOUT),
    "nearest": partial(
        interpolate, interp_method="nearest", scale=2.0, align_corners=False, **LAYOUT
    ),
    "bilinear": partial(interpolate_v2, scale=(1.5, 2.0), align_corners=False, **LAYOUT),
    "bicubic": partial(interpolate_v2, interp_method="bicubic", out_h=4, out_w=9, **LAYOUT),
}


@pytest.mark.parametrize("name", CHANNELS_LAST)
def test_channels_last_needs_no_transpose(name):
    assert "transpose[" not in str(jax.make_jaxpr(CHANNELS_LAST[name])(floats(2, 7, 8, 3)))


@pytest.mark.parametrize("name", [*CHANNELS_LAST, "transposed"])
def test_batch_and_image_size_may_be_symbolic(name):
    transposed = partial(conv2d_transpose, kernel=KERNEL, strides=(2, 2), **FORMAT)
    function = jax.jit(CHANNELS_LAST.get(name, transposed))
    shape = jax.export.symbolic_shape("n, h, w, 3", constraints=["h >= 4", "w >= 4"])
    exported = jax.export.export(function)(jax.ShapeDtypeStruct(shape, np.float32))
    x = floats(2, 7, 8, 3)
    np.testing.assert_allclose(exported.call(x), function(x), rtol=1e-4, atol=1e-5)


def test_adaptive_max_pooling_takes_the_maximum_of_each_bin():
    x = floats(1, 5, 1, 1)
    y = maximum(x, ksize=(2, 1), adaptive=True)
    np.testing.assert_array_equal(y.ravel(), [x[0, :3].max(), x[0, 2:].max()])


def outputs_and_gradients(normalize, x, cotangent):
    def function(x, scale, bias):
        result = normalize(x, scale, bias, *VECTORS[2:])
        return result.y, result[1:]

    y, pull_back, statistics = jax.vjp(function, x, *VECTORS[:2], has_aux=True)
    return y, *pull_back(cotangent), *statistics


@pytest.mark.covers("sync_batch_norm")
def test_sync_batch_norm_matches_batch_norm_of_the_whole_batch():
    x, cotangent = floats(2, 2, 4, 3, 5)
    synchronized = partial(outputs_and_gradients, partial(batch_norm, axis_name="devices"))
    y, dx, dscale, dbias, *statistics = jax.vmap(synchronized, axis_name="devices")(x, cotangent)
    pooled = [*map(np.concatenate, (y, dx)), dscale.sum(0), dbias.sum(0)]
    expected = outputs_and_gradients(batch_norm, np.concatenate(x), np.concatenate(cotangent))
    for got, want in zip([*pooled, *(each[1] for each in statistics)], expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_batch_norm_does_not_see_the_padding():
    x, cotangent = floats(2, 5, 3)
    padded = Ragged.from_lengths(x, [2, 3]).padded(8)

    def ragged(values, *others):
        result = batch_norm(padded.with_values(values), *others)
        return result._replace(y=result.y.values)

    poisoned = (np.vstack([rows, np.full((3, 3), np.nan, np.float32)]) for rows in (x, cotangent))
    results = outputs_and_gradients(ragged, *poisoned)
    for got, want in zip(results, outputs_and_gradients(batch_norm, x, cotangent), strict=True):
        np.testing.assert_allclose(got[: len(want)], want, rtol=1e-4, atol=1e-5)


@pytest.mark.covers("depthwise_conv2d_grad_grad")
def test_depthwise_conv2d_grad_grad_is_linear_in_each_direction():
    x, ddx, dy = floats(3, 1, 3, 4, 4)
    kernel, ddkernel = floats(2, 3, 1, 3, 3)
    geometry = {"strides": (1, 1), "paddings": (1, 1), "dilations": (1, 1), "groups": 3}
    second = definitions()["depthwise_conv2d_grad_grad"].function
    ddy = conv2d(ddx, kernel, **geometry) + conv2d(x, ddkernel, **geometry)
    np.testing.assert_allclose(second(x, kernel, dy, ddx, ddkernel, **geometry)[2], ddy, rtol=1e-5)


def test_second_gradient_of_instance_norm_matches_finite_differences():
    x, dy, ddx = floats(3, 2, 3, 4).astype(np.float64)
    scale = floats(3).astype(np.float64)

    def gradient(x):
        return jax.vjp(lambda x: instance_norm(x, scale)[0], x)[1](dy)[0]

    with jax.enable_x64():
        slope = (gradient(x + 1e-6 * ddx) - gradient(x - 1e-6 * ddx)) / 2e-6
        np.testing.assert_allclose(instance_norm_grad_grad(x, scale, dy, ddx)[0], slope, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (partial(conv2d, kernel=floats(2, 4, 1, 1)), "has 3 channels"),
        (partial(conv2d, kernel=floats(2, 3, 5, 5)), "does not fit"),
        (partial(conv2d_transpose, kernel=KERNEL, output_size=(9, 9)), "cannot grow from 4 to 9"),
        (partial(pool, pooling_type="max", ksize=(5, 5)), "does not fit"),
        (partial(pool, pooling_type="avg", ksize=(2, 2), paddings=(1, 1, 1)), "2 or 4 entries"),
        (interpolate, "positive sizes"),
    ],
)
def test_bad_geometry_is_an_error(function, message):
    with pytest.raises(ValueError, match=message):
        function(floats(1, 3, 4, 4))


@pytest.mark.parametrize(
    ("kind", "exclusive", "in_fluid"),
    [("max", True, [3, -2]), ("avg", True, [2, -4]), ("avg", False, [1, -2])],
)
def test_a_lone_pooling_window_may_overhang(kind, exclusive, in_fluid):
    row = jax.numpy.float32([[[[1, 3, -2, -6]]]])
    pooled = pool(row, pooling_type=kind, ksize=(2, 2), strides=(2, 2), exclusive=exclusive)
    assert pooled.tolist() == [[[in_fluid]]]
