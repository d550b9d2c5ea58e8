"""Sequential, LayerList and ParameterList register what they hold, and a plain list does not."""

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


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.stem = dygraph.Sequential(
            ("first", dygraph.Linear(3, 4, act="tanh")), ("second", dygraph.Linear(4, 4))
        )
        self.body = dygraph.LayerList([dygraph.Linear(4, 4, act="tanh") for _ in range(2)])
        self.gains = dygraph.ParameterList([self.create_parameter([4]) for _ in range(2)])
        self.hidden_away = [dygraph.Linear(4, 4)]

    def forward(self, x):
        x = self.stem(x)
        for layer, gain in zip(self.body, self.gains):
            x = x + layer(x) * gain
        return x


with dygraph.guard():
    net = Net()
    net.body.append(dygraph.Linear(4, 4))
    net.gains.append(net.create_parameter([4]))
    sgd = fluid.optimizer.SGD(0.1, parameter_list=fill(net).parameters())
    x = to_variable(randn(5, 3))
    out["losses"] = [update(layers.mean(layers.square(net(x))), sgd, net) for _ in range(3)]
    out["keys"] = list(net.state_dict())
    out["lengths"] = [len(net.stem), len(net.body), len(net.gains)]
    assert net.stem["second"] is net.stem.second and net.gains[2] is net.gains.parameters()[2]

    net.body.insert(1, dygraph.Pool2D(2))
    net.body.extend([dygraph.LayerNorm(4)])
    del net.body[0]
    net.body[1] = dygraph.Dropout()
    out["edited_list"] = [[key, layer.full_name()] for key, layer in net.body.named_sublayers()]
    out["sliced_list"] = [layer.full_name() for layer in net.body[1:3]]

    chain = dygraph.Sequential(dygraph.Linear(1, 1), dygraph.Linear(1, 1), dygraph.Linear(1, 1))
    del chain[1]
    chain[0] = dygraph.LayerNorm(1)
    chain.add_sublayer("last", dygraph.Linear(1, 1))
    out["edited_sequence"] = [[key, layer.full_name()] for key, layer in chain.named_sublayers()]

report(out)
