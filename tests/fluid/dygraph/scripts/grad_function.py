"""dygraph.grad returns first and second derivatives, and leaves gradient() alone."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    layers,
    leaf,
    outcome,
    randn,
    report,
    rng,
    to_variable,
)

rng.seed(30)
out = {}


with dygraph.guard():
    a, b, weights = randn(2, 3), randn(2, 3), randn(2, 3)
    x, y, unused = leaf(a), leaf(b), leaf(a)
    product = x * y
    z = layers.tanh(product) + x

    dx, dy, middle = dygraph.grad([z], [x, y, product], retain_graph=True)
    assert np.allclose(dy.numpy(), a * (1 - np.tanh(a * b) ** 2), atol=1e-5)
    out["first"] = [dx.numpy(), dy.numpy(), middle.numpy()]
    out["left_alone"] = str(x.gradient())
    out["weighted"] = dygraph.grad(z, x, grad_outputs=[to_variable(weights)], retain_graph=True)[
        0
    ].numpy()
    out["two_outputs"] = dygraph.grad(
        [z, x * 3], x, [None, to_variable(weights)], retain_graph=True
    )[0].numpy()
    out["blocked"] = dygraph.grad(z, x, no_grad_vars=[product], retain_graph=True)[0].numpy()
    out["unused_allowed"] = str(
        dygraph.grad(z, [x, unused], allow_unused=True, retain_graph=True)[1]
    )
    out["unused"] = outcome(lambda: dygraph.grad(z, [unused], retain_graph=True))

    x = leaf(a)
    (slope,) = dygraph.grad(layers.square(x) * x, x, create_graph=True)
    (curve,) = dygraph.grad(slope, x)
    assert np.allclose(curve.numpy(), 6 * a, atol=1e-5)
    out["second"] = curve.numpy()
    out["flags"] = [int(dx.stop_gradient), int(slope.stop_gradient)]

report(out)
