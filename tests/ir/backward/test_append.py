"""Gradients that Fluid cannot check for us, against JAX's own or worked out by hand."""

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers
from fluidjax.runtime.executor import Executor
from tests.recordings import load, scope_of

pytestmark = pytest.mark.usefixtures("fresh")

X = np.float32([[1, -2], [0.5, 3]])


def declare(name="x"):
    x = fluid.data(name, [2, 2])
    x.stop_gradient = False
    return x


def run(fetches, **feed):
    return fluid.Executor().run(feed={"x": X, **feed}, fetch_list=fetches)


@pytest.mark.parametrize("name", ["gradient_penalty", "shared_weight"])
def test_a_recording_of_fluid(name):
    recorded = load(name)
    scope, executor = scope_of(recorded.state), Executor()
    for feed, fetches in zip(recorded.feeds[:-1], recorded.fetches, strict=False):
        got = executor.run(recorded.program, feed, list(fetches), scope=scope)
        for value, expected in zip(got, fetches.values(), strict=True):
            np.testing.assert_allclose(value, expected, **recorded.tolerance)


def test_a_variable_that_is_overwritten_has_a_gradient_for_each_value():
    x = declare()
    reused = layers.square(x)
    first = layers.sin(reused)
    layers.assign(layers.exp(x), reused)
    layers.sums([reused, x, reused], out=reused)
    [got] = run(fluid.gradients(first + reused * reused, x))
    expected = 2 * X * np.cos(X**2) + 2 * (2 * np.exp(X) + X) * (2 * np.exp(X) + 1)
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_gradients_are_weighted_repeated_or_absent():
    x, weight, unused = declare(), declare("weight"), declare("unused")
    square = layers.square(x)
    first, none = fluid.gradients([square, 3 * square], [x, unused], [weight, None])
    (second,) = fluid.gradients(first, x)
    assert none is None
    got = run([first, second], weight=X.T)
    np.testing.assert_allclose(got, [2 * X * (X.T + 3), 2 * (X.T + 3)])


def test_arrays_written_outside_a_loop_pass_gradients_to_the_right_entry():
    x, index = declare(), layers.fill_constant([1], "int64", 0)
    array = layers.array_write(2 * x, index)
    layers.array_write(5 * x, layers.increment(index), array)
    first, second = (
        layers.array_read(array, layers.fill_constant([1], "int64", i)) for i in (0, 1)
    )
    np.testing.assert_array_equal(
        run(fluid.gradients(first + 10 * second, x)), np.full((1, 2, 2), 52)
    )


def test_a_loop_over_dense_variables():
    x = declare()
    start = [layers.fill_constant([1], "int64", 0), layers.assign(x)]
    _, power = layers.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), start)
    np.testing.assert_allclose(run(fluid.gradients(power, x))[0], 4 * X**3)


def test_an_op_of_the_users_own():
    @fluidjax.op("test_backward_cube", inputs="X Y", outputs="Out Spare")
    def cube(x: jax.Array, y: jax.Array, *, by: float = 1.0) -> tuple[jax.Array, jax.Array]:
        return by * x**3 * y, x

    x, block = declare(), fluid.default_main_program().global_block()
    outputs = {"Out": block.create_var(), "Spare": block.create_var()}
    block.append_op("test_backward_cube", {"X": x, "Y": x}, outputs, {"by": 2.0})
    np.testing.assert_allclose(run(fluid.gradients(outputs["Out"], x))[0], 8 * X**3)


def test_two_losses_train_their_own_parameters():
    hidden = layers.fc(declare(), 1, param_attr=fluid.initializer.Constant(1), bias_attr=False)
    score = layers.fc(hidden, 1, param_attr=fluid.initializer.Constant(2), bias_attr=False)
    first = fluid.backward.append_backward(layers.reduce_sum(score), ["fc_0.w_0"])
    second = fluid.backward.append_backward(layers.reduce_sum(-score))
    fluid.Executor().run(fluid.default_startup_program())
    got = run([gradient for _, gradient in first + second])
    for value, expected in zip(got, [[[3], [2]], [[-3], [-2]], [[-2.5]]], strict=True):
        np.testing.assert_allclose(value, expected)


def test_mistakes_are_named():
    out = layers.fc(declare(), 3)
    with pytest.raises(ValueError, match=r"'fc_0.tmp_1' has the shape \(2, 3\)"):
        fluid.optimizer.SGD(0.1).minimize(out)
    with pytest.raises(TypeError, match="no_grad_set must be a list or a set"):
        fluid.backward.append_backward(layers.mean(out), no_grad_set="x")
    with pytest.raises(fluidjax.FluidError, match="Use MomentumOptimizer"):
        fluid.optimizer.DGCMomentumOptimizer(0.1, 0.9, 0)


def test_an_inference_program_trains_once_its_parameters_are_listed():
    out = layers.fc(declare(), 1, param_attr=fluid.initializer.Constant(1), bias_attr=False)
    saved = fluid.default_main_program().serialize_to_string()
    with fluid.program_guard(fluid.Program.parse_from_string(saved)):
        loss = layers.reduce_sum(fluid.default_main_program().global_block().var(out.name))
        with pytest.raises(fluidjax.FluidError, match="parameter_list"):
            fluid.optimizer.SGD(1.0).backward(loss)
        fluid.optimizer.SGD(1.0).minimize(loss, parameter_list=["fc_0.w_0"])
        fluid.Executor().run(fluid.default_startup_program())
        run([])
    np.testing.assert_array_equal(fluid.global_scope().read("fc_0.w_0"), [[-0.5], [0]])
