"""A gradient of a gradient is the derivative, or is refused."""

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers
from tests.converters.conftest import converted  # noqa: F401

pytestmark = pytest.mark.usefixtures("fresh")

X, DIRECTION = np.random.default_rng(0).uniform(0.2, 0.8, (2, 3, 4))


def declare(lod_level=0):
    x = fluid.data("x", [-1, 4], "float64", lod_level)
    x.stop_gradient = False
    return x


def run(fetches, x=X):
    return fluid.Executor().run(feed={"x": x}, fetch_list=fetches)


def test_a_penalty_on_the_slope_of_tanh(tier):
    x = declare()
    (slope,) = fluid.gradients(layers.tanh(x), x)
    (got,) = run(fluid.gradients(layers.square(slope), x))
    np.testing.assert_allclose(got, -4 * np.tanh(X) / np.cosh(X) ** 4)


def test_dropout_keeps_its_mask_in_both_gradients(tier):
    x = declare()
    layers.dropout(x, 0.5)  # This one shares its kernel with the next, but not its mask.
    kept = layers.dropout(x, 0.5)
    (slope,) = fluid.gradients(layers.exp(kept), x)
    kept, got = run([kept, *fluid.gradients(slope, x)])
    assert 0 < np.count_nonzero(kept) < X.size
    np.testing.assert_allclose(got, np.where(kept, np.exp(X), 0))


NETWORKS = {
    "mean": lambda x: layers.sigmoid(layers.mean(x * x)),
    "sum": lambda x: layers.exp(layers.reduce_sum(layers.softmax(x) * x, 1)),
    "constant over x": lambda x: layers.fill_constant([1], "float64", 2) / x,
    "row over x": lambda x: layers.reduce_sum(x, 1, keep_dim=True) / x,
    "batch_norm": lambda x: layers.batch_norm(layers.fc(x, 2)) ** 3,
    "concat": lambda x: layers.sin(layers.concat([x, layers.mish(x)], 1)),
    "sequences": lambda x: layers.tanh(
        layers.sequence_pool(layers.lod_reset(x, None, [0, 2, 2, 3]), "sqrt")
    ),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_it_agrees_with_finite_differences_of_the_first(network):
    x = declare()
    (slope,) = fluid.gradients(NETWORKS[network](x), x)
    penalty = layers.reduce_sum(layers.square(slope))
    second = fluid.gradients(penalty, x)
    fluid.Executor().run(fluid.default_startup_program())
    ahead, behind = (run([penalty], X + step * DIRECTION)[0] for step in (1e-6, -1e-6))
    got = np.vdot(run(second)[0], DIRECTION)
    assert abs(got) > 1e-4
    np.testing.assert_allclose(got, (ahead - behind) / 2e-6, rtol=1e-5)


def test_two_gradients_of_one_op_are_told_apart():
    x = declare()
    y = layers.exp(x)
    (first,), (doubled,) = fluid.gradients(y, x), fluid.gradients(2 * y, x)
    (got,) = run(fluid.gradients(first + 10 * doubled, x))
    np.testing.assert_allclose(got, 21 * np.exp(X))


def test_the_gradient_of_a_loss_needs_no_op_that_fluid_lacks(fresh):
    x = declare()
    fluid.gradients(fluid.gradients(layers.mean(layers.square(x)), x), x)
    assert "mean_grad_pullback" not in [op.type for op in fresh.global_block().ops]


def test_a_third_gradient_is_refused():
    x = declare()
    second = fluid.gradients(fluid.gradients(layers.tanh(x), x), x)
    with pytest.raises(fluidjax.FluidError, match="tanh_grad_pullback cannot be differentiated"):
        fluid.gradients(second, x)


def test_an_input_that_was_overwritten_is_refused():
    x = declare()
    doubled = 2 * x
    y = layers.tanh(doubled)
    layers.assign(3 * x, doubled)
    with pytest.raises(fluidjax.FluidError, match=f"{doubled.name}' is overwritten"):
        fluid.gradients(fluid.gradients(y, x), x)


def test_conversion_to_source_is_refused(fresh, converted):  # noqa: F811
    x = declare()
    (second,) = fluid.gradients(fluid.gradients(layers.tanh(x), x), x)
    with pytest.raises(fluidjax.FluidError, match="it is a second gradient"):
        converted(fresh, fetches=[second.name])
