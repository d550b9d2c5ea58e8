"""Saved models answer as the eager code that they came from, on other inputs than its example."""

import jax
import numpy as np
import pytest

import fluidjax
from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    to_variable,
    update,
)

translator = dygraph.ProgramTranslator()


def early_return(x):
    if layers.reduce_mean(x).numpy()[0] > 0.5:
        return x * 2
    elif x[0, 0] > 0 and not x[0, 1] > 0:
        scale = 3
    else:
        scale = 0.5 if x[0, 2] > 0 else -1.0
    return scale * x


def skipping(x):
    total, count = 0, 0
    for index, row in enumerate(x):
        if layers.reduce_sum(row) < 0:
            continue
        if count >= 2:
            break
        total, count = total + index * row, count + 1
    else:
        total = total - 1
    return total + x[0], count / 2


def collecting(x):
    rows = [x[0]]
    while True:
        x = last = x * 2
        rows.append(x[0])
        if layers.reduce_max(layers.abs(x)) > 20:
            return layers.stack(rows), last, len(rows)


def by_size(x):
    steps = layers.zeros([x.shape[0] * 3], "float32")
    for i in range(x.shape[0] - 1, 0, -2):
        steps += layers.reshape(x, [len(x) * x.shape[1]]) * i
    for factor in 2, 3, 4:
        if layers.reduce_sum(steps) > 5:
            break
        steps *= factor
    return steps


def nested(x):
    state = {"sum": x[0]}

    def add(y):
        if y[0] > 0:
            state["sum"] = state["sum"] + y + to_variable(np.float32([1, 2, 3]))

    for row in x:
        if row[0] > 0:
            state["sum"] = state["sum"] * row
    add(x[0])
    return state


def saved(folder):
    model = fluidjax.load(folder)
    return lambda *inputs: model.run(dict(zip(model.feed_names, inputs, strict=True)))


@pytest.mark.parametrize("function", [early_return, skipping, collecting, by_size, nested])
def test_a_saved_function_decides_anew(eager, tmp_path, function):
    decorated = dygraph.declarative(function)
    decorated(randn(2, 3))
    translator.save_inference_model(tmp_path)
    run = saved(tmp_path)
    for rows in [*range(1, 6)] * 3:
        x = randn(rows, 3) + np.float32(rows % 2)
        for found, expected in zip(run(x), layers.utils.flatten(decorated(x)), strict=True):
            np.testing.assert_allclose(found, expected.numpy(), 1e-5, 1e-6)


class Gate(dygraph.Linear):
    def forward(self, x):
        self.__last = x
        if layers.reduce_mean(x) > 0:
            self.__last = super().forward(x)
        return self.__last


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.stack = dygraph.Sequential(dygraph.BatchNorm(4), dygraph.Dropout(0.2), Gate(4, 4))
        self.top = dygraph.Linear(4, 2)

    @dygraph.declarative
    def forward(self, x, shift=1.0):
        return self.top(self.stack(layers.reshape(x, [x.shape[0], -1]))) + shift


def test_a_saved_layer_has_its_present_weights_and_can_be_trained(eager, tmp_path):
    net = fill(Net())
    sgd = fluid.optimizer.SGD(0.1, parameter_list=net.parameters())
    update(layers.mean(net(randn(6, 2, 2), shift=2.0)), sgd, net)
    translator.save_inference_model(tmp_path, [0], [0])
    net.eval()
    for x in randn(3, 2, 2) + 5, randn(1, 2, 2) - 5:
        np.testing.assert_allclose(saved(tmp_path)(x)[0], net(x, 2.0).numpy(), 1e-5, 1e-6)
    trainable = [parameter.name for parameter in net.parameters() if parameter.trainable]
    assert sorted(fluidjax.load(tmp_path).trainable_names) == sorted(trainable)


def test_a_function_adds_its_branches_to_a_users_program():
    out = dygraph.dygraph_to_static_func(early_return)(fluid.data("x", [None, 3]))
    for row, factor in ([1, 2, 3], 2), ([1, -2, 0], 3), ([-1, 0, 1], 0.5), ([0, 0, -1], -1):
        (found,) = fluid.Executor().run(feed={"x": np.float32([row])}, fetch_list=[out])
        assert found.tolist() == [[factor * x for x in row]]


def none_or_tensor(x):
    if x[0] > 0:
        return x


def largest(x):
    return max(x[0], x[1])


@pytest.mark.parametrize(
    ("function", "complaint"), [(none_or_tensor, "or None"), (largest, "decides something")]
)
def test_what_no_program_can_do_is_refused(function, complaint):
    with pytest.raises(ValueError, match=rf"test_programs.py:\d+: .*{complaint}"):
        translator.get_program(function, randn(2))


class Residual(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.top = dygraph.BatchNorm(3), dygraph.Linear(3, 3)

    def forward(self, x):
        return self.top(self.norm(x.detach())) + to_variable(np.float32([1, 2, 3])) * x


def test_a_trace_follows_detach_and_is_a_layer_again(eager, tmp_path):
    net, x = fill(Residual()), to_variable(randn(5, 3))
    _, traced = dygraph.TracedLayer.trace(net, [to_variable(randn(2, 3))])
    mean = net.norm._mean.numpy()
    traced([x])
    np.testing.assert_allclose(net.norm._mean.numpy(), 0.9 * mean + 0.1 * x.numpy().mean(0), 1e-5)
    traced.save_inference_model(tmp_path)
    runner = dygraph.StaticModelRunner(tmp_path)
    for layer in net, runner:
        layers.mean(layers.square(layer(x))).backward()
    loaded = runner.state_dict()[net.top.weight.name]
    np.testing.assert_allclose(loaded.gradient(), net.top.weight.gradient(), 1e-5)
    assert sum(parameter.trainable for parameter in runner.parameters()) == 4
    net.eval()
    runner.eval()
    np.testing.assert_allclose(runner(x).numpy(), net(x).numpy(), 1e-5, 1e-6)


def test_a_value_that_leaves_a_branch_unseen_is_refused():
    kept = []

    def keep(x):
        kept.append(x * 2)

    def function(x):
        if x[0] > 0:
            keep(x)
        return kept[0]

    with pytest.raises(ValueError, match="cannot follow"):
        translator.get_program(function, randn(2))


def test_a_traced_group_norm_has_the_true_gradient(eager, tmp_path):
    x, weights = randn(2, 4, 3, 3), np.arange(72, dtype="float32").reshape(2, 4, 3, 3)
    _, traced = dygraph.TracedLayer.trace(dygraph.GroupNorm(4, 2), [to_variable(x)])
    traced.save_inference_model(str(tmp_path))
    model = fluidjax.load(tmp_path)
    gradient = jax.grad(lambda x: (model.apply(model.params, x)[0] * weights).sum())(x)
    # Shifting a whole group changes nothing.
    np.testing.assert_allclose(gradient.reshape(2, 2, -1).sum(-1), 0, atol=1e-3)
