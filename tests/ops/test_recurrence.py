"""The recurrent ops where Paddle gives no recording: memory, cuDNN's layout, dropout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.ops.rnn.gru import gru
from fluidjax.ops.rnn.lstm import lstm
from fluidjax.ops.rnn.stacked import cudnn_lstm, rnn
from fluidjax.values import Ragged

KEY = jax.random.key(0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_one_long_sequence_costs_memory_only_for_its_own_rows():
    def memory(lengths):
        x = Ragged.from_lengths(np.zeros((sum(lengths), 128), "f"), lengths)

        def loss(weight, values, x):
            hidden, _ = lstm(x.with_values(values), weight, jnp.zeros(7 * 32, "f"))
            return hidden.values.sum()

        step = jax.jit(jax.grad(loss, (0, 1))).lower(np.zeros((32, 128), "f"), x.values, x)
        return step.compile().memory_analysis().temp_size_in_bytes

    # The long one adds 30% to the rows. Padding to it would add 1900%.
    assert memory([20] * 63 + [400]) < 1.5 * memory([20] * 64)


@pytest.mark.parametrize("reverse", [False, True])
def test_sequences_that_share_lanes_run_as_if_alone(reverse):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(1, 3)).astype("f")
    run = jax.jit(lambda x, h0: gru(x, weight, None, h0, is_reverse=reverse))

    def alone(rows, h):
        states = []
        for x in rows[::-1] if reverse else rows:
            update, reset = sigmoid(x[:2] + h * weight[0, :2])
            h = (1 - update) * h + update * np.tanh(x[2] + reset * h * weight[0, 2])
            states.append(h)
        return np.reshape(states[::-1] if reverse else states, (-1, 1))

    for longest in (1, 3, 9, 30):
        sequences = [rng.normal(size=(n, 3)).astype("f") for n in rng.integers(0, longest + 1, 20)]
        h0 = rng.normal(size=(20, 1)).astype("f")
        out = run(Ragged.from_sequences(sequences).padded(600, 64), h0).to_sequences()
        for got, rows, h in zip(out, sequences, h0, strict=True):
            np.testing.assert_allclose(got, alone(rows, h), rtol=1e-4, atol=1e-5)


@pytest.mark.covers("cudnn_lstm")
def test_cudnn_lstm_reads_the_matrices_and_then_the_biases():
    rng, width = np.random.default_rng(0), 2
    x, h0, c0 = (rng.normal(size=s).astype("f") for s in [(4, 3, 5), (4, 3, width), (4, 3, width)])
    matrices = [[rng.normal(size=(8, n)) for n in (size, width)] for size in (5, 5, 4, 4)]
    biases = rng.normal(size=(4, 2, 8))
    flat = np.concatenate([m.ravel() for pair in matrices for m in pair] + [biases.ravel()])

    expected, last = x, []
    for layer in range(2):
        outputs = np.zeros((4, 3, 2, width))
        for way, times in enumerate([range(4), range(3, -1, -1)]):
            k = 2 * layer + way
            (from_x, from_h), h, c = matrices[k], h0[k], c0[k]
            for t in times:
                i, f, g, o = np.split(expected[t] @ from_x.T + h @ from_h.T + sum(biases[k]), 4, 1)
                c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
                h = outputs[t, :, way] = sigmoid(o) * np.tanh(c)
            last.append((h, c))
        expected = outputs.reshape(4, 3, -1)

    options = {"rng": KEY, "hidden_size": width, "num_layers": 2, "is_bidirec": True}
    out, h, c, *_ = jax.jit(lambda *a: cudnn_lstm(*a, **options))(x, h0, c0, flat.astype("f"))
    np.testing.assert_allclose(out, expected, atol=1e-5)
    np.testing.assert_allclose(np.stack([h, c], axis=1), last, atol=1e-5)


def test_the_gradient_of_a_short_reversed_sequence_is_its_derivative():
    rng = np.random.default_rng(0)
    weights, initial = list(rng.normal(size=(4, 6, 2))), [rng.normal(size=(2, 3, 2))]
    x, direction, cotangent = (rng.normal(size=(4, 3, n)) for n in (2, 2, 4))

    @jax.jit
    @jax.value_and_grad
    def loss(x):
        lengths = np.array([2, 4, 0])
        out, (last,) = rnn(x, initial, weights, lengths, rng=KEY, mode="GRU", is_bidirec=True)
        return (out * cotangent).sum() + last.sum()

    with jax.enable_x64(True):
        slope = (loss(x + 1e-6 * direction)[0] - loss(x - 1e-6 * direction)[0]) / 2e-6
        np.testing.assert_allclose(np.vdot(loss(x)[1], direction), slope, rtol=1e-6)


def test_dropout_acts_between_layers_and_only_in_training():
    copy = [np.eye(50, dtype="f"), np.zeros((50, 50), "f")]

    def run(is_test):
        options = {"mode": "RNN_RELU", "num_layers": 2, "dropout_prob": 0.2, "is_test": is_test}
        x, initial = np.ones((4, 10, 50), "f"), [np.zeros((2, 10, 50), "f")]
        return np.asarray(jax.jit(lambda x: rnn(x, initial, copy * 2, rng=KEY, **options)[0])(x))

    assert np.unique(run(True)).tolist() == [1]
    dropped = run(False)
    assert np.unique(dropped).tolist() == [0, 1.25]
    assert 0.16 < (dropped == 0).mean() < 0.24
