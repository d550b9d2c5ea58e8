"""Subscripts and their gradients, and what a backward pass does with ops that it has freed."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    layers,
    leaf,
    outcome,
    randn,
    report,
    rng,
    size,
)

rng.seed(8)
out = {}

with dygraph.guard():
    values = randn(3, 4, 5)
    for index in (
        np.s_[-1, 1:, :-1, ::-1, ::2],
        np.s_[(0, 1, 2), (slice(None), -2), (1, slice(1, 9))],
    ):
        for item in index:
            x = leaf(values)
            y = x[item]
            (y * y).backward()
            out[str(item)] = [y.shape, size(y.numpy()), size(x.gradient())]
    out["rows"] = [row.shape for row in x]
    out["past_the_end"] = outcome(lambda: x[3])

    x, w = leaf(values[0, 0]), leaf(np.float32([3]))
    loss = layers.mean(x * x)
    loss.backward()
    (loss * w).backward()
    out["an_old_loss_is_a_constant"] = [x.gradient(), w.gradient()]
    x.clear_gradient()
    loss.backward()
    out["twice"] = x.gradient()

    x = leaf(values[0, 0])
    stopped = x * 2
    stopped.stop_gradient = True
    stopped.backward()
    out["stopped_root"] = x.gradient()
    ordered, _ = layers.argsort(x)
    (ordered * ordered).backward()
    out["argsort"] = x.gradient()

    carried = x * x
    layers.mean(carried).backward()
    out["carried_over"] = outcome(layers.mean(carried * w).backward)

report(out)
