"""DataParallelStep, the pure form."""

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers
from tests.parallel import regression, test_recorded
from tests.parallel.regression import assert_close


def test_it_trains_under_jit_on_batches_of_any_size():
    loss = regression.build()
    step = fluidjax.DataParallelStep(fluid.default_main_program(), loss, [loss], devices=4)
    state, w = step.init(fluid.default_startup_program()), regression.START
    jitted = jax.jit(step, donate_argnums=0)
    for sizes in [2, 2, 2, 2], [2, 2, 1]:
        shares = regression.split(batch := regression.batch(sum(sizes)), sizes)
        state, (losses,) = jitted(state, step.shard(batch))
        assert_close(losses[: len(sizes), 0], [regression.error(w, share) for share in shares])
        assert np.isnan(losses[len(sizes) :]).all()
        assert_close(state.variables["w"], w := regression.descend(w, shares))
    assert state.step == 2
    with pytest.raises(fluidjax.FluidError, match=r"step\.shard"):
        step(state, batch)


@pytest.mark.covers("from_first_device")
def test_it_ends_where_fluid_did():
    case = test_recorded.load("conv_bn_2_allreduce")
    step = fluidjax.DataParallelStep(case.program, case.spec["loss"], devices=2)
    state = step.init({name: tensor.data for name, tensor in case.state.items()})
    for feed, _ in case.steps:
        state, _ = step(state, step.shard(feed))
    for variable, want in case.final.items():
        np.testing.assert_allclose(state.variables[variable], want, **case.tolerance)


def test_share_checks_stops_every_device_even_after_the_update():
    loss = regression.build()
    late = layers.embedding(fluid.data("ids", [-1, 1], "int64"), [4, 2])
    step = fluidjax.DataParallelStep(fluid.default_main_program(), loss, [loss, late], devices=2)
    batch = regression.batch(2) | {"ids": np.array([[0], [9]])}
    state, (losses, _) = step(step.init(fluid.default_startup_program()), step.shard(batch))
    assert state.step == 0 and np.isnan(losses).all()
    for copy in state.variables["w"].addressable_shards:
        assert (copy.data == regression.START).all()
