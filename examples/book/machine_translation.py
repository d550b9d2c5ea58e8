"""A GRU encoder and an attending decoder that learn to reverse sentences, then a beam search."""

import numpy as np
import paddle.fluid as fluid
from common import train
from paddle.fluid import layers

WORDS, WIDTH, LENGTH, BEAMS = 10, 8, 5, 3
START, END = 0, 1


class AttendingCell(layers.RNNCell):
    def __init__(self):
        self.gru = layers.GRUCell(WIDTH, name="decoder")

    def call(self, word, state, memory, penalty):
        scores = layers.matmul(layers.unsqueeze(state, [1]), memory, transpose_y=True)
        weights = layers.softmax(scores + layers.unsqueeze(penalty, [1]))
        context = layers.squeeze(layers.matmul(weights, memory), [1])
        return self.gru(layers.concat([word, context], axis=1), state)


def embed(ids):
    return fluid.embedding(ids, [WORDS, WIDTH], param_attr="words")


def to_logits(x):
    return layers.fc(x, WORDS, len(x.shape) - 1, param_attr="output", bias_attr=False)


def encode():
    """The inputs, the last state, all states, and a penalty for attending to padding."""
    source = fluid.data("source", [None, LENGTH], "int64")
    length = fluid.data("length", [None], "int64")
    memory, state = layers.rnn(layers.GRUCell(WIDTH, name="encoder"), embed(source), None, length)
    return (
        [source, length],
        state,
        memory,
        (layers.sequence_mask(length, LENGTH, "float32") - 1) * 1e9,
    )


with fluid.unique_name.guard():
    inputs, state, memory, penalty = encode()
    given, wanted = (fluid.data(name, [None, LENGTH + 1], "int64") for name in ("given", "wanted"))
    outputs, _ = layers.rnn(AttendingCell(), embed(given), state, memory=memory, penalty=penalty)
    errors = layers.softmax_with_cross_entropy(to_logits(outputs), layers.unsqueeze(wanted, [2]))
    real = layers.sequence_mask(inputs[1] + 1, LENGTH + 1, "float32")
    loss = layers.reduce_sum(layers.squeeze(errors, [2]) * real) / layers.reduce_sum(real)


def pair(random):
    words = list(random.randint(2, WORDS, size=random.randint(2, LENGTH + 1)))
    padding = [END] * (LENGTH - len(words))
    target = words[::-1] + padding
    return words + padding, len(words), [START, *target], [*target, END]


optimizer = fluid.optimizer.Adam(0.02, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.2))
executor = train(loss, optimizer, [*inputs, given, wanted], pair)

translator = fluid.Program()
with fluid.program_guard(translator, fluid.Program()), fluid.unique_name.guard():
    _, state, memory, penalty = encode()
    decoder = layers.BeamSearchDecoder(AttendingCell(), START, END, BEAMS, embed, to_logits)
    memory, penalty = (decoder.tile_beam_merge_with_batch(x, BEAMS) for x in (memory, penalty))
    ids, last = layers.dynamic_decode(decoder, state, LENGTH, memory=memory, penalty=penalty)

feed = {"source": np.array([[4, 7, 2, END, END]], "int64"), "length": np.array([3], "int64")}
ids, scores = executor.run(translator, feed, [ids, last.log_probs])
for beam, score in enumerate(scores[0]):
    print(f"beam {score:.7f}", *ids[0, :, beam])
