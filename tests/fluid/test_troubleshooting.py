"""What people reach for when they are stuck."""

import numpy as np
import pytest

from fluidjax import FluidError, fluid
from fluidjax.fluid import layers


def test_a_checkpoint_with_other_numbers_shows_its_names(tmp_path):
    def build():
        with fluid.program_guard(program := fluid.Program()):
            layers.fc(fluid.data("x", [None, 3]), 2)
        return program

    executor, first = fluid.Executor(), build()
    executor.run(fluid.default_startup_program())
    fluid.io.save_persistables(executor, tmp_path / "files", first)
    fluid.save(first, tmp_path / "pickled")
    with pytest.raises(FluidError, match=r"fc_1\.b_0.*has 'fc_0\.b_0'.*unique_name\.guard"):
        fluid.io.load_persistables(executor, tmp_path / "files", build())
    with pytest.raises(FluidError, match=r"'fc_0\.[bw]_0'"):
        fluid.load(build(), tmp_path / "pickled")


def test_the_summary_counts_one_sample(program, capsys):
    features = layers.conv2d(fluid.data("x", [None, 2, 6, 6]), 4, 3, act="relu")
    loss = layers.mean(layers.fc(layers.pool2d(features, 2, pool_stride=2), 5))
    fluid.optimizer.SGD(0.1).minimize(loss)
    fluid.contrib.summary(program)
    *table, params, flops = capsys.readouterr().out.splitlines()
    assert any("conv2d" in line and "(4, 4, 4)" in line for line in table)
    assert params.startswith(f"Total PARAMs: {4 * 18 + 4 + 16 * 5 + 5}(")
    assert flops.startswith(f"Total FLOPs: {64 * 36 + 64 + 16 * 4 + 5 * 32}(")
    types, pairs = map(dict, fluid.contrib.op_freq_statistic(program))
    assert (types["sgd"], pairs["relu->pool2d"]) == (4, 1)


def test_the_predictor_saves_its_model(tmp_path):
    y = layers.fc(fluid.data("x", [None, 2]), 1, param_attr=fluid.initializer.Constant(3))
    fluid.Executor().run(fluid.default_startup_program())
    fluid.io.save_inference_model(tmp_path / "first", ["x"], [y], None)
    create, Config = fluid.core.create_paddle_predictor, fluid.core.AnalysisConfig
    create(Config(tmp_path / "first")).SaveOptimModel(tmp_path / "second")
    config = Config(tmp_path / "second/model", tmp_path / "second/params")
    x = [fluid.core.PaddleTensor(np.float32([[1, 2.001]]))]
    assert create(config).run(x)[0].as_ndarray() == pytest.approx(9.003)
    config.enable_mkldnn_bfloat16()
    assert create(config).run(x)[0].as_ndarray() == 9


def test_a_label_declared_without_its_dtype():
    """The losses are Fluid 1.8.5's."""
    loss = layers.cross_entropy(layers.data("chances", [2]), layers.data("label", [1]))
    feed = {"chances": np.float32([[0.25, 0.75], [0.5, 0.5]]), "label": np.int64([[1], [0]])}
    (found,) = fluid.Executor().run(feed=feed, fetch_list=[loss])
    np.testing.assert_allclose(found, [[0.28768], [0.69315]], atol=1e-5)


def test_weight_decay_apart_from_the_gradient():
    w = layers.create_parameter([1], "float32", default_initializer=fluid.initializer.Constant(2))
    decayed = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.SGD)
    decayed(0.25, learning_rate=0.1).minimize(layers.square(w))
    fluid.Executor().run(fluid.default_startup_program())
    assert fluid.Executor().run(fetch_list=[w])[0] == pytest.approx(2 * 0.75 - 0.1 * 4)


@pytest.mark.covers("check_finite")
def test_the_op_that_makes_a_nan_is_named(tier, monkeypatch):
    monkeypatch.setenv("FLAGS_check_nan_inf", "0")
    w = layers.create_parameter([1], "float32", default_initializer=fluid.initializer.Constant(1))
    loss = layers.mean(layers.sqrt(fluid.data("x", [None, 1], lod_level=1) * w))
    fluid.optimizer.SGD(0.0).minimize(loss)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())

    def step(*rows):
        x = fluid.create_lod_tensor(np.float32(rows)[:, None], [[len(rows)]], None)
        return executor.run(feed={"x": x}, fetch_list=[loss])[0]

    assert step(1, 4, 16) == pytest.approx(7 / 3)
    fluid.set_flags({"FLAGS_check_nan_inf": True})
    for x, culprit in (-1, "sqrt"), (0, "sqrt_grad"):
        with pytest.raises(FluidError, match=f"{culprit} wrote NaN or infinity"):
            step(1, 4, x)
    assert step(1, 4, 16) == pytest.approx(7 / 3)


def test_the_flag_reaches_into_loops_and_onto_several_devices(program, monkeypatch):
    monkeypatch.setenv("FLAGS_check_nan_inf", "true")
    start = [layers.zeros([1], "int64"), fluid.data("x", [None, 1])]
    three = layers.fill_constant([1], "int64", 3)
    _, y = layers.while_loop(lambda i, x: i < three, lambda i, x: [i + 1, layers.log(x)], start)
    for each in (
        program,
        fluid.CompiledProgram(program).with_data_parallel(places=fluid.cpu_places(2)),
    ):
        with pytest.raises(FluidError, match="log wrote NaN"):
            fluid.Executor().run(each, {"x": np.float32([[99], [2]])}, [y])


def test_a_feed_may_lack_its_last_axes():
    """The values are Fluid 1.8.5's."""
    chances, label = fluid.data("chances", [None, 2]), fluid.data("label", [None, 1], "int64")
    loss = layers.mean(layers.cross_entropy(chances, label))
    doubled = layers.scale(fluid.data("rate", [1]), 2.0)
    feed = {"chances": np.float32([[0.25, 0.75], [0.5, 0.5]]), "label": np.int64([1, 0])}
    executor = fluid.Executor()
    for rate in 3, np.int64(3), np.array(3, "float32"), np.array(3, "float32"):
        found = executor.run(feed=feed | {"rate": rate}, fetch_list=[loss, doubled])
        np.testing.assert_allclose(found, [[0.49041], [6]], atol=1e-5)


def test_sequences_have_any_number_of_rows():
    total = layers.reduce_sum(fluid.data("x", [2, 1], lod_level=1))
    x = fluid.create_lod_tensor(np.ones((3, 1), "float32"), [[1, 2]], None)
    assert fluid.Executor().run(feed={"x": x}, fetch_list=[total]) == [3]


def test_a_list_of_ids_feeds_a_variable_without_a_last_axis():
    ids = layers.assign(fluid.data("ids", [None], "int64", lod_level=1))
    feed = {"ids": fluid.create_lod_tensor([[4, 5], [6]], [[2, 1]], None)}
    assert fluid.Executor().run(feed=feed, fetch_list=[ids])[0].tolist() == [4, 5, 6]


def test_a_tensor_tells_its_type_place_and_elements():
    (tensor,) = fluid.Executor().run(
        fetch_list=[layers.range(3, 6, 1, "float32")], return_numpy=False
    )
    assert (tensor._dtype(), tensor._get_float_element(1)) == (fluid.core.VarDesc.VarType.FP32, 4)
    assert tensor._place() == fluid.CPUPlace()
