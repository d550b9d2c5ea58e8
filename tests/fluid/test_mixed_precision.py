import ml_dtypes
import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.fluid import layers
from fluidjax.fluid.contrib.mixed_precision import AutoMixedPrecisionLists, decorate
from fluidjax.fluid.incubate.fleet.collective import DistributedStrategy, fleet

# Narrowed, these have products that bfloat16 holds exactly: XLA may skip the rounding of a result.
X = np.float32([[1.001, 2.003], [0.5005, -1.501]])
W = np.float32([[1.251], [-0.5005]])


def narrow(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def network():
    start = fluid.ParamAttr("w", fluid.initializer.NumpyArrayInitializer(W))
    y = layers.fc(fluid.data("x", [None, 2]), 1, param_attr=start, bias_attr=False)
    return y, layers.reduce_sum(y)


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def weights(name="w"):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def test_products_are_narrow_and_weights_are_not(tier, tmp_path):
    y, loss = network()
    optimizer = decorate(fluid.optimizer.SGD(0.001))
    optimizer.minimize(loss)
    executor = started()
    fluid.io.save_inference_model(tmp_path, ["x"], [y], executor)
    found, scaled = executor.run(feed={"x": X}, fetch_list=[y, optimizer.get_scaled_loss()])
    np.testing.assert_array_equal(found, narrow(narrow(X) @ narrow(W)))
    np.testing.assert_allclose(scaled, found.sum() * 2**15, rtol=1e-6)
    np.testing.assert_allclose(weights(), W - 0.001 * narrow(narrow(X).sum(0))[:, None], rtol=1e-6)
    saved, _, fetches = fluid.io.load_inference_model(tmp_path, executor)
    np.testing.assert_allclose(executor.run(saved, {"x": X}, fetches)[0], X @ W, rtol=1e-6)


@pytest.mark.parametrize(
    "lists", [{"custom_black_list": ["mul"]}, {"custom_black_varnames": ["w"]}]
)
def test_the_lists_choose_the_ops(lists):
    y, _ = network()
    z = layers.tanh(y)
    lists = AutoMixedPrecisionLists(["tanh"], **lists)
    decorate(fluid.optimizer.SGD(0.0), lists).minimize(layers.mean(z))
    y, z = started().run(feed={"x": X}, fetch_list=[y, z])
    np.testing.assert_allclose(y, X @ W, rtol=1e-6)
    np.testing.assert_array_equal(z, narrow(np.tanh(narrow(y))))


def test_the_scale_follows_the_gradients_as_in_fluid(tier):
    """The scales are those of Fluid 1.8.5, with no op narrowed."""
    optimizer = decorate(fluid.optimizer.SGD(1.0), None, 8.0, 1, 1, 2.0, 0.25)
    optimizer.minimize(network()[1])
    executor, scales = started(), []
    for x in 1, 1, 1, np.inf, np.inf, np.inf, 1:
        executor.run(feed={"x": np.float32([[x, 0]])})
        scales.append(weights(optimizer.get_loss_scaling().name).item())
    assert scales == [8, 16, 16, 16, 4, 4, 4]
    np.testing.assert_allclose(weights(), W - [[4], [0]], rtol=1e-6)


def test_a_sparse_gradient_stays_sparse():
    table = fluid.ParamAttr("w", fluid.initializer.Constant(1))
    rows = fluid.embedding(fluid.data("ids", [None], "int64"), [3, 1], True, param_attr=table)
    decorate(fluid.optimizer.Adam(0.5, lazy_mode=True)).minimize(layers.mean(rows))
    executor = started()
    executor.run(feed={"ids": np.int64([0])})
    first = weights()
    executor.run(feed={"ids": np.int64([1])})
    assert weights()[0] == first[0] < 1 and weights()[1] < 1


@pytest.mark.parametrize("strategy", list(fluid.BuildStrategy.ReduceStrategy))
def test_one_devices_overflow_stops_them_all(program, strategy):
    _, loss = network()
    decorate(fluid.optimizer.SGD(1.0)).minimize(loss)
    executor, places = started(), fluid.cpu_places(2)
    parallel = fluid.CompiledProgram(program, fluid.BuildStrategy(strategy))
    parallel.with_data_parallel(loss.name, places=places)
    for x in [[1, 2], [3, np.inf]], [[1, 2], [3, 4]]:
        executor.run(parallel, {"x": np.float32(x)}, [loss])
    np.testing.assert_allclose(weights(), W - [[2], [3]], rtol=1e-6)


def test_fleet_uses_it(program):
    y, loss = network()
    fleet.init()
    strategy = DistributedStrategy(use_amp=True, forward_recompute=True, recompute_checkpoints=[y])
    fleet.distributed_optimizer(fluid.optimizer.SGD(0.0), strategy).minimize(loss)
    (found,) = started().run(fleet.main_program, {"x": X}, [y])
    np.testing.assert_array_equal(found, narrow(narrow(X) @ narrow(W)))
    assert program.global_block().ops[0].attr("op_checkpoint")
