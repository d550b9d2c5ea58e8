"""Sparse tables split by rows over the devices of one process, against NumPy."""

import re

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, fluid
from fluidjax.fluid import layers
from fluidjax.formats.checkpoints import load_variables
from fluidjax.parallel.tables import SplitTable
from tests.parallel.regression import assert_close, on_places, split, started, value

RATE, DECAY, LIMIT = 0.1, 0.01, 0.05


def start(height):
    return np.random.default_rng(0).normal(size=(height, 2)).astype("f")


def build(optimizer, height, length=-1, **settings):
    """Two slots share a table, and the loss is the mean square of all that they find."""
    table = fluid.ParamAttr("table", fluid.initializer.NumpyArrayInitializer(start(height)))
    slots = [fluid.data(name, [-1, length], "int64") for name in "ab"]
    settings |= {"is_sparse": True, "param_attr": table}
    found = [fluid.embedding(ids, [height, 2], **settings) for ids in slots]
    loss = layers.mean(layers.square(found[0] + 2 * found[1]))
    optimizer.minimize(loss)
    return loss


def gradient(table, shares, padding=None):
    total = np.zeros_like(table)
    for share in shares:
        a, b = (np.where((share[n] == padding)[..., None], 0, table[share[n]]) for n in "ab")
        step = 2 * (a + 2 * b) / a.size / len(shares)
        np.add.at(total, share["a"], step)
        np.add.at(total, share["b"], 2 * step)
    return total


def ids(random, high, *shape):
    return {name: random.integers(0, high, shape) for name in "ab"}


def held(name):
    return fluid.global_scope().read(name)


@pytest.mark.covers("list_rows fetch_rows rows_gradient send_rows")
def test_a_table_trains_saves_and_resumes_in_shards(monkeypatch, tmp_path):
    for module in "values.pieces", "formats.tensors":
        monkeypatch.setattr(f"fluidjax.{module}.PIECE_BYTES", 1000)
    monkeypatch.setattr("fluidjax.ops.split_tables._SMALLEST_ROUND", 40)
    loss = build(fluid.optimizer.Adagrad(RATE), 1001, padding_idx=7)
    executor, program, random = started(), on_places(3, loss), np.random.default_rng(1)
    table, squares = start(1001), 0

    def step(program, batch, sizes):
        nonlocal table, squares
        executor.run(program, batch)
        squares += (g := gradient(table, split(batch, sizes), 7)) ** 2
        table = table - RATE * g / (np.sqrt(squares) + 1e-6)
        assert_close(value("table"), table)

    # All different and on one device, which takes the most rounds; then repeats and padding.
    crowded = np.arange(0, 990, 3).reshape(3, 110)
    step(program, {"a": crowded, "b": crowded[::-1]}, [1, 1, 1])
    step(program, ids(random, 9, 3, 110), [1, 1, 1])
    step(program, {name: 1000 - x for name, x in ids(random, 500, 2, 110).items()}, [1, 1])
    for name in "table", "table_moment_0":
        assert isinstance(held(name), SplitTable) and held(name).stacked.shape == (3, 334, 2)

    bad = ids(random, 9, 3, 110)
    bad["b"][2, 5] = 1001
    with pytest.raises(FluidError, match=r"id 1001 is outside the range \[0, 1001\)"):
        executor.run(program, bad)

    # Neither saving nor loading may make it whole.
    with monkeypatch.context() as patched:
        patched.setattr("fluidjax.values.pieces.Piecewise.__array__", lambda *_, **__: 1 / 0)
        fluid.io.save_persistables(executor, tmp_path)
        fluid.io.save_persistables(executor, tmp_path, filename="all")
        executor.run(program, ids(random, 9, 3, 110))
        fluid.io.load_persistables(executor, tmp_path, filename="all")
    saved = load_variables(tmp_path, ["table", "table_moment_0"])
    assert_close(saved["table"], table)
    assert_close(saved["table_moment_0"], squares)
    (tmp_path / "all").unlink()
    step(on_places(2, loss), ids(random, 1001, 2, 5), [1, 1])


@pytest.mark.covers("own_rows")
def test_clipping_decay_and_shares_of_other_shapes():
    clip, decay = fluid.clip.GradientClipByGlobalNorm(LIMIT), fluid.regularizer.L1Decay(DECAY)
    loss = build(fluid.optimizer.SGD(RATE, regularization=decay, grad_clip=clip), 11)
    random = np.random.default_rng(2)
    shares = [ids(random, 11, 2, 3), ids(random, 11, 1, 5)]
    started().run(on_places(2, loss), shares)
    g = gradient(start(11), shares)
    expected = start(11) - RATE * (g * LIMIT / np.linalg.norm(g) + DECAY * np.sign(start(11)))
    assert isinstance(held("table"), SplitTable)
    assert_close(value("table"), expected)


def test_a_table_that_another_op_reads_stays_whole():
    loss = build(fluid.optimizer.SGD(RATE), 11)
    total = layers.reduce_sum(fluid.default_main_program().global_block().var("table"))
    batch = ids(np.random.default_rng(3), 11, 2, 3)
    (totals,) = started().run(on_places(2, loss), batch, [total])
    expected = start(11) - RATE * gradient(start(11), split(batch, [1, 1]))
    assert_close(totals, [expected.sum()] * 2)


def test_the_pure_step_neither_gathers_nor_copies_a_table():
    height = 40_000
    loss = build(fluid.optimizer.SGD(RATE), height, length=3)
    step = fluidjax.DataParallelStep(fluid.default_main_program(), loss, devices=2)
    state = step.init(fluid.default_startup_program())
    batch = ids(np.random.default_rng(4), height, 4, 3)
    compiled = jax.jit(step, donate_argnums=0).lower(state, step.shard(batch)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < height
    sent = re.findall(r"= (.*) (?:all-to-all|all-gather|all-reduce)\(", compiled.as_text())
    assert sent and max(map(int, re.findall(r"\d+", " ".join(sent)))) < 100
    table = compiled(state, step.shard(batch))[0].variables["table"]
    assert [shard.data.shape for shard in table.addressable_shards] == [(height // 2, 2)] * 2
    assert_close(table, start(height) - RATE * gradient(start(height), split(batch, [2, 2])))
