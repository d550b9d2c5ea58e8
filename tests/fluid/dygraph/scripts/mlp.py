"""A two-layer perceptron trains with SGD, and its first gradient matches NumPy's."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    gradient_sizes,
    ints,
    layers,
    randn,
    report,
    rng,
    to_variable,
    weight_sizes,
)

rng.seed(34)
out = {}


class Perceptron(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.hidden = dygraph.Linear(6, 10, act="tanh")
        self.top = dygraph.Linear(10, 3, act="softmax")

    def forward(self, x):
        return self.top(self.hidden(x))


with fluid.dygraph.guard(fluid.CPUPlace()):
    net = fill(Perceptron())
    sgd = fluid.optimizer.SGDOptimizer(learning_rate=0.3, parameter_list=net.parameters())
    x, y = randn(12, 6), ints(3, 12, 1)
    out["losses"], out["accuracies"] = [], []
    for step in range(5):
        label = to_variable(y)
        label.stop_gradient = True
        probabilities = net(to_variable(x))
        loss = layers.mean(layers.cross_entropy(probabilities, label))
        loss.backward()
        if step == 0:
            expected = (probabilities.numpy() - np.eye(3)[y[:, 0]]).mean(0)
            assert np.allclose(net.top.bias.gradient(), expected, atol=1e-5)
            out["gradients"] = gradient_sizes(net)
        sgd.minimize(loss)
        net.clear_gradients()
        out["losses"].append(loss.numpy()[0])
        out["accuracies"].append(layers.accuracy(probabilities, label).numpy()[0])
    assert out["losses"][-1] < out["losses"][0]
    out["loss_shape"] = loss.shape
    out["names"] = [parameter.name for parameter in net.parameters()]
    out["weights"] = weight_sizes(net)

report(out)
