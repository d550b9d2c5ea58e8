"""An LSTM and a CRF that tag each word as before, at or after the predicate."""

import numpy as np
import paddle.fluid as fluid
from common import train
from paddle.fluid import layers

inputs = [fluid.data(name, [None, 1], "int64", lod_level=1) for name in ("word", "mark", "role")]
word, mark, role = inputs
vectors = [
    layers.embedding(word, [20, 8], param_attr=fluid.ParamAttr("words", trainable=False)),
    layers.embedding(mark, [2, 4]),
]
gates = layers.sums([layers.fc(vector, 4 * 6, act="tanh") for vector in vectors])
states, _ = layers.dynamic_lstm(
    gates, 4 * 6, candidate_activation="relu", cell_activation="sigmoid"
)
emission = layers.fc([gates, states], 3)
transitions = fluid.ParamAttr("transitions", learning_rate=0.5)
loss = layers.mean(layers.linear_chain_crf(emission, role, transitions))
best = layers.crf_decoding(emission, transitions)
tagger = fluid.default_main_program().clone(for_test=True)


def sentence(random):
    length = random.randint(3, 8)
    predicate = random.randint(length)
    roles = [(i >= predicate) + (i > predicate) for i in range(length)]
    return random.randint(20, size=length), [int(role == 1) for role in roles], roles


rate = layers.exponential_decay(0.2, decay_steps=4, decay_rate=0.5, staircase=True)
executor = train(loss, fluid.optimizer.SGD(rate), inputs, sentence)

feed = fluid.DataFeeder(inputs, executor.place).feed([([3, 1, 4, 1], [0, 0, 1, 0], [0, 0, 1, 2])])
(roles,) = executor.run(tagger, feed, [best], return_numpy=False)
print("roles", *np.array(roles).ravel())
