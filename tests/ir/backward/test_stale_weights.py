"""A second `minimize` whose gradient would mix new weights with the results of old ones."""

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.bridge.interpreter import apply_op
from fluidjax.fluid import layers

pytestmark = pytest.mark.usefixtures("fresh")

X = np.random.default_rng(0).normal(size=(2, 6)).astype("float32")
REFUSAL = "an optimizer has changed this weight"


def recurrence(x):
    return layers.dynamic_gru(layers.lod_reset(x, None, [0, 2]), 2)


def loop(x):
    rnn, steps = layers.StaticRNN(), layers.reshape(x, [2, 1, 6])
    with rnn.step():
        rnn.output(layers.fc(rnn.step_input(steps), 2))
    return rnn()


def groups(x):
    return layers.group_norm(
        layers.reshape(x, [1, 2, 2, 3]), 1, param_attr="scale", bias_attr="bias"
    )


def loss_of(network):
    return layers.mean(layers.square(network(fluid.data("x", [2, 6])) - 1))


def started():
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    return executor


def weights():
    parameters = fluid.default_main_program().all_parameters()
    return np.concatenate([np.ravel(fluid.global_scope().read(p.name)) for p in parameters])


@pytest.mark.parametrize("network", [recurrence, loop, groups])
def test_it_is_refused_and_changes_nothing(network):
    loss = loss_of(network)
    for each in loss, 2 * loss:
        fluid.optimizer.SGD(0.1).minimize(each)
    executor, before = started(), weights()
    with pytest.raises(fluidjax.FluidError, match=REFUSAL):
        executor.run(feed={"x": X})
    np.testing.assert_array_equal(weights(), before)


@pytest.mark.covers("unchanged_weight")
def test_a_weight_that_was_nan_already_counts_as_unchanged():
    weight = np.float32([1, np.nan])
    got = apply_op("unchanged_weight", {"Then": [weight], "Now": [weight]}, {"reader": "gru_grad"})
    np.testing.assert_array_equal(got["Out"][0], weight)


def test_both_gradients_may_be_taken_before_either_is_applied():
    loss, optimizer = loss_of(groups), fluid.optimizer.SGD(0.1)
    first, second = optimizer.backward(loss), optimizer.backward(2 * loss)
    optimizer.apply_gradients(first)
    optimizer.apply_gradients(second)
    executor, before = started(), weights()
    gradients = executor.run(feed={"x": X}, fetch_list=[gradient for _, gradient in first])
    np.testing.assert_allclose(weights(), before - 0.3 * np.concatenate(gradients), rtol=1e-5)


def test_branches_are_refused_only_when_both_are_taken(tier):
    loss = loss_of(groups)
    for name in "ab":
        taken = fluid.data(name, [1], "bool")
        layers.cond(taken, lambda: fluid.optimizer.SGD(0.1).minimize(loss) and None)
    executor, before = started(), weights()
    executor.run(feed={"x": X, "a": np.array([False]), "b": np.array([True])})
    assert not np.allclose(weights(), before)
    with pytest.raises(fluidjax.FluidError, match=REFUSAL):
        executor.run(feed={"x": X, "a": np.array([True]), "b": np.array([True])})
