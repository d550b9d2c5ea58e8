"""MSELoss, L1Loss, BCELoss and NLLLoss give their values and gradients under each reduction."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    layers,
    leaf,
    randn,
    report,
    rng,
    size,
    to_variable,
)

rng.seed(1)
out = {}


with dygraph.guard():
    scores, targets, classes = randn(4, 3), rng.rand(4, 3).astype("float32"), np.int64([2, 0, 1, 2])
    weights = to_variable(np.float32([0.5, 1, 2]))

    def logs(x):
        return layers.log(layers.softmax(x))

    for reduction in ("mean", "sum", "none"):
        for name, loss, prepare, labels in [
            ("mse", dygraph.MSELoss(reduction), layers.tanh, targets),
            ("l1", dygraph.L1Loss(reduction), layers.tanh, targets),
            ("bce", dygraph.BCELoss(reduction=reduction), layers.sigmoid, targets),
            ("bce_weighted", dygraph.BCELoss(weights, reduction), layers.sigmoid, targets),
            ("nll", dygraph.NLLLoss(reduction=reduction), logs, classes),
            ("nll_weighted", dygraph.NLLLoss(weights, reduction, ignore_index=1), logs, classes),
        ]:
            x = leaf(scores)
            value = loss(prepare(x), to_variable(labels))
            value.backward()
            out[name + "_" + reduction] = [value.shape, size(value.numpy()), size(x.gradient())]
    assert np.isclose(out["mse_mean"][1], ((np.tanh(scores) - targets) ** 2).mean(), rtol=1e-5)

report(out)
