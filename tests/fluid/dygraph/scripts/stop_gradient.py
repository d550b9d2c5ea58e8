"""stop_gradient, detach() and trainable decide which inputs, intermediates and weights get a
gradient.
"""

import numpy as np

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
    to_variable,
)

rng.seed(62)
out = {}


def gradient(variable):
    return "None" if variable.gradient() is None else variable.gradient()


with dygraph.guard():
    values = np.float32([1, 2, 3])
    constant, x = to_variable(values), leaf(values)
    results = [constant, x, constant * 2, constant * x, x.detach(), layers.ones([1], "float32")]
    out["flags"] = [int(result.stop_gradient) for result in results]

    middle = x * 2
    top = middle * middle * constant
    top.backward()
    assert np.allclose(x.gradient(), 8 * values**2)
    out["constant"], out["input"] = gradient(constant), gradient(x)
    out["intermediate"], out["root"] = gradient(middle), gradient(top)

    for when in ("before_use", "after_use"):
        x = leaf(values)
        middle = x * 2
        middle.stop_gradient = when == "before_use"
        loss = layers.reduce_sum(middle * x)
        middle.stop_gradient = True
        loss.backward()
        out["stopped_" + when] = gradient(x)

    # A result of constants can be made to ask for a gradient.
    middle = constant * 2
    middle.stop_gradient = False
    layers.reduce_sum(layers.square(middle)).backward()
    out["started_midway"] = gradient(middle)

    for how in ("stop_gradient", "trainable", "attribute", "left_out"):
        attribute = fluid.ParamAttr(trainable=how != "attribute")
        net = fill(
            dygraph.Sequential(dygraph.Linear(3, 2, param_attr=attribute), dygraph.Linear(2, 1))
        )
        weight = net[0].weight
        weight.set_value(randn(3, 2))
        if how == "stop_gradient":
            weight.stop_gradient = True
        if how == "trainable":
            weight.trainable = False
        sgd = fluid.optimizer.SGD(
            0.1, parameter_list=net.parameters()[1:] if how == "left_out" else net.parameters()
        )
        before = weight.numpy()
        loss = layers.mean(layers.square(net(to_variable(randn(4, 3)))))
        loss.backward()
        out["frozen_by_" + how] = gradient_sizes(net)
        sgd.minimize(loss)
        assert np.array_equal(weight.numpy(), before)

report(out)
