"""Training that stops and resumes. Fluid 1.8.5 wrote tests/fixtures/dygraph with this:

python -m tests.fluid.dygraph.checkpoint FOLDER/model > FOLDER/losses.json
"""

import sys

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


def train(load=None, save=None):
    """The losses of three steps."""
    rng.seed(0)
    with dygraph.guard():
        net = fill(dygraph.Sequential(dygraph.Linear(3, 4, bias_attr=False), dygraph.BatchNorm(4)))
        rate = dygraph.ExponentialDecay(0.1, 1, 0.5)
        adam, x = (
            fluid.optimizer.Adam(rate, parameter_list=net.parameters()),
            to_variable(randn(5, 3)),
        )
        if load:
            weights, state = dygraph.load_dygraph(load)
            net.set_dict(weights)
            adam.set_dict(state)
        losses = [
            update(layers.mean(layers.square(layers.tanh(net(x)) - x[:, :1])), adam, net)
            for _ in range(3)
        ]
        if save:
            dygraph.save_dygraph(net.state_dict(), save)
            dygraph.save_dygraph(adam.state_dict(), save)
        return losses


if __name__ == "__main__":
    train(save=sys.argv[1])
    report(train(load=sys.argv[1]))
