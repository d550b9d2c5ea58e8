"""The ops that passes write for a CPU without kernels, against a direct convolution in NumPy."""

import numpy as np
import pytest

import fluidjax
from tests.programs import program


def direct(x, kernel, stride, pad, dilation, groups):
    x = np.pad(x.astype("float64"), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    extent = (kernel.shape[-1] - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, (extent, extent), (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 1), np.split(kernel, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", w, k) for w, k in pairs], 1)


@pytest.mark.parametrize(
    ("size", "channels", "window", "stride", "pad", "dilation", "groups"),
    [
        (23, 64, 3, 1, 1, 1, 1),
        (9, 6, 1, 2, 1, 1, 1),
        (9, 6, 3, 2, 2, 2, 6),
        (9, 6, 3, 1, 1, 1, 2),
        (12, 3, 7, 2, 3, 1, 1),
    ],
)
@pytest.mark.covers("batch_norm_terms relayout scale_and_shift conv2d_channels_last")
@pytest.mark.usefixtures("no_kernels", "tier")
def test_convolution_and_batch_norm(size, channels, window, stride, pad, dilation, groups):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, channels, size, size + 1), "float32")
    kernel = rng.standard_normal((channels, channels // groups, window, window), "float32")
    kernel /= np.sqrt(kernel[0].size, dtype="float32")
    scale, bias, mean, variance = rng.uniform(0.5, 1.5, (4, channels)).astype("float32")
    convolved = direct(x, kernel, stride, pad, dilation, groups)
    expected = (convolved.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + 1e-5) * scale + bias

    params = {"k": kernel, "s": scale, "b": bias, "m": mean, "v": variance}
    geometry = {"strides": [stride] * 2, "paddings": [pad] * 2, "dilations": [dilation] * 2}
    source = program(
        ("conv2d", "Input=x Filter=k", "Output=c", geometry | {"groups": groups}),
        ("batch_norm", "X=c Scale=s Bias=b Mean=m Variance=v", "Y=y", {"is_test": True}),
        persistable=params,
        **params | {"x": x, "c": convolved.astype("float32")},
    )
    model = fluidjax.Model(source, params, ["x"], ["y"], "cpu")
    (y,) = model.run({"x": x})
    np.testing.assert_allclose(y.transpose(0, 2, 3, 1), expected, atol=3e-5)


@pytest.mark.parametrize(("side", "copied"), [(3, []), (1, ["small"])])
@pytest.mark.usefixtures("no_kernels")
def test_a_large_1x1_filter_spares_the_others_a_copy_unless_it_meets_a_vector(side, copied):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 4, side, side), "float32")
    small = rng.standard_normal((512, 4, 1, 1), "float32") / 2
    large = rng.standard_normal((1024, 512, 1, 1), "float32") / 32
    hidden, params = direct(x, small, 1, 0, 1, 1), {"small": small, "large": large}
    source = program(
        ("conv2d", "Input=x Filter=small", "Output=h"),
        ("conv2d", "Input=h Filter=large", "Output=y"),
        persistable=params,
        **params | {"x": x, "h": hidden.astype("float32")},
    )
    model = fluidjax.Model(source, params, ["x"], ["y"], "cpu")
    np.testing.assert_allclose(model.run({"x": x})[0], direct(hidden, large, 1, 0, 1, 1), atol=3e-5)
    read = {node.name for node in model._executable.segments[0].inputs}
    assert [name for name in params if name not in read] == copied
