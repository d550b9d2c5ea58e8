import jax
import numpy as np
import pytest

from fluidjax.errors import FeedError, OpError
from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    ints,
    layers,
    randn,
    to_variable,
)


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.norm = dygraph.Embedding([7, 4]), dygraph.BatchNorm(4, momentum=0.5)
        self.top = dygraph.Linear(4, 1)

    def forward(self, ids, drop=0.0):
        x = self.norm(self.table(ids))
        return layers.mean(layers.square(self.top(layers.dropout(x * x.detach()[0], drop))))


@pytest.fixture
def net(eager):
    return fill(Net())


def test_jax_differentiates_what_backward_does(net):
    pure, ids = dygraph.PureLayer(net), ints(7, 6)

    def objective(params):
        loss, statistics = pure.apply_training(params, ids, key=jax.random.key(0))
        return loss[0], statistics

    (loss, statistics), gradients = jax.jit(jax.value_and_grad(objective, has_aux=True))(
        pure.params
    )
    (expected := net(to_variable(ids))).backward()
    np.testing.assert_allclose(loss, expected.numpy()[0], 1e-5)
    assert sorted(statistics) == ["norm._mean", "norm._variance"]
    assert sorted({*statistics, *pure.trainable_names}) == sorted(pure.params)
    for key, parameter in net.named_parameters():
        found = (
            (statistics[key], parameter.numpy())
            if key in statistics
            else (gradients[key], parameter.gradient())
        )
        np.testing.assert_allclose(*found, 1e-4, 1e-6)


def test_apply_is_test_mode_and_training_follows_its_key(net):
    pure, ids = dygraph.PureLayer(net), ints(7, 6)
    found = jax.jit(lambda params: pure.apply(params, ids, drop=0.5))(pure.params)
    draw = jax.jit(
        lambda seed: pure.apply_training(pure.params, ids, 0.5, key=jax.random.key(seed))[0]
    )
    assert draw(1) == draw(1) != draw(2)
    assert net.training and net.norm.training
    net.eval()
    np.testing.assert_allclose(found, net(to_variable(ids), 0.5).numpy(), 1e-5)
    pure.update_layer(pure.params | {"top.bias": np.float32([3])})
    assert net.top.bias.numpy() == 3


def test_bad_input_gives_no_valid_answer(net):
    pure = dygraph.PureLayer(net)
    with pytest.raises(OpError, match="7 is outside"):
        pure.apply(pure.params, np.int64([7]))
    assert np.isnan(jax.jit(pure.apply)(pure.params, np.int64([7])))
    with pytest.raises(FeedError, match=r"'top.bias' must have the shape \[1\]"):
        pure.apply(pure.params | {"top.bias": randn(2)}, np.int64([0]))
    np.testing.assert_equal(dygraph.PureLayer(net).params, pure.params)
