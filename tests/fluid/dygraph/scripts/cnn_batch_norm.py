"""A small CNN with BatchNorm alternates train() and eval(), and only training moves its
statistics.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    ints,
    layers,
    randn,
    report,
    rng,
    size,
    to_variable,
    update,
)

rng.seed(58)
out = {}


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv = dygraph.Conv2D(2, 4, 3, padding=1, bias_attr=False)
        self.norm = dygraph.BatchNorm(4, act="relu", momentum=0.8)
        self.pool = dygraph.Pool2D(2, "max", 2)
        self.top = dygraph.Linear(4 * 3 * 3, 3)

    def forward(self, images):
        features = self.pool(self.norm(self.conv(images)))
        return self.top(layers.reshape(features, [images.shape[0], -1]))


with dygraph.guard():
    net = fill(Net())
    adam = fluid.optimizer.Adam(0.01, parameter_list=net.parameters())
    held_out = to_variable(randn(3, 2, 6, 6))
    out["losses"], out["held_out"] = [], []
    for rows in (6, 6, 6, 4):
        net.train()
        logits = net(to_variable(randn(rows, 2, 6, 6)))
        loss = layers.mean(layers.softmax_with_cross_entropy(logits, to_variable(ints(3, rows, 1))))
        out["losses"].append(update(loss, adam, net))
        net.eval()
        before = net.state_dict()["norm._mean"].numpy()
        out["held_out"].append(size(net(held_out).numpy()))
        assert np.array_equal(before, net.state_dict()["norm._mean"].numpy())
    out["keys"] = list(net.state_dict())
    out["names"] = [parameter.name for parameter in net.parameters()]
    out["trainable"] = [int(parameter.trainable) for parameter in net.parameters()]
    out["mean"] = net.state_dict()["norm._mean"].numpy()
    out["variance"] = net.state_dict()["norm._variance"].numpy()

report(out)
