"""int64 arithmetic is exact for a caller in JAX's default 32-bit mode, or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.bridge.x64 import in_x64
from tests.runtime.networks import CROSS, ROWS, TABLE, cross, inference, row_of


@pytest.fixture(autouse=True)
def in_32_bits():
    with jax.enable_x64(False):
        yield


@pytest.fixture(scope="module")
def crossing():
    return inference(lambda: row_of(cross() % 1000))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_a_feature_cross_reads_the_right_row(crossing, wrap, array):
    feed = {name: array(x) for name, x in CROSS.items()}
    assert wrap(crossing.apply)(crossing.params, feed)[0].ravel().tolist() == ROWS
    assert crossing.run(feed)[0].ravel().tolist() == ROWS


def test_under_vmap_and_in_training_mode(crossing):
    singles = {name: x[:, None] for name, x in CROSS.items()}
    (rows,) = jax.vmap(crossing.apply, (None, 0))(crossing.params, singles)
    (trained,), _ = jax.jit(crossing.apply_training)(crossing.params, CROSS, jax.random.key(0))
    assert rows.ravel().tolist() == trained.ravel().tolist() == ROWS


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd, lambda f: jax.jit(jax.grad(f))])
def test_the_gradient_reaches_the_right_row(crossing, differentiate):
    loss = differentiate(lambda params: jnp.sum(crossing.apply(params, CROSS)[0] ** 2))
    expected = np.zeros_like(TABLE)
    expected[ROWS] = 2 * TABLE[ROWS]
    np.testing.assert_array_equal(loss(crossing.params)["table"], expected)


def test_a_run_is_not_given_what_a_32_bit_trace_made_of_its_feed(crossing, xla):
    feed = {name: x.copy() for name, x in CROSS.items()}
    holding = jax.jit(lambda: feed["user"] + jnp.asarray(feed["item"]) + jnp.asarray(feed["user"]))
    holding()
    model = fluidjax.Model(crossing.program, crossing.params)
    assert model.run(feed)[0].ravel().tolist() == ROWS


def test_a_result_past_32_bits_raises_or_is_spoiled():
    model = inference(cross)
    with pytest.raises(fluidjax.FluidError, match=r"holds 9000270008,.*enable_x64"):
        model.apply({}, CROSS)
    assert (jax.jit(model.apply)({}, CROSS)[0] == -(2**31)).all()
    with jax.enable_x64():
        assert model.apply({}, CROSS)[0].tolist() == [[5000150007], [9000270008]]


def test_an_id_is_not_cut_into_range():
    model = inference(lambda: row_of(fluid.data("ids", [None, 1], "int64") * 65536))
    with pytest.raises(fluidjax.FluidError, match="4294967296 is outside"):
        model.apply(model.params, {"ids": [[65536]]})


@pytest.mark.parametrize("fold", [lambda x: x % 1000, lambda x: fluid.layers.hash(x, 1000)])
def test_raw_ids_that_jit_may_have_cut_are_refused(fold):
    ids = {"ids": np.int64([[1007], [345]])}
    model = inference(lambda: fold(fluid.data("ids", [None, 1], "int64")))
    with pytest.raises(fluidjax.FluidError, match=r"'ids'.*enable_x64"):
        jax.jit(model.apply)({}, ids)
    np.testing.assert_array_equal(jax.jit(lambda: model.apply({}, ids))(), model.run(ids))


def test_a_weight_that_jit_would_cut_is_refused():
    def network():
        ones = fluid.initializer.Constant(1)
        prime = fluid.layers.create_parameter([1], "int64", attr=fluid.ParamAttr("prime", ones))
        return fluid.data("ids", [None, 1], "int64") * prime % 1000

    model = inference(network, prime=np.int64([2654435761]))
    with pytest.raises(fluidjax.FluidError, match=r"'prime'.*enable_x64"):
        jax.jit(model.apply)(model.params, {"ids": np.int64([[1]])})


def test_a_gradient_passes_an_op_on_the_host():
    def network():
        x = fluid.data("x", [None])
        return fluid.layers.gather_nd(x, fluid.layers.where(x > 0))

    model = inference(network)
    gradient = jax.grad(lambda x: model.apply({}, {"x": x})[0].sum())(jnp.float32([1, -2, 3]))
    assert gradient.tolist() == [1, 0, 1]


@pytest.mark.parametrize("devices", [0, 2])
def test_a_step_trains_the_right_row(devices):
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        loss = fluid.layers.mean(row_of(cross() % 1000, is_sparse=True))
        fluid.optimizer.SGD(fluid.layers.piecewise_decay([5], [1.0, 0.1])).minimize(loss)
    if devices:
        step = fluidjax.DataParallelStep(main, loss, devices=devices)
    else:
        step = fluidjax.TrainStep(main)
    train, batch = jax.jit(step), step.shard(CROSS) if devices else CROSS
    state, _ = train(step.init(startup), batch)
    expected = TABLE.copy()
    expected[ROWS] -= 0.5
    np.testing.assert_array_equal(state.variables["table"], expected)

    # The schedule's counter is int64 too.
    full, _ = train(step.init(startup, {"@LR_DECAY_COUNTER@": np.int64([2**31 - 1])}), batch)
    assert full.step == 0
    np.testing.assert_array_equal(full.variables["table"], TABLE)


def test_loops_and_second_derivatives_in_x64():
    def cubed(w, key):
        def body():
            picked = w[key.astype("int64") * 100003 % 4]
            return jax.lax.scan(lambda y, _: (y * picked, None), jnp.float32(1), length=3)[0]

        return in_x64(body)

    hessian = jax.jit(jax.hessian(cubed))(jnp.arange(4.0), 50001)
    np.testing.assert_array_equal(hessian, np.diag([0, 0, 0, 18]))
