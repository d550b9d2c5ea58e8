"""What is passed in is borrowed, what comes back is the caller's, and a scope loses nothing."""

import signal
import threading

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import demo, fluid
from fluidjax.runtime.scope import Scope

layers = fluid.layers
pytestmark = pytest.mark.usefixtures("fresh")


def value_of(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def counting():
    """A program in which each step takes 1 from all of `w` and of `b`."""
    zero = fluid.initializer.Constant(0)
    attrs = [fluid.ParamAttr(name, zero) for name in "wb"]
    loss = layers.reduce_sum(layers.fc(fluid.data("x", [1, 64]), 64, 1, *attrs))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(1.0).minimize(loss)
    return loss, test, {"x": np.ones((1, 64), "float32")}


def aligned(shape):
    """XLA reads such an array where it lies."""
    room = np.empty(np.prod(shape) + 16, "float32")
    start = -room.ctypes.data % 64 // 4
    return room[start : start + np.prod(shape)].reshape(shape)


@pytest.mark.parametrize("fetches", [[], ["x"]])
def test_a_feed_may_be_refilled_once_the_call_returns(fetches):
    x = fluid.data("x", [None, 256])
    total = layers.create_global_var([1], 0.0, "float32", persistable=True, name="total")
    layers.assign(total + layers.reduce_mean(x), total)
    fluid.optimizer.SGD(1e-4).minimize(layers.mean(layers.fc(layers.fc(x, 512, act="tanh"), 512)))
    executor, batch = started(), aligned((128, 256))
    for step in range(20):
        batch[:] = step
        executor.run(feed={"x": batch}, fetch_list=fetches)
    assert value_of("total") == sum(range(20))


def test_a_fed_variable_keeps_its_value_when_the_array_is_refilled():
    kept = layers.create_global_var([16], 0.0, "float32", persistable=True, name="kept")
    executor, given = started(), aligned((16,))
    given[:] = 1
    executor.run(feed={"kept": given}, fetch_list=[kept])
    given[:] = 2
    np.testing.assert_array_equal(value_of("kept"), np.ones(16))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_between_donation_and_storing_waits_for_the_whole_step(monkeypatch, number):
    loss, _, feed = counting()
    executor, write, seen = started(), Scope.write, []

    def handler(*_):
        seen.extend(value_of(name).mean() for name in "wb")
        raise KeyboardInterrupt

    def interrupted_write(*arguments):
        monkeypatch.undo()
        signal.raise_signal(number)
        write(*arguments)

    executor.run(feed=feed, fetch_list=[loss])
    earlier = signal.signal(number, handler)
    monkeypatch.setattr(Scope, "write", interrupted_write)
    try:
        with pytest.raises(KeyboardInterrupt):
            executor.run(feed=feed, fetch_list=[loss])
    finally:
        assert signal.signal(number, earlier) is handler
    assert seen == [-2, -2]


def test_threads_evaluate_save_and_train_on_one_scope():
    loss, test, feed = counting()
    executor, scope, main = started(), fluid.global_scope(), fluid.default_main_program()
    seen = []

    def evaluate():
        for _ in range(100):
            seen.append(executor.run(test, feed, [loss], scope=scope)[0].item())
            saved = scope.snapshot("wb")
            seen.append(float(saved["w"].sum() + saved["b"].sum()))

    def train():
        for _ in range(100):
            executor.run(main, feed, [loss], scope=scope)

    threads = [threading.Thread(target=work) for work in (evaluate, train, train)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    # Each sees the weights of a whole number of steps, and no step is lost.
    assert len(seen) == 200 and not np.mod(seen, 65 * 64).any()
    np.testing.assert_array_equal(value_of("b"), np.full(64, -200))


def test_a_reader_may_run_a_program_on_the_scope_that_waits_for_it():
    x = fluid.data("x", [1, 2])
    loader = fluid.io.DataLoader.from_generator([x], capacity=1, iterable=False)
    loss = layers.mean(layers.fc(x, 1, param_attr=fluid.initializer.Constant(0)))
    fluid.optimizer.SGD(1.0).minimize(loss)
    teacher = fluid.Program()
    with fluid.program_guard(teacher):
        ones = layers.ones([1, 2], "float32")
    executor, scope = started(), fluid.global_scope()
    loader.set_batch_generator(
        lambda: (executor.run(teacher, {}, [ones], scope=scope) for _ in range(5))
    )
    loader.start()
    assert [executor.run(fetch_list=[loss])[0].item() for _ in range(5)] == [0, -3, -6, -9, -12]
    loader.reset()


@pytest.mark.parametrize("through", [layers.assign, lambda x: layers.reshape(x, [64])])
def test_weights_can_be_restored_twice(through):
    loss, _, feed = counting()
    restore = fluid.Program()
    with fluid.program_guard(restore):
        block = restore.global_block()
        best, b = (block.create_var(name=n, shape=[64], persistable=True) for n in ("best", "b"))
        layers.assign(through(best), b)
    executor = started()
    fluid.global_scope().var("best").get_tensor().set(np.full(64, 5, "float32"))
    for _ in range(3):
        executor.run(restore)
        executor.run(feed=feed, fetch_list=[loss])
        assert (value_of("b") == 4).all() and (value_of("best") == 5).all()


def test_a_model_takes_a_read_only_copy_of_a_replaced_parameter():
    model, feed = fluidjax.load(demo.MODEL), {"image": np.load(demo.DATA)["test_images"][:4]}
    name = "batch_norm_0.w_0"
    (before,) = model.run(feed)
    model.params[name] = mine = np.array(model.params[name])
    model.run(feed)
    with pytest.raises(ValueError, match="read-only"):
        model.params[name][:] = 0
    mine[:] = 0
    np.testing.assert_array_equal(model.run(feed)[0], before)
    model.params[name] = mine
    (expected,) = model.apply(model.params, feed)
    assert not np.allclose(expected, before)
    np.testing.assert_allclose(model.run(feed)[0], expected, atol=1e-5)


def test_a_sparse_table_is_updated_where_it_lies():
    ids = fluid.data("ids", [None, 1], "int64")
    ones = fluid.ParamAttr("table", fluid.initializer.Constant(1.0))
    found = layers.embedding(ids, [100_000, 8], is_sparse=True, param_attr=ones)
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(found))
    executor, addresses = started(), set()
    for _ in range(4):
        executor.run(feed={"ids": np.int64([[0]])}, fetch_list=[found])
        addresses.add(np.asarray(fluid.global_scope().read("table")).ctypes.data)
    assert len(addresses) == 1
    assert sum(x.shape == (100_000, 8) for x in jax.live_arrays()) <= 1
    np.testing.assert_array_equal(value_of("table")[:2, 0], [-3, 1])
