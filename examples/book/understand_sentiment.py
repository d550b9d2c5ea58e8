"""Two stacked LSTMs, one each way, on reviews whose words lean high or low."""

import paddle.fluid as fluid
from common import train
from paddle.fluid import layers

words = fluid.data("words", [None], "int64", lod_level=1)
label = fluid.data("label", [None, 1], "int64")
features = [fluid.embedding(words, [30, 8], is_sparse=True)]
for backwards in (False, True):
    gates = layers.fc(features, 4 * 6)
    features = [gates, layers.dynamic_lstm(gates, 4 * 6, is_reverse=backwards)[0]]
chances = layers.fc([layers.sequence_pool(x, "max") for x in features], 2, act="softmax")
loss = layers.mean(layers.cross_entropy(chances, label))


def review(random):
    mood = random.randint(2)
    return random.randint(20, size=random.randint(3, 8)) + 10 * mood, mood


train(loss, fluid.optimizer.Adagrad(0.05), [words, label], review)
