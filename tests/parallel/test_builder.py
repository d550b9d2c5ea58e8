import re

import jax
import numpy as np
import pytest

from fluidjax import FluidError, fluid
from fluidjax.fluid import layers
from fluidjax.ir import Graph
from fluidjax.parallel.builder import create_builder
from tests.parallel import regression
from tests.parallel.regression import START, assert_close, on_places, started, value

REDUCE = fluid.BuildStrategy.ReduceStrategy.Reduce
SCALES = fluid.BuildStrategy.GradientScaleStrategy


def network(optimizer):
    hidden = layers.batch_norm(layers.fc(fluid.data("x", [-1, 7]), 8))
    loss = layers.mean(layers.square(layers.fc(hidden, 8)))
    optimizer.minimize(loss)
    return loss


def builder(loss, **settings):
    return create_builder(fluid.cpu_places(2), loss.name, [], fluid.BuildStrategy(**settings))


def graph():
    return Graph(fluid.default_main_program().global_block())


def types(loss, **settings):
    return [op.type for op in builder(loss, **settings)(graph()).ops]


def test_gradients_are_summed_before_clipping_and_regularisation():
    clip, decay = fluid.clip.GradientClipByNorm(1.0), fluid.regularizer.L2Decay(0.1)
    loss = network(fluid.optimizer.Momentum(0.1, 0.9, regularization=decay, grad_clip=clip))
    fused = types(loss)
    assert fused.count("sum_gradients") == fused.count("divide_by_devices") == 1
    assert fused.index("sum_gradients") < fused.index("clip_by_norm") < fused.index("scale")
    assert fused.count("unless_idle") == 2
    assert types(loss, fuse_all_reduce_ops=False).count("sum_gradients") == 6
    assert "divide_by_devices" not in types(loss, gradient_scale_strategy=SCALES.One)
    sharded = types(loss, reduce_strategy=REDUCE)
    assert (sharded.count("take_shard"), sharded.count("gather_shards")) == (12, 6)


@pytest.mark.covers("divide_by_devices share_checks sum_gradients")
def test_the_compiled_step_has_one_all_reduce_and_no_dense_table_gradient(monkeypatch):
    steps = []

    def plain_jit(function, platform, training, **settings):
        def call(*arguments):
            steps.append(jax.jit(function, **settings).lower(*arguments).compile())
            return steps[-1](*arguments)

        return call

    monkeypatch.setattr("fluidjax.parallel.replicas.jit_with_cpu_options", plain_jit)
    ids = fluid.data("ids", [-1, 1], "int64")
    loss = layers.mean(layers.fc(layers.embedding(ids, [1000, 4], is_sparse=True), 3))
    fluid.optimizer.SGD(0.1).minimize(loss)
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    started().run(program, {"ids": np.zeros((4, 1), "int64")})
    compiled = steps[-1]  # after those that deal out the table
    (summed,) = re.findall(r"= (.*f32.*) all-reduce\(", compiled.as_text())
    assert "f32[15]" in summed and " all-to-all(" in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < 1000 * 4 * 4


@pytest.mark.covers("gather_shards take_shard")
def test_reduce_lowers_the_optimizers_memory_and_trains_the_same():
    loss = network(fluid.optimizer.Adam(0.1))
    executor, scope = started(), fluid.global_scope()
    start = {name: value(name) for name in scope.local_var_names()}
    feed = {"x": np.random.default_rng(0).normal(size=(16, 7)).astype("f")}
    moment = "fc_0.w_0_moment1_0"

    def train(**settings):
        for name, array in start.items():
            scope.write(name, array)
        program = on_places(4, loss, **settings)
        fetched = [executor.run(program, feed, [moment]) for _ in range(2)][-1][0]
        held = [scope.read(name).stacked.addressable_shards for name in start if "moment" in name]
        sizes = [sum(shard.data.nbytes for shard in shards) for shards in zip(*held, strict=True)]
        return sizes, [value("fc_0.w_0"), value(moment), *np.split(fetched, 4)]

    whole, expected = train()
    sharded, actual = train(reduce_strategy=REDUCE)
    # Two moments of a 7 x 8 and an 8 x 8 matrix, and of four vectors; 7 rows are padded to 8.
    assert (whole, sharded) == ([2 * 4 * (56 + 64 + 32)] * 4, [2 * 4 * (16 + 16 + 8)] * 4)
    assert_close(actual, expected)


def test_a_customized_scale_is_fed():
    loss = regression.build()
    executor = started()
    program = on_places(2, loss, gradient_scale_strategy=SCALES.Customized)
    shares = regression.split(batch := regression.batch(4), [2, 2])
    with pytest.raises(FluidError, match="@GRAD' must be fed"):
        executor.run(program, batch)
    executor.run(program, batch | {f"{loss.name}@GRAD": np.float32([2, 3])})
    first, second = (regression.gradient(START, share) for share in shares)
    assert_close(value("w"), START - regression.RATE * (2 * first + 3 * second))


@pytest.mark.parametrize("rows", [8, 6])
def test_sync_batch_norm_measures_the_whole_batch(rows):
    def normalize(x):
        frozen = fluid.ParamAttr(trainable=False)
        return layers.batch_norm(x, param_attr=frozen, moving_mean_name="mean")

    loss = regression.build(through=normalize)
    batch = regression.batch(rows)
    started().run(on_places(4, loss, sync_batch_norm=True), batch)

    def reference(w):
        guess = batch["x"] @ w
        return (((guess - guess.mean()) / (guess.var() + 1e-5) ** 0.5 - batch["y"]) ** 2).mean()

    assert_close(value("w"), START - regression.RATE * jax.grad(reference)(START))
    assert_close(value("mean"), 0.1 * (batch["x"] @ START).mean())


@pytest.mark.covers("unless_idle")
def test_an_idle_place_keeps_its_statistics():
    layers.batch_norm(fluid.data("x", [-1, 1]), moving_mean_name="mean")
    executor, program = started(), on_places(2)
    executor.run(program, [{"x": np.float32([[1], [3]])}])
    (means,) = executor.run(program, {"x": np.float32([[1], [-1], [1], [-1]])}, ["mean"])
    assert_close(means, [0.9 * 0.2, 0])


def test_the_checker_rejects_a_cycle():
    loss, cyclic = regression.build(), graph()
    cyclic.ops[0].inputs["X"] = cyclic.ops[1].outputs["Out"]
    with pytest.raises(FluidError, match="cycle"):
        builder(loss)(cyclic)


def test_the_printer_draws_the_graph_before_and_after(tmp_path):
    types(regression.build(), debug_graphviz_path=str(tmp_path / "g"))
    assert "sum_gradients" not in (tmp_path / "g_original_graph").read_text()
    assert '"sum_gradients", shape=rect' in (tmp_path / "g_multi_devices_graph").read_text()
