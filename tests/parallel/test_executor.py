import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, fluid
from fluidjax.fluid import layers
from tests.parallel import regression
from tests.parallel.regression import START, assert_close, descend, on_places, started, value


def test_batches_of_any_size_train_on_the_places_that_they_fill():
    loss = regression.build()
    executor, program, w = started(), on_places(4, loss), START
    for sizes in [2, 2, 2, 2], [2, 2, 2, 1], [2, 2, 1], [1]:
        batch = regression.batch(sum(sizes))
        shares = regression.split(batch, sizes)
        (losses,) = executor.run(program, batch, [loss])
        assert_close(losses, [regression.error(w, share) for share in shares])
        assert_close(value("w"), w := descend(w, shares))


def test_a_list_of_feeds_is_not_split_and_fetches_can_stay_apart():
    loss = regression.build()
    shares = regression.split(regression.batch(4), [1, 3])
    xs, ws = started().run(on_places(2, loss), shares, ["x", "w"], return_merged=False)
    assert [x.tolist() for x in xs] == [share["x"].tolist() for share in shares]
    assert_close(ws, [descend(START, shares)] * 2)


def on_host(x):
    return layers.Print(x, first_n=0, print_phase="forward")


def needing_exact_rows(x):
    return layers.reverse(layers.reverse(x, 0), 0)


@pytest.mark.parametrize("through", [on_host, needing_exact_rows])
def test_ops_that_cannot_run_under_pmap_still_train(through):
    loss = regression.build(fluid.optimizer.Momentum(regression.RATE, 0.0), through)
    executor, w = started(), START
    program = on_places(2, loss, reduce_strategy=fluid.BuildStrategy.ReduceStrategy.Reduce)
    for sizes in [3, 2], [1], [3, 2]:
        batch = regression.batch(sum(sizes))
        executor.run(program, batch, [loss])
        assert_close(value("w"), w := descend(w, regression.split(batch, sizes)))


def test_shares_may_differ_in_other_dimensions():
    ids = fluid.data("ids", [-1, -1], "int64")
    zeros = fluid.ParamAttr("table", fluid.initializer.Constant(0))
    loss = layers.reduce_sum(fluid.embedding(ids, [4, 1], is_sparse=True, param_attr=zeros))
    fluid.optimizer.SGD(1).minimize(loss)
    executor, program = started(), on_places(2, loss)
    feeds = [{"ids": np.array([[0, 1, 1]])}, {"ids": np.array([[1, 3]])}]
    executor.run(program, feeds, [loss])
    assert value("table").ravel().tolist() == [-0.5, -1.5, 0, -0.5]
    with pytest.raises(FluidError, match="return_merged=False"):
        executor.run(program, feeds, [ids])


@pytest.mark.parametrize("through", [lambda x: x, on_host])
def test_a_failure_on_one_place_changes_nothing_on_any(through):
    ids = fluid.data("ids", [-1, 1], "int64")
    loss = layers.mean(through(layers.embedding(ids, [4, 2], is_sparse=True, param_attr="table")))
    fluid.optimizer.SGD(1).minimize(loss)
    executor, program = started(), on_places(2, loss)
    before = value("table")
    with pytest.raises(FluidError, match="id 9 is outside"):
        executor.run(program, {"ids": np.array([[0], [9]])}, [loss])
    (tables,) = executor.run(program, {"ids": np.array([[1], [1]])}, ["table"])
    assert_close(tables, np.tile(before - [[0], [0.5], [0], [0]], (2, 1)))


def test_the_scope_can_be_read_written_and_saved_between_steps(tmp_path):
    loss = regression.build()
    executor, program = started(), on_places(2, loss)
    batch = regression.batch(4)
    w = descend(START, regression.split(batch, [2, 2]))
    executor.run(program, batch)
    compiled = fluidjax.compilation_count()
    fluid.io.save_persistables(executor, tmp_path, program)
    fluid.global_scope().find_var("w").get_tensor().set(START, fluid.CPUPlace())
    executor.run(program, batch)
    assert_close(value("w"), w)
    executor.run(program, batch)
    assert fluidjax.compilation_count() == compiled
    fluid.io.load_persistables(executor, tmp_path)
    executor.run(program, batch)
    assert_close(
        executor.run(feed=batch, fetch_list=[loss])[0], regression.error(descend(w, [batch]), batch)
    )


def test_inference_joins_nested_sequences_and_uses_fewer_places():
    x = fluid.data("x", [-1, 1], lod_level=2)
    pooled = layers.sequence_pool(x, "sum")
    rows = np.arange(7, dtype="f")[:, None]
    feed = {"x": fluid.create_lod_tensor(rows, [[2, 1, 1], [1, 2, 3, 1]], fluid.CPUPlace())}
    executor = started()
    for count in 2, 4:
        (sums,) = executor.run(on_places(count), feed, [pooled], return_numpy=False)
        assert np.array(sums).ravel().tolist() == [0, 3, 12, 6]
        assert sums.recursive_sequence_lengths() == [[2, 1, 1]]


def test_ragged_batches_share_a_few_compilations():
    pooled = layers.sequence_pool(fluid.data("x", [-1, 1], lod_level=1), "sum")
    executor, program, random = started(), on_places(2), np.random.default_rng(0)
    before = fluidjax.compilation_count()
    for lengths in random.integers(1, 30, (40, 16)):
        x = fluidjax.Ragged.from_lengths(np.ones((lengths.sum(), 1), "f"), lengths)
        assert executor.run(program, {"x": x}, [pooled])[0].ravel().tolist() == lengths.tolist()
    assert fluidjax.compilation_count() - before <= 4


def test_each_place_and_step_draws_other_numbers():
    dropped = layers.dropout(fluid.data("x", [-1, 64]), 0.5, seed=7)
    executor, program = started(), on_places(4)
    draws = [executor.run(program, {"x": np.ones((4, 64), "f")}, [dropped])[0] for _ in range(2)]
    assert len(np.unique(np.concatenate(draws), axis=0)) == 8


def test_each_place_reads_its_own_batch():
    variables = [fluid.data("x", [-1, 4]), fluid.data("y", [-1, 1])]
    loader = fluid.io.DataLoader.from_generator(variables, capacity=4, iterable=False)
    loss = regression.build()
    shares = regression.split(regression.batch(6), [2, 2, 2])
    loader.set_batch_generator(lambda: iter(shares))
    executor, program = started(), on_places(2, loss)
    loader.start()
    executor.run(program)
    with pytest.raises(fluid.core.EOFException):
        executor.run(program)
    loader.reset()
    assert_close(value("w"), descend(START, shares[:2]))


def test_parallel_executor_takes_its_places_from_cpu_num(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "2")
    loss, scope = regression.build(), fluid.Scope()
    fluid.Executor().run(fluid.default_startup_program(), scope=scope)
    train = fluid.ParallelExecutor(False, loss.name, scope=scope)
    for_test = fluid.default_main_program().clone(for_test=True)
    test = fluid.ParallelExecutor(False, main_program=for_test, share_vars_from=train)
    shares = regression.split(batch := regression.batch(4), [2, 2])
    train.run([], feed=batch)
    errors = [regression.error(descend(START, shares), share) for share in shares]
    assert train.device_count == 2
    assert_close(test.run([loss.name], batch)[0], errors)


def test_mistakes_raise_before_anything_runs():
    loss = regression.build()
    executor, batch, main = started(), regression.batch(4), fluid.default_main_program()
    misnamed = fluid.CompiledProgram(main).with_data_parallel("mean_0.tmp_9")
    for program, feed, message in [
        (misnamed, batch, "loss is unknown.*mean_0.tmp_0"),
        (on_places(2), batch, "needs its loss_name"),
        (on_places(2, loss, num_trainers=2), batch, "fluidjax launch"),
        (on_places(2, loss), [batch] * 3, "3 feeds were given for 2"),
        (on_places(2, loss), [batch, {"x": batch["x"]}], "feed 1 has"),
        (on_places(2, loss), batch | {"y": batch["y"][:1]}, "'y' has enough rows for 1"),
        (on_places(2, loss), regression.batch(0), "'x' is empty"),
        (on_places(2, loss), batch | {"x": batch["y"]}, "'x' takes the shape"),
    ]:
        with pytest.raises(FluidError, match=message):
            executor.run(program, feed, [loss])
    with pytest.raises(FluidError, match="CPU_NUM=64"):
        fluid.cpu_places(64)
    assert (value("w") == START).all()


def test_a_place_that_decodes_nothing_adds_no_row():
    decoded = layers.ctc_greedy_decoder(fluid.data("scores", [-1, 3], lod_level=1), blank=0)
    scores = fluidjax.Ragged.from_lengths(np.eye(3, dtype="float32")[[0, 0, 1, 2]], [2, 2])
    (result,) = started().run(on_places(2, None), {"scores": scores}, [decoded], return_numpy=False)
    assert (result.lod(), np.array(result).ravel().tolist()) == ([[0, 0, 2]], [1, 2])


@pytest.mark.covers("mean_over_trainers")
def test_a_trainer_program_refuses_to_run_without_the_other_trainers():
    regression.build()
    executor, transpiler = started(), fluid.DistributeTranspiler()
    transpiler.transpile(0, pservers="127.0.0.1:1", trainers=2)
    with pytest.raises(FluidError, match="transpiled for 2 trainers"):
        executor.run(transpiler.get_trainer_program(wait_port=False), regression.batch(2))
    assert (value("w") == START).all()
