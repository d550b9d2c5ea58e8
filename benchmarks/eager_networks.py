"""The networks of eager.py, as dygraph layers that return their loss. Runs on Python 3.7."""

import paddle.fluid as fluid
from paddle.fluid import dygraph, layers


def mean_loss(logits, labels):
    return layers.mean(layers.softmax_with_cross_entropy(logits, labels))


class Mlp(dygraph.Layer):
    def __init__(self):
        super().__init__()
        hidden = [dygraph.Linear(width, 200, act="relu") for width in (784, 200)]
        self.stack = dygraph.Sequential(*hidden, dygraph.Linear(200, 10))

    def forward(self, x, labels):
        return mean_loss(self.stack(x), labels)

    def optimizer(self):
        return fluid.optimizer.Adam(1e-3, parameter_list=self.parameters())

    def draw(self, rng):
        return rng.rand(64, 784).astype("float32"), rng.randint(10, size=(64, 1))


def conv_bn(before, after, size, stride=1, act=None):
    convolution = dygraph.Conv2D(before, after, size, stride, size // 2, bias_attr=False)
    return dygraph.Sequential(convolution, dygraph.BatchNorm(after, act))


class Residual(dygraph.Layer):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.first, self.second = (
            conv_bn(before, after, 3, stride, "relu"),
            conv_bn(after, after, 3),
        )
        self.shortcut = conv_bn(before, after, 1, stride) if stride > 1 else dygraph.Sequential()

    def forward(self, x):
        return layers.relu(self.shortcut(x) + self.second(self.first(x)))


class ResNet20(dygraph.Layer):
    def __init__(self):
        super().__init__()
        widths = [16] * 4 + [32] * 3 + [64] * 3
        blocks = map(Residual, widths, widths[1:])
        pool = dygraph.Pool2D(pool_type="avg", global_pooling=True)
        self.stack = dygraph.Sequential(conv_bn(3, 16, 3, act="relu"), *blocks, pool)
        self.top = dygraph.Linear(64, 10)

    def forward(self, images, labels):
        return mean_loss(self.top(layers.reshape(self.stack(images), [-1, 64])), labels)

    def optimizer(self):
        return fluid.optimizer.Momentum(0.01, 0.9, parameter_list=self.parameters())

    def draw(self, rng):
        return rng.rand(64, 3, 32, 32).astype("float32"), rng.randint(10, size=(64, 1))


class LanguageModel(dygraph.Layer):
    """Zaremba's small model for the Penn Treebank, unrolled by hand."""

    WORDS, WIDTH, STEPS, BATCH = 10000, 200, 20, 20

    def __init__(self):
        super().__init__()
        self.table = dygraph.Embedding([self.WORDS, self.WIDTH])
        self.cells = dygraph.LayerList(dygraph.Linear(2 * self.WIDTH, 4 * self.WIDTH) for _ in "12")
        self.top = dygraph.Linear(self.WIDTH, self.WORDS)

    def forward(self, words, labels):
        vectors, tops = self.table(words), []
        states = [[layers.zeros([self.BATCH, self.WIDTH], "float32")] * 2 for _ in self.cells]
        for step in range(self.STEPS):
            x = vectors[:, step]
            for cell, state in zip(self.cells, states):  # noqa: B905
                keep, write, show, news = layers.split(cell(layers.concat([x, state[0]], 1)), 4)
                memory = layers.sigmoid(keep) * state[1] + layers.sigmoid(write) * layers.tanh(news)
                x = layers.sigmoid(show) * layers.tanh(memory)
                state[:] = x, memory
            tops.append(x)
        rows = layers.reshape(layers.stack(tops, axis=1), [-1, self.WIDTH])
        return mean_loss(self.top(rows), labels)

    def optimizer(self):
        clip = fluid.clip.GradientClipByGlobalNorm(5.0)
        return fluid.optimizer.SGD(1.0, parameter_list=self.parameters(), grad_clip=clip)

    def draw(self, rng):
        text = rng.randint(self.WORDS, size=(self.BATCH, self.STEPS + 1))
        return text[:, :-1].copy(), text[:, 1:].reshape(-1, 1)


NETWORKS = {"mlp": Mlp, "resnet20": ResNet20, "lstm": LanguageModel}
