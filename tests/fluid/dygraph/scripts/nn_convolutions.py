"""The four convolution layers and Pool2D give their outputs and gradients under several
settings.
"""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    gradient_sizes,
    layers,
    leaf,
    randn,
    report,
    rng,
    size,
    to_variable,
)

rng.seed(22)
out = {}


with dygraph.guard():
    flat, deep = (2, 4, 7, 6), (2, 2, 4, 5, 4)
    for name, layer, shape in [
        ("conv2d", dygraph.Conv2D(4, 3, 3, act="tanh"), flat),
        (
            "conv2d_strided",
            dygraph.Conv2D(4, 6, [3, 2], [2, 1], [1, 0], dilation=[1, 2], groups=2),
            flat,
        ),
        (
            "conv2d_depthwise",
            dygraph.Conv2D(4, 4, 3, padding=1, groups=4, use_cudnn=False, bias_attr=False),
            flat,
        ),
        ("conv2d_transpose", dygraph.Conv2DTranspose(4, 2, 3, stride=2, padding=1), flat),
        (
            "conv2d_transpose_sized",
            dygraph.Conv2DTranspose(4, 2, 3, output_size=[16, 14], stride=2, groups=2),
            flat,
        ),
        ("conv3d", dygraph.Conv3D(2, 3, 2, stride=[1, 2, 1], padding=1, act="relu"), deep),
        ("conv3d_transpose", dygraph.Conv3DTranspose(2, 3, 2, stride=2), deep),
        (
            "conv3d_transpose_bias",
            dygraph.Conv3DTranspose(2, 3, 2, bias_attr=fluid.ParamAttr()),
            deep,
        ),
        ("pool_max", dygraph.Pool2D(3, "max", 2, 1), flat),
        ("pool_ceil", dygraph.Pool2D(2, "avg", 2, ceil_mode=True), flat),
        ("pool_inclusive", dygraph.Pool2D(3, "avg", 2, 1, exclusive=False), flat),
        ("pool_global", dygraph.Pool2D(pool_type="avg", global_pooling=True), flat),
    ]:
        x = leaf(randn(*shape))
        y = fill(layer)(x)
        layers.reduce_sum(y * to_variable(randn(*y.shape))).backward()
        assert x.gradient().shape == shape
        out[name + "_parameters"] = [[key, p.name, p.shape] for key, p in layer.named_parameters()]
        out[name] = [y.shape, size(y.numpy()), size(x.gradient()), gradient_sizes(layer)]

report(out)
