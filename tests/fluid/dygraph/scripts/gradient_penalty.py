"""A critic trains on a penalty on its own input gradient, using the ops that Fluid can
differentiate twice.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    leaf,
    randn,
    report,
    rng,
    size,
    to_variable,
    update,
    weight_sizes,
)

rng.seed(56)
out = {}


class Critic(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv = dygraph.Conv2D(1, 2, 3)
        self.hidden, self.top = self.create_parameter([8, 5]), self.create_parameter([5, 1])

    def forward(self, images):
        x = layers.reshape(layers.leaky_relu(self.conv(images), 0.2), [-1, 8])
        return layers.mul(layers.relu(layers.mul(x, self.hidden)), self.top)


with dygraph.guard():
    critic = fill(Critic(), 0.6)
    sgd = fluid.optimizer.SGD(0.01, parameter_list=critic.parameters())
    real, fake = randn(4, 1, 4, 4), randn(4, 1, 4, 4)
    share = rng.rand(4, 1, 1, 1).astype("float32")

    def penalty():
        between = leaf(share * real + (1 - share) * fake)
        (slope,) = dygraph.grad(critic(between), between, create_graph=True)
        norms = layers.sqrt(layers.reduce_sum(layers.square(slope), dim=[1, 2, 3]) + 1e-6)
        return layers.reduce_mean(layers.square(norms - 1))

    penalty().backward()
    slope, top = critic.top.gradient(), critic.top.numpy()
    out["penalty_gradients"] = [
        size(p.gradient()) for p in (critic.hidden, critic.top, critic.conv.weight)
    ]
    ends = []
    for factor in (1.01, 0.99, 1):
        critic.top.set_value(top * np.float32(factor))
        ends.append(float(penalty()))
    assert np.isclose((ends[0] - ends[1]) / 0.02, (slope * top).sum(), rtol=1e-2)

    out["losses"] = []
    for _ in range(4):
        gap = layers.reduce_mean(critic(to_variable(fake))) - layers.reduce_mean(
            critic(to_variable(real))
        )
        out["losses"].append(update(gap + 2 * penalty(), sgd, critic))
    out["weights"] = weight_sizes(critic)

report(out)
