"""A sparse Embedding's gradient is a pair of values and rows, which each optimizer applies in
its own way.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    report,
    rng,
    size,
    to_variable,
    update,
)

rng.seed(81)
out = {}


OPTIMIZERS = {
    "sgd": lambda weights: fluid.optimizer.SGD(0.1, parameter_list=weights),
    "momentum": lambda weights: fluid.optimizer.Momentum(0.1, 0.9, parameter_list=weights),
    "adagrad": lambda weights: fluid.optimizer.Adagrad(0.1, parameter_list=weights),
    "adam": lambda weights: fluid.optimizer.Adam(0.1, parameter_list=weights),
    "lazy_adam": lambda weights: fluid.optimizer.Adam(0.1, parameter_list=weights, lazy_mode=True),
}
start, target = randn(8, 3), randn(4, 3)
batches = np.int64([[3, 1, 3, 5], [2, 2, 5, 0], [6, 1, 0, 6]])

with dygraph.guard():
    for name, make in OPTIMIZERS.items():
        table = dygraph.Embedding([8, 3], is_sparse=True, padding_idx=0)
        table.weight.set_value(start)
        optimizer = make(table.parameters())
        losses = []
        for batch in batches:
            loss = layers.reduce_sum(layers.square(table(to_variable(batch)) - to_variable(target)))
            losses.append(update(loss, optimizer, table))
        assert np.array_equal(table.weight.numpy()[[4, 7]], start[[4, 7]])
        out[name + "_losses"], out[name + "_rows"] = (
            losses,
            [size(row) for row in table.weight.numpy()],
        )

    table = fill(dygraph.Embedding([8, 3], is_sparse=True))
    layers.reduce_sum(table(to_variable(batches[0])) * to_variable(target)).backward()
    out["gradient_values"], out["gradient_rows"] = table.weight.gradient()
    table.clear_gradients()
    out["cleared"] = str(table.weight.gradient())

    # A second, dense use of the table makes its gradient dense.
    (
        layers.reduce_sum(table(to_variable(batches[0]))) + layers.reduce_sum(table.weight * 2)
    ).backward()
    out["mixed_gradient"] = table.weight.gradient()

report(out)
