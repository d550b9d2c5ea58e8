"""A second backward() replaces the gradients, so batches accumulate only when their losses are
added.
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

rng.seed(88)
out = {}


with dygraph.guard():
    net = fill(dygraph.Linear(3, 2))
    batches = [to_variable(randn(4, 3)) for _ in range(3)]

    def cost(batch):
        return layers.reduce_mean(layers.square(net(batch)))

    alone = []
    for batch in batches:
        cost(batch).backward()
        alone.append(net.weight.gradient())
        net.clear_gradients()
    out["alone"] = [size(gradient) for gradient in alone]

    for batch in batches:
        cost(batch).backward()
    assert np.allclose(net.weight.gradient(), alone[-1], atol=1e-6)
    out["without_clearing"] = size(net.weight.gradient())

    for sort in (False, True):
        strategy = dygraph.BackwardStrategy()
        strategy.sort_sum_gradient = sort
        layers.sums([cost(batch) for batch in batches]).backward(strategy)
        assert np.allclose(net.weight.gradient(), sum(alone), atol=1e-5)
        out["added_sorted" if sort else "added"] = size(net.weight.gradient())

    loss = cost(batches[0])
    loss.backward(retain_graph=True)
    loss.backward()
    out["retained_twice"] = size(net.weight.gradient())

    sgd = fluid.optimizer.SGD(0.2, parameter_list=net.parameters())
    out["losses"] = []
    for _ in range(3):
        cost(batches[0]).backward()
        out["losses"].append(update(cost(batches[1]), sgd, net))

report(out)
