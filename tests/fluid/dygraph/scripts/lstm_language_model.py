"""A two-layer LSTM, unrolled by hand, carries its state between batches and clips by global
norm.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    ints,
    layers,
    report,
    rng,
    size,
    to_variable,
    update,
    weight_sizes,
)

rng.seed(56)
out = {}


WORDS, WIDTH, DEPTH, BATCH, TIME = 17, 6, 2, 3, 5


class LanguageModel(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.table = dygraph.Embedding([WORDS, WIDTH], param_attr=fluid.ParamAttr(name="table"))
        self.cells = []
        for level in range(DEPTH):
            weight = self.add_parameter(
                "w%d" % level, self.create_parameter([2 * WIDTH, 4 * WIDTH])
            )
            bias = self.add_parameter(
                "b%d" % level, self.create_parameter([4 * WIDTH], is_bias=True)
            )
            self.cells.append((weight, bias))
        self.readout = self.create_parameter([WIDTH, WORDS])

    def forward(self, words, hidden, memory):
        vectors = self.table(words)
        state = [(hidden[level], memory[level]) for level in range(DEPTH)]
        tops = []
        for t in range(words.shape[1]):
            x = vectors[:, t, :]
            for level, (weight, bias) in enumerate(self.cells):
                h, c = state[level]
                gates = layers.matmul(layers.concat([x, h], 1), weight) + bias
                keep, write, show, news = layers.split(gates, 4, dim=-1)
                c = layers.sigmoid(keep) * c + layers.sigmoid(write) * layers.tanh(news)
                x = layers.sigmoid(show) * layers.tanh(c)
                state[level] = (x, c)
            tops.append(x)
        logits = layers.matmul(layers.stack(tops, axis=1), self.readout)
        return logits, layers.stack([h for h, _ in state]), layers.stack([c for _, c in state])


with dygraph.guard():
    net = fill(LanguageModel(), 0.7)
    clip = fluid.clip.GradientClipByGlobalNorm(0.5)
    sgd = fluid.optimizer.SGD(1.0, parameter_list=net.parameters(), grad_clip=clip)
    hidden = memory = np.zeros([DEPTH, BATCH, WIDTH], "float32")
    text = ints(WORDS, BATCH, 4 * TIME + 1)
    out["losses"] = []
    for start in range(0, 4 * TIME, TIME):
        logits, h, c = net(
            to_variable(text[:, start : start + TIME]), to_variable(hidden), to_variable(memory)
        )
        hidden, memory = h.numpy(), c.numpy()
        costs = layers.softmax_with_cross_entropy(
            logits, to_variable(text[:, start + 1 : start + TIME + 1, None])
        )
        before = [parameter.numpy() for parameter in net.parameters()]
        out["losses"].append(update(layers.reduce_sum(layers.reduce_mean(costs, dim=0)), sgd, net))
        moved = (
            sum(((p.numpy() - old) ** 2).sum() for p, old in zip(net.parameters(), before)) ** 0.5
        )
        assert abs(moved - 0.5) < 1e-3
    out["keys"] = list(net.state_dict())
    out["names"] = [parameter.name for parameter in net.parameters()]
    out["state"] = [size(hidden), size(memory)]
    out["weights"] = weight_sizes(net)

report(out)
