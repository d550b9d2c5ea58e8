"""The five normalization layers give their outputs, gradients and state under several settings."""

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
    weight_sizes,
)

rng.seed(65)
out = {}


with dygraph.guard():
    images = (3, 4, 2, 5)
    frozen = dygraph.BatchNorm(4, param_attr=fluid.ParamAttr(), use_global_stats=True)
    for name, layer, shape in [
        (
            "batch",
            dygraph.BatchNorm(4, moving_mean_name="my_mean", moving_variance_name="my_variance"),
            images,
        ),
        ("batch_rows", dygraph.BatchNorm(4, act="tanh", epsilon=0.001), (6, 4)),
        ("batch_channels_last", dygraph.BatchNorm(5, data_layout="NHWC"), images),
        ("batch_is_test", dygraph.BatchNorm(4, is_test=True), images),
        ("batch_global", frozen, images),
        ("layer", dygraph.LayerNorm(5), images),
        ("layer_two_axes", dygraph.LayerNorm([2, 5], shift=False, act="tanh"), images),
        ("instance", dygraph.InstanceNorm(4), images),
        ("group_bare", dygraph.GroupNorm(4, 2), images),
        (
            "group",
            dygraph.GroupNorm(4, 2, param_attr=fluid.ParamAttr(), bias_attr=fluid.ParamAttr()),
            images,
        ),
    ]:
        x = leaf(2 * randn(*shape) + 1)
        y = fill(layer, 1.0)(x)
        layers.reduce_sum(y * to_variable(randn(*y.shape))).backward()
        assert tuple(y.shape) == shape
        out[name + "_parameters"] = [[key, p.name, p.shape] for key, p in layer.named_parameters()]
        out[name] = [
            size(y.numpy()),
            size(x.gradient()),
            gradient_sizes(layer),
            weight_sizes(layer),
        ]

    spectral = dygraph.SpectralNorm([3, 4, 2], dim=1, power_iters=2)
    for parameter in spectral.parameters():
        parameter.set_value(randn(*parameter.shape))
    before = weight_sizes(spectral)
    x = leaf(randn(3, 4, 2))
    y = spectral(x)
    layers.reduce_sum(y * to_variable(randn(3, 4, 2))).backward()
    out["spectral_parameters"] = [[key, p.name, p.shape] for key, p in spectral.named_parameters()]
    out["spectral"] = [size(y.numpy()), size(x.gradient()), before, weight_sizes(spectral)]

report(out)
