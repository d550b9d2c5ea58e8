"""An n-gram language model with one shared, sparsely updated embedding. The text counts upwards."""

import paddle.fluid as fluid
from common import train

WORDS = 20

*context, following = [fluid.data(f"word{i}", [None, 1], "int64") for i in range(5)]
vectors = [
    fluid.layers.embedding(word, [WORDS, 8], is_sparse=True, param_attr="shared")
    for word in context
]
hidden = fluid.layers.fc(fluid.layers.concat(vectors, axis=1), 16, act="sigmoid")
chances = fluid.layers.fc(hidden, WORDS, act="softmax")
loss = fluid.layers.mean(fluid.layers.cross_entropy(chances, following))


def five_words(random):
    first = random.randint(WORDS)
    return [(first + i) % WORDS for i in range(5)]


train(loss, fluid.optimizer.Adagrad(0.1), [*context, following], five_words)
