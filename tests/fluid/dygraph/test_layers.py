"""Layer functions that are more than ops give eagerly what they give in a program."""

import copy

import numpy as np
import pytest

from fluidjax.errors import UnsupportedError
from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    leaf,
    randn,
    to_variable,
    update,
)


def fixed(*shape):
    values = np.random.RandomState(len(shape)).randn(*shape).astype("float32")
    return fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(values))


def recurrence(x):
    cell, lengths = layers.LSTMCell(2, fixed(5, 8)), layers.assign(np.int64([4, 2]))
    return layers.rnn(cell, x, sequence_length=lengths, is_reverse=True)


def beams(x):
    table = layers.create_parameter([3, 3], "float32", attr=fixed(3, 3))
    cell = layers.LSTMCell(3, fixed(6, 12))
    decoder = layers.BeamSearchDecoder(
        cell, 0, 1, 2, lambda ids: layers.gather_nd(table, layers.unsqueeze(ids, [2]))
    )
    return layers.dynamic_decode(decoder, [x[:, 0], x[:, 1]], 3, return_length=True)[::2]


def arrays(x):
    first, second = (layers.fill_constant([1], "int64", i) for i in (0, 1))
    array = layers.array_write(x * 2, second, layers.array_write(x, first))
    chosen = layers.switch_case(second, [lambda: x, lambda: layers.array_read(array, second)])
    return chosen, layers.tensor_array_to_tensor(array, 1)


def sequences(x):
    rows = layers.sequence_unpad(x, layers.assign(np.int64([3, 1])))
    return layers.sequence_pool(layers.sequence_reverse(rows), "first")


@pytest.mark.parametrize("network", [recurrence, beams, arrays, sequences])
def test_results_are_a_programs(network):
    values, executor = randn(2, 4, 3), fluid.Executor()
    fetches = layers.utils.flatten(network(fluid.data("x", values.shape)))
    executor.run(fluid.default_startup_program())
    expected = executor.run(feed={"x": values}, fetch_list=fetches)
    with dygraph.guard():
        for ours, theirs in zip(layers.utils.flatten(network(leaf(values))), expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, 1e-5, 1e-6, strict=True)


def test_gradients_pass_ragged_rows(eager):
    sequences(x := leaf(randn(2, 4, 3))).backward()
    assert x.gradient()[..., 0].tolist() == [[0, 0, 1, 0], [1, 0, 0, 0]]


def test_a_python_function_has_its_own_gradient(eager):
    x, y = leaf(np.float32([1, 2])), layers.create_tensor("float32")
    layers.py_func(np.exp, x, y, lambda y, dy: np.array(y) * np.array(dy), [x])
    (y * 2).backward()
    np.testing.assert_allclose(x.gradient(), 2 * np.exp([1, 2]), 1e-6)


def test_any_layer_has_gradients_of_any_order(eager):
    y = layers.reduce_sum(layers.tanh(x := leaf(np.float64([0.3, -1])))) ** 1
    for _ in range(3):
        (y,) = dygraph.grad(y, x, create_graph=True)
    t = np.tanh(x.numpy())
    np.testing.assert_allclose(y.numpy(), -2 * (1 - t**2) * (1 - 3 * t**2))


def test_blocks_are_refused_rather_than_run_once(eager):
    with pytest.raises(UnsupportedError, match="while_loop"):
        layers.While(to_variable(np.array([False]))).block().__enter__()


def test_a_variable_keeps_its_own_copy(eager):
    array = np.float32([1, 2])
    x = to_variable(array)
    array[0] = x.numpy()[1] = 9
    assert x.numpy().tolist() == [1, 2]


def test_a_copied_layer_trains_apart(eager):
    net = fill(dygraph.Linear(2, 1))
    twin, before = copy.deepcopy(net), net.weight.numpy()
    adam = fluid.optimizer.Adam(0.5, parameter_list=net.parameters() + twin.parameters())
    update(layers.reduce_sum(twin.weight), adam, twin)
    np.testing.assert_allclose(
        [net.weight.numpy(), twin.weight.numpy()], [before, before - 0.5], 1e-5
    )


def test_a_seed_repeats_the_weights_and_an_exception_leaves_no_mode_on():
    def weights(seed):
        with pytest.raises(KeyError), dygraph.guard():
            fluid.default_main_program().random_seed = seed
            found = [dygraph.Linear(2, 2).weight.numpy().tolist() for _ in range(2)]
            raise KeyError
        assert not fluid.in_dygraph_mode() and found[0] != found[1]
        return found

    assert weights(1) == weights(1) != weights(2)
    assert weights(0) != weights(0)


def test_a_weight_that_an_op_wrote_gets_its_whole_gradient(eager):
    net = dygraph.Linear(2, 1)
    layers.assign(layers.clip(net.weight + 9, -1, 1), net.weight)
    for _ in range(2):
        layers.reduce_sum(net.weight * 3).backward()
        assert net.weight.gradient().tolist() == [[3], [3]]


def test_parameters_of_one_name_cannot_share_accumulators():
    with dygraph.guard():
        first = dygraph.Linear(2, 2)
    with dygraph.guard():
        net = dygraph.Sequential(first, dygraph.Linear(2, 2))
        before, adam = first.weight.numpy(), fluid.optimizer.Adam(parameter_list=net.parameters())
        with pytest.raises(ValueError, match=r"two parameters are called 'linear_0.w_0'"):
            update(layers.mean(net(to_variable(randn(1, 2)))), adam, net)
    np.testing.assert_array_equal(first.weight.numpy(), before)
