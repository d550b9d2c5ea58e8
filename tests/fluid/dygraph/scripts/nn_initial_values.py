"""New layers start from constants or from distributions that their shapes decide."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fluid,
    randn,
    report,
    rng,
)

rng.seed(23)
out = {}


def describe(parameter):
    """A constant as it is; otherwise the kind of distribution, and its deviation, coarsely."""
    values = parameter.numpy()
    if values.min() == values.max():
        return values.max()
    kind = "uniform" if np.abs(values).max() < 2 * values.std() else "normal"
    return [
        kind,
        min([0.025, 0.05, 0.1, 0.2, 0.4, 1.0], key=lambda d: abs(np.log(values.std() / d))),
    ]


with dygraph.guard():
    chosen = fluid.ParamAttr(initializer=fluid.initializer.Normal(0.0, 0.4))
    for name, layer in {
        "linear": dygraph.Linear(150, 50),
        "linear_chosen": dygraph.Linear(100, 50, chosen, fluid.initializer.Constant(0.5)),
        "embedding": dygraph.Embedding([700, 100]),
        "conv2d": dygraph.Conv2D(2, 100, 5),
        "conv2d_transpose": dygraph.Conv2DTranspose(20, 30, 4),
        "batch_norm": dygraph.BatchNorm(3),
        "layer_norm": dygraph.LayerNorm(3),
        "group_norm": dygraph.GroupNorm(
            4, 2, param_attr=fluid.ParamAttr(), bias_attr=fluid.ParamAttr()
        ),
        "instance_norm": dygraph.InstanceNorm(3),
        "prelu": dygraph.PRelu("all"),
        "gru_unit": dygraph.GRUUnit(150),
    }.items():
        out[name] = [[key, describe(parameter)] for key, parameter in layer.named_parameters()]
    assert not np.array_equal(
        dygraph.Linear(4, 4).weight.numpy(), dygraph.Linear(4, 4).weight.numpy()
    )

    values = randn(2, 3)
    exact = dygraph.Layer().create_parameter(
        [2, 3], default_initializer=fluid.initializer.NumpyArrayInitializer(values)
    )
    assert np.array_equal(exact.numpy(), values)

report(out)
