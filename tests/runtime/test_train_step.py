import re

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.ir import Program
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.scope import Scope
from tests.recordings import load, scope_of


def stacked(feeds):
    return jax.tree.map(lambda *xs: np.stack(xs), *feeds)


def assert_same(state, other):
    jax.tree.map(np.testing.assert_array_equal, state, other)


def scan(step, state, feeds):
    """A recording's last batch is smaller than the others."""
    state, early = jax.lax.scan(step, state, stacked(feeds[:-1]))
    state, last = step(state, feeds[-1])
    return state, [np.concatenate([a, b[None]]) for a, b in zip(early, last, strict=True)]


def test_a_scan_follows_paddle():
    run = load("v2_mlp_adamw")
    step = fluidjax.TrainStep(run.program, next(iter(run.fetches[0])))
    state, fetches = scan(step, step.init(run.state), run.feeds)
    for got, expected in zip(fetches, step.fetch_names, strict=True):
        np.testing.assert_allclose(got, [each[expected] for each in run.fetches], **run.tolerance)
    for variable, expected in run.final.items():
        np.testing.assert_allclose(state.variables[variable], expected, **run.tolerance)
    assert state.step == len(run.feeds)
    assert sorted(step.feed_names) == sorted(run.feeds[0])


def test_ragged_batches_share_one_donating_compilation():
    run = load("sentiment_conv")
    loss = next(iter(run.fetches[0]))
    step = fluidjax.TrainStep(run.program, loss)
    jitted, state = jax.jit(step, donate_argnums=0), step.init(run.state)
    before = fluidjax.compilation_count()
    for feed, fetches in zip(run.feeds[:-1], run.fetches, strict=False):
        batch = {n: x.padded(128, 32) if hasattr(x, "padded") else x for n, x in feed.items()}
        given, (state, [got]) = state, jitted(state, batch)
        np.testing.assert_allclose(got, fetches[loss], **run.tolerance)
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(given.variables))
    assert fluidjax.compilation_count() == before + 1


def test_a_state_does_not_share_buffers_with_its_scope():
    run = load("optimizer_adam")
    scope = scope_of(run.state)
    Executor().run(run.program, run.feeds[0], scope=scope)
    step = fluidjax.TrainStep(run.program, next(iter(run.fetches[0])))
    _, [loss] = jax.jit(step, donate_argnums=0)(step.init(scope), run.feeds[1])
    [again] = Executor().run(run.program, run.feeds[1], step.fetch_names, scope=scope)
    for got in loss, again:
        np.testing.assert_allclose(got, run.fetches[1][step.fetch_names[0]], **run.tolerance)


def noisy_programs(seed=0):
    """`total += dropout(x)`, with `total` drawn at random to begin with."""
    main, startup = Program(), Program()
    main.random_seed = startup.random_seed = seed
    for block in main.global_block(), startup.global_block():
        block.add_var("total", [64], persistable=True)
    startup.global_block().add_op("uniform_random", {}, {"Out": ["total"]}, {"shape": [64]})
    block = main.global_block()
    for name in "x", "kept":
        block.add_var(name, [64])
    block.add_op("dropout", {"X": ["x"]}, {"Out": ["kept"]})
    block.add_op("sum", {"X": ["total", "kept"]}, {"Out": ["total"]})
    return main, startup


ONES = {"x": np.ones(64, np.float32)}


def test_random_numbers_are_fresh_at_each_step_and_follow_the_seed():
    main, startup = noisy_programs()
    step = fluidjax.TrainStep(main, "kept")
    runs = [jax.lax.scan(step, step.init(startup, seed=s), stacked([ONES] * 3)) for s in (1, 1, 2)]
    assert_same(runs[0], runs[1])
    assert len({mask.tobytes() for run in runs[1:] for mask in np.asarray(run[1][0])}) == 6
    assert not np.array_equal(*(step.init(startup, seed=s).variables["total"] for s in (1, 2)))


def test_a_seeded_program_draws_alike_in_an_executor_and_in_a_step():
    main, startup = noisy_programs(seed=7)
    scope, executor = Scope(), Executor()
    executor.run(startup, scope=scope)
    masks = [executor.run(main, ONES, "kept", scope=scope)[0] for _ in range(3)]
    step = fluidjax.TrainStep(main, "kept")
    state, [scanned] = jax.lax.scan(step, step.init(startup), stacked([ONES] * 3))
    np.testing.assert_array_equal(scanned, masks)
    np.testing.assert_array_equal(state.variables["total"], scope.read("total"))


def test_a_resumed_run_ends_bit_for_bit_where_an_unbroken_one_does(tmp_path):
    main, startup = noisy_programs()
    step = fluidjax.TrainStep(main)
    halfway, _ = step(step.init(startup, seed=5), ONES)
    step.save(tmp_path, halfway)
    assert_same(step(step.init(startup, tmp_path), ONES), step(halfway, ONES))


def test_a_checkpoint_holds_the_declared_types(tmp_path):
    run = load("schedule_warmup_piecewise")
    step = fluidjax.TrainStep(run.program)
    state, _ = scan(step, step.init(run.state), run.feeds)
    step.save(tmp_path, state)
    with jax.enable_x64():
        restored = step.init(tmp_path).variables
    for name, expected in run.final.items():
        assert restored[name].dtype == expected.dtype
        np.testing.assert_allclose(restored[name], expected, **run.tolerance)


def classify_ids(is_sparse):
    ids, label = (fluid.data(name, [2, 1], "int64") for name in ("ids", "label"))
    logits = fluid.layers.embedding(ids, [41, 3], is_sparse)
    return fluid.layers.mean(fluid.layers.softmax_with_cross_entropy(logits, label))


@pytest.mark.usefixtures("fresh")
@pytest.mark.parametrize("is_sparse", [False, True])
def test_adam_updates_its_tables_in_place(is_sparse):
    fluid.optimizer.Adam(lazy_mode=True).minimize(classify_ids(is_sparse))
    step = fluidjax.TrainStep(fluid.default_main_program())
    batch = dict.fromkeys(["ids", "label"], np.zeros((2, 1), "int32"))
    lowered = jax.jit(step, donate_argnums=0).lower(
        step.init(fluid.default_startup_program()), batch
    )
    whole = set(re.findall(r"f32\[41,3\]\S* ([\w-]+)\(", lowered.compile().as_text()))
    assert "parameter" in whole
    assert not whole & ({"copy", "select"} if is_sparse else {"copy"})


@pytest.mark.usefixtures("fresh")
@pytest.mark.parametrize(
    ("fed", "is_sparse", "optimizer"),
    [
        ("label", False, "Adagrad"),
        ("ids", True, "Adagrad"),
        ("label", False, "Adam"),
        ("ids", True, "SGD"),
    ],
)
def test_a_value_out_of_range_changes_nothing(fed, is_sparse, optimizer):
    loss = classify_ids(is_sparse)
    getattr(fluid.optimizer, optimizer)(0.1).minimize(loss)
    if optimizer == "SGD":  # Decay writes the whole table before its rows are updated.
        (table,) = fluid.default_main_program().all_parameters()
        block, halve = table.block, {"scale": 0.5}
        block._insert_op(len(block.ops) - 1, "scale", {"X": table}, {"Out": table}, halve)
    step = fluidjax.TrainStep(fluid.default_main_program(), loss)
    before = step.init(fluid.default_startup_program())
    bad = {"ids": [[0], [1]], "label": [[0], [1]], fed: [[2], [99]]}
    with pytest.raises(fluidjax.FluidError, match=f"(?s){fed}.*99"):
        step(before, bad)
    state, [value] = jax.jit(step)(before, {name: np.array(x) for name, x in bad.items()})
    assert np.isnan(value).all()
    assert_same(state, before)

    scope = scope_of(before.variables)
    with pytest.raises(fluidjax.FluidError, match=f"(?s){fed}.*99"):
        fluid.Executor().run(feed=bad, scope=scope)
    assert_same({name: scope.read(name) for name in before.variables}, before.variables)


def test_an_uninitialised_parameter_is_named():
    run = load("optimizer_adam")
    partial = {name: x for name, x in run.state.items() if name != "fc_1.w_0"}
    with pytest.raises(fluidjax.FluidError, match=r"nothing initialises 'fc_1\.w_0'"):
        fluidjax.TrainStep(run.program).init(partial)
    scope = scope_of(partial)
    with pytest.raises(fluidjax.FluidError, match=r"'fc_1\.w_0' is not initialised"):
        Executor().run(run.program, run.feeds[0], scope=scope)
    assert_same({name: scope.read(name) for name in partial}, partial)


def test_bad_sources_and_batches_are_refused(tmp_path):
    main, startup = noisy_programs()
    step = fluidjax.TrainStep(main)
    with pytest.raises(fluidjax.FluidError, match=r"float32\[3\] for 'total'.*\[64\]"):
        step.init({"total": np.zeros(3, np.float32)})
    with pytest.raises(fluidjax.FluidError, match="has none of 'total'"):
        step.init(startup, {"other": np.zeros(64)})
    with pytest.raises(fluidjax.FluidError, match="the batch lacks 'x'"):
        step(step.init(startup), {"y": ONES["x"]})
    step.save(tmp_path, step.init(startup))
    (tmp_path / "fluidjax-progress.json").write_text('{"version": 2}')
    with pytest.raises(fluidjax.FluidError, match="has version 2"):
        step.init(tmp_path)


def test_26_ragged_slots_compile_no_more_often_than_in_an_executor(fresh, xla):
    slots = [fluid.data(f"slot{index}", [None, 1], lod_level=1) for index in range(26)]
    total = fluid.layers.sums([fluid.layers.sequence_pool(slot, "sum") for slot in slots])
    step, executor = fluidjax.TrainStep(fresh, total), fluid.Executor()
    state, counts = step.init(), []
    for run in lambda feed: step(state, feed)[1], lambda feed: executor.run(fresh, feed, [total]):
        rng, before = np.random.default_rng(0), fluidjax.compilation_count()
        for _ in range(40):
            lengths = {slot.name: rng.poisson(1 + i, 64) for i, slot in enumerate(slots)}
            ones = {s: np.ones((n.sum(), 1), "float32") for s, n in lengths.items()}
            (got,) = run({s: fluidjax.Ragged.from_lengths(ones[s], n) for s, n in lengths.items()})
            np.testing.assert_array_equal(got[:, 0], sum(lengths.values()))
        counts.append(fluidjax.compilation_count() - before)
    assert counts[0] <= counts[1] <= 4
