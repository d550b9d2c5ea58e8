"""What a trace cannot do for `apply`: raise, or draw new random numbers."""

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from tests.runtime.networks import dropping, inference, is_high, row_of

GOOD, BAD = {"ids": np.int32([[3], [700]])}, {"ids": np.int32([[3], [1234]])}


def test_a_bad_id_gives_no_class():
    model = inference(
        lambda: fluid.layers.argmax(row_of(fluid.data("ids", [None, 1], "int64")), axis=1)
    )
    assert jax.jit(model.apply)(model.params, GOOD)[0].tolist() == [0, 0]
    assert (jax.jit(model.apply)(model.params, BAD)[0] < 0).all()


def test_a_bad_id_gives_no_gradient():
    model = inference(lambda: row_of(fluid.data("ids", [None, 1], "int64")))
    gradient = jax.jit(jax.grad(lambda params, feed: model.apply(params, feed)[0].sum()))
    assert np.isnan(gradient(model.params, BAD)["table"][3])


@pytest.mark.parametrize("mapped", [False, True])
def test_a_bad_id_gives_no_boolean(mapped):
    model = inference(is_high)
    apply = jax.jit(jax.vmap(model.apply, (None, 0)) if mapped else model.apply)
    good, bad = ({"ids": x["ids"][:, None] if mapped else x["ids"]} for x in (GOOD, BAD))
    (flags,) = apply(model.params, good)
    assert flags.dtype == bool and flags.ravel().tolist() == [False, True]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="1234 is outside"):
        jax.block_until_ready(apply(model.params, bad))


def test_a_mask_is_not_repeated():
    model, feed = inference(dropping), {"x": np.ones((1, 64), "f")}
    assert not np.array_equal(model.apply({}, feed), model.apply({}, feed))
    with pytest.raises(fluidjax.FluidError, match=r"dropout draws.*`key`"):
        jax.jit(lambda: model.apply({}, feed))()
    for apply in model.apply, lambda *arguments: model.apply_training(*arguments)[0]:
        first, again, other = (jax.jit(apply)({}, feed, jax.random.key(n)) for n in (1, 1, 2))
        assert np.array_equal(first, again) and not np.array_equal(first, other)
