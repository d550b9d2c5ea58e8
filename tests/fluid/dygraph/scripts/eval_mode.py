"""eval() and train() on any one layer switch gradients and layers.dropout for the whole process."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    report,
    rng,
    to_variable,
    update,
)

rng.seed(7)
out = {}


with dygraph.guard():
    used, other, dropout = fill(dygraph.Linear(3, 2)), dygraph.Linear(1, 1), dygraph.Dropout(0.5)
    x, ones = to_variable(randn(4, 3)), to_variable(np.ones([20, 20], "float32"))

    def observe():
        y = used(x)
        return [
            "training" if used.training else "evaluating",
            "not recorded" if y.stop_gradient else "recorded",
            np.unique(layers.dropout(ones, 0.5).numpy()),
            np.unique(dropout(ones).numpy()),
        ]

    out["at_first"] = observe()
    other.eval()
    out["after_another_eval"] = observe()
    sgd = fluid.optimizer.SGD(0.1, parameter_list=used.parameters())
    out["losses_while_off"] = [
        update(layers.mean(layers.square(used(x))), sgd, used) for _ in range(3)
    ]
    assert len(set(out["losses_while_off"])) == 1
    used.eval()
    dropout.eval()
    out["after_own_eval"] = observe()
    other.train()
    out["after_another_train"] = observe()
    out["losses_while_on"] = [
        update(layers.mean(layers.square(used(x))), sgd, used) for _ in range(3)
    ]
    other.eval()

with dygraph.guard():
    out["in_a_new_guard"] = int(dygraph.Linear(1, 1)(to_variable(randn(1, 1))).stop_gradient)

report(out)
