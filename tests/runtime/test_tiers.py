"""NumPy answers at once, XLA takes over what repeats, and no result depends on the clock."""

import json
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fluidjax
from fluidjax import Ragged, fluid
from fluidjax.fluid import layers
from fluidjax.numpy_tier import kernels
from fluidjax.runtime import code_cache, constants, tiers
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.scope import ANYWHERE, Scope
from tests.programs import MODELS, program, recorded_steps


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def on(tier):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLUIDJAX_TIER", tier)
        return Executor()


LAYERS = [
    lambda x: layers.fc(x, 5, 2, act="tanh"),
    lambda x: layers.dropout(x, 0.3),
    lambda x: layers.layer_norm(layers.concat([x, x * x + 1, -x], 2), begin_norm_axis=2),
    lambda x: layers.batch_norm(x, data_layout="NHWC", epsilon=0.1),
    lambda x: layers.matmul(layers.softmax(layers.matmul(x, x, transpose_y=True)), x),
    lambda x: x + layers.reduce_max(x, 1, keep_dim=True),
    lambda x: x[:, ::-1] * layers.gaussian_random([1]),
    lambda x: layers.squeeze(layers.pool2d(layers.unsqueeze(x, [1]), 3, "avg", 1, 1), [1]),
    lambda x: layers.cumsum(layers.gelu(x), 1),
]


@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(LAYERS), min_size=1, max_size=4),
    st.lists(st.integers(1, 9), min_size=4, max_size=4),
)
def test_both_tiers_train_alike(chosen, sizes):
    main, startup = fluid.Program(), fluid.Program()
    main.random_seed = startup.random_seed = 3
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        y = layers.fc(fluid.data("x", [None, None, 4]), 4, 2)
        for layer in chosen:
            y = layer(y)
        fluid.optimizer.Momentum(0.05, 0.9).minimize(layers.mean(layers.square(y - 1)))

    def train(executor):
        executor.run(startup, scope=(scope := Scope()))
        feeds = ({"x": normal(*pair, 4)} for pair in (sizes[:2], sizes[2:]))
        results = [executor.run(main, feed, [y], scope)[0] for feed in feeds]
        return results + [np.array(scope.read(name)) for name in sorted(scope.local_var_names())]

    for ours, theirs in zip(train(on("numpy")), train(on("xla")), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


def embedded(sparse=True):
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    rows = layers.embedding(ids, [10, 4], is_sparse=sparse, param_attr="table")
    scores = layers.fc(layers.dropout(layers.sequence_pool(rows, "sum"), 0.5), 3)
    loss = layers.mean(
        layers.softmax_with_cross_entropy(scores, fluid.data("label", [None, 1], "int64"))
    )
    fluid.optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
    return loss


def tagged(ids, label=0):
    return {
        "ids": Ragged.from_lengths(np.int64(ids)[:, None], [len(ids)]),
        "label": np.int64([[label]]),
    }


@pytest.mark.parametrize("bad", [tagged([1, 10]), tagged([1], label=3)])
def test_both_tiers_fail_alike_and_change_nothing(fresh, bad):
    loss, messages, scope = embedded(), set(), fluid.global_scope()
    for executor in on("numpy"), on("xla"):
        executor.run(fluid.default_startup_program())
        executor.run(fresh, tagged([1, 2]), [loss])
        before = {name: np.array(scope.read(name)) for name in scope.local_var_names()}
        with pytest.raises(fluidjax.FluidError) as raised:
            executor.run(fresh, bad, [loss])
        messages.add(str(raised.value))
        np.testing.assert_equal({name: np.array(scope.read(name)) for name in before}, before)
    assert len(messages) == 1


def test_no_bit_depends_on_when_a_compilation_ends(fresh, monkeypatch):
    monkeypatch.setattr(tiers, "_FEWEST_CALLS_MEANWHILE", 3)
    loss = layers.mean(
        layers.exp(layers.fc(layers.dropout(fluid.data("x", [None, 30]), 0.5), 7, act="tanh"))
    )
    fluid.optimizer.Adam(0.1).minimize(loss)
    fresh.random_seed = fluid.default_startup_program().random_seed = 1

    def losses(pause):
        (executor := Executor()).run(fluid.default_startup_program(), scope=(scope := Scope()))
        steps = (
            time.sleep(pause) or executor.run(fresh, {"x": normal(9, 30)}, [loss], scope)
            for _ in range(16)
        )
        return np.array(list(steps)).tobytes()

    before = fluidjax.compilation_count()
    assert losses(0) == losses(0.03)
    assert fluidjax.compilation_count() == before + 1


def test_a_restored_history_decides_as_the_unbroken_one():
    def decisions(history, calls):
        for call in calls:
            count = history.count("segment", str(call % 3), tiers.SAME_SHAPE, False)
            yield count.due
            count.add(tiers.Work(200, 10**6, 10**6), 0)

    unbroken, resumed = tiers.History(), tiers.History()
    assert not any(list(decisions(unbroken, range(20))))
    resumed.restore(json.loads(json.dumps(unbroken.to_json())))
    later = list(decisions(unbroken, range(20, 60)))
    assert later == list(decisions(resumed, range(20, 60))) and later[-1]


def test_a_few_steps_of_a_large_program_start_no_compilation():
    def first_decision(ops):
        history = tiers.History()
        for call in range(1, 100):
            if (count := history.count("segment", "shape", tiers.SAME_SHAPE, False)).due:
                return call
            count.add(tiers.Work(ops, 0, 0), 0)

    assert first_decision(20) == tiers.SAME_SHAPE + 1
    assert 30 < first_decision(500) < 60


@pytest.mark.parametrize("name", ["vit_shape_chains", "dynamic_rnn_tagger", "v2_while_cond", "ssd"])
def test_a_first_answer_compiles_nothing(name):
    before, model = fluidjax.compilation_count(), fluidjax.load(MODELS / name / "model")
    for feed, _ in recorded_steps(name)[0]:
        model.run(feed)
    assert fluidjax.compilation_count() == before


def test_new_sizes_need_no_new_traces(fresh, monkeypatch):
    x = layers.resize_nearest(
        layers.conv2d(fluid.data("x", [None, 3, None, None]), 4, 3, 2), scale=2
    )
    y = layers.softmax(layers.fc(layers.pool2d(x, global_pooling=True), 5))
    regions = layers.roi_align(x, fluid.data("boxes", [None, 4], lod_level=1), 2, 2)
    fluid.optimizer.SGD(0.1).minimize(layers.mean(y) + layers.mean(regions))
    (executor := Executor()).run(fluid.default_startup_program())
    traced, make = [], kernels.make_kernel
    monkeypatch.setattr(
        kernels, "make_kernel", lambda *xs, **more: traced.append(1) or make(*xs, **more)
    )
    counts = []
    for side in range(21, 61, 2):
        boxes = Ragged.from_lengths(abs(normal(side + 44, 4)), [side, 44])
        executor.run(fresh, {"x": normal(2, 3, side, side + 10), "boxes": boxes}, [y])
        counts.append(len(traced))
    assert counts[-1] == counts[5]


def test_the_levels_of_a_pyramid_share_a_trace(fresh, monkeypatch):
    x, boxes = fluid.data("x", [1, 1, 9, 12]), fluid.data("boxes", [None, 4], lod_level=1)
    levels = [layers.roi_align(x, boxes, 1, 1, scale, 3) for scale in (1, 0.5, 0.25)]
    traced, make = [], kernels.make_kernel
    monkeypatch.setattr(
        kernels, "make_kernel", lambda *xs, **more: traced.append(1) or make(*xs, **more)
    )
    ramp = np.tile(np.arange(12, dtype=np.float32), (1, 1, 9, 1))
    feed = {"x": ramp, "boxes": Ragged.from_lengths(np.float32([[4, 0, 8, 4]]), [1])}
    found = Executor().run(fresh, feed, levels, return_numpy=False)
    np.testing.assert_allclose([np.array(y).item() for y in found], [6, 3, 1.5], rtol=1e-6)
    assert len(traced) == 1


def test_ops_keep_their_kernels_however_many_others_are_needed(fresh, monkeypatch):
    monkeypatch.setattr(kernels, "_KERNELS_KEPT", 2)
    x = layers.reshape(fluid.data("x", [None, 6], lod_level=1), [-1, 3, 4])
    terms = [x[:, i, j : j + 2] for i in range(3) for j in range(2)] * 3
    weight = layers.create_parameter([2], "float32", None, fluid.initializer.Constant(1))
    total = layers.sums(terms) + layers.reduce_sum(layers.stack([y * weight for y in terms]), 0)
    [gradient] = fluid.gradients(layers.reduce_sum(total), weight)
    (executor := Executor()).run(fluid.default_startup_program())
    rows = normal(4, 6)
    for _ in range(2):
        found = executor.run(fresh, {"x": Ragged.from_lengths(rows, [2, 2])}, [total, gradient])
        monkeypatch.setattr(kernels, "make_kernel", lambda *_, **__: pytest.fail("traced again"))
    columns = rows.reshape(2, 3, 4).sum(1)
    once = 3 * (columns[:, :2] + columns[:, 1:3])
    np.testing.assert_allclose(found[0], 2 * once, rtol=1e-5)
    np.testing.assert_allclose(found[1], once.sum(0), rtol=1e-5)


def test_sizes_that_only_numpy_refuses_are_blamed_on_their_op(fresh):
    x, labels = fluid.data("x", [None, 3]), fluid.data("labels", [None, 1], "int32")
    loss = layers.sigmoid_focal_loss(x, labels, layers.ones([1], "int32"))
    with pytest.raises(
        fluidjax.FluidError, match=r"(?s)sigmoid_focal_loss.*labels: int32\[12, 1\]"
    ):
        Executor().run(fresh, {"x": normal(10, 3), "labels": np.ones((12, 1), "int32")}, [loss])


def test_a_server_that_meets_many_sizes_stops_compiling():
    history, decided = tiers.History(), []
    for call in range(64 * 3000):
        count = history.count("segment", str(call % 64), tiers.SAME_SHAPE, False)
        count.add(tiers.Work(20, 10**4, 10**4), 0)
        decided += [call] * (count.due > 0 and count.compilation is None)
        count.compilation = count.due or None
    assert len(decided) == 64 and decided[-1] < 64 * 1000


def test_what_is_compiled_serves_a_clone_and_another_process(xla, monkeypatch, tmp_path):
    monkeypatch.setenv("FLUIDJAX_NO_CACHE", "0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = fluidjax.compilation_count()

    def compilations():
        source = program(("scale", "X=x", "Out=y", {"scale": 1.625}))
        assert Executor().run(source, {"x": np.float32([2])}, ["y"])[0] == 3.25
        return fluidjax.compilation_count() - before

    def forget():
        monkeypatch.setattr(code_cache, "_in_memory", code_cache.Cache(4))

    assert compilations() == compilations() == 1
    forget()
    assert compilations() == 1
    (entry,) = tmp_path.glob("fluidjax/executables/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    forget()
    assert compilations() == 2


APPENDING = {
    "at its length": lambda i, items, n: layers.less_than(i, n),
    "until it is long enough": lambda i, items, n: layers.less_than(layers.array_length(items), n),
}


@pytest.mark.parametrize("how", APPENDING)
def test_a_loop_that_appends_keeps_every_item(fresh, tier, how):
    x, items = fluid.data("x", [2]), layers.create_array("float32")
    i, n, size = (layers.fill_constant([1], "int64", value) for value in (0, 3, 0))
    going = layers.less_than(i, n)
    with layers.While(going).block():
        layers.array_write(x * layers.cast(i, "float32"), layers.array_length(items), items)
        layers.assign(layers.array_length(items), size)
        layers.assign(APPENDING[how](layers.increment(i), items, n), going)
    fetches = [layers.tensor_array_to_tensor(items, axis=0)[0], size]
    joined, counted = Executor().run(fresh, {"x": np.ones(2, "float32")}, fetches)
    assert (joined.tolist(), counted.item()) == ([0, 0, 1, 1, 2, 2], 3)


def test_a_host_loop_keeps_nothing_stale_from_its_last_turn(fresh):
    items = layers.create_array("int64")
    i, n, first = (layers.fill_constant([1], "int64", value) for value in (0, 4, 0))
    going = layers.less_than(i, n)
    with layers.While(going).block():
        counted = layers.range(0, i // 2 + 1, 1, "int64")
        layers.array_write(counted, i, items)
        layers.array_write(counted + 10 * i, first, items)
        layers.less_than(layers.increment(i), n, cond=going)
    joined = layers.tensor_array_to_tensor(items, axis=0)[0]
    for _ in range(2):
        assert Executor().run(fresh, {}, [joined])[0].tolist() == [30, 31, 0, 0, 1, 0, 1]


def test_training_leaves_the_table_of_an_initializer_as_it_was(fresh, tier):
    table = np.arange(2000, dtype="float32")
    start = fluid.initializer.NumpyArrayInitializer(table)
    loss = layers.reduce_sum(layers.create_parameter([2000], "float32", "w", None, False, start))
    fluid.optimizer.SGD(1.0).minimize(loss)
    executor = Executor()
    for _ in range(2):
        executor.run(fluid.default_startup_program())
        losses = [executor.run(fresh, {}, [loss])[0].item() for _ in range(2)]
        assert losses == [table.sum(), table.sum() - 2000]


def in_a_process(code):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=120
    )
    return result.returncode, result.stdout.split(), result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only there is forking usual")
def test_a_forked_worker_trains_and_exit_does_not_wait_for_a_compilation():
    status, printed, errors = in_a_process("""
        import multiprocessing, os, sys, time
        import jax, numpy as np
        from fluidjax import fluid
        from fluidjax.runtime.compilations import Compilation

        y = fluid.layers.fc(fluid.data("x", [None, 2100]), 2100)
        loss = fluid.layers.mean(y * y)
        fluid.optimizer.SGD(0.01).minimize(loss)
        os.environ["FLUIDJAX_TIER"] = "xla"
        (executor := fluid.Executor()).run(fluid.default_startup_program())

        def step():
            (value,) = executor.run(feed={"x": np.ones((8, 2100), "f")}, fetch_list=[loss])
            print(value[0], flush=True)

        step()
        worker = multiprocessing.get_context("fork").Process(target=lambda: (step(), step()))
        worker.start()
        worker.join()
        step(), step()
        def forever():
            while True:
                jax.jit(lambda x: jax.numpy.sort(x) + 1).lower(np.ones(3)).compile()

        Compilation(forever).start()
        time.sleep(0.1)
        sys.exit(7)
    """)
    assert status == 7, errors
    first, *losses = map(float, printed)
    np.testing.assert_allclose(losses[:2], losses[2:], rtol=1e-4)
    assert losses[1] < losses[0] < first


def test_a_large_sparse_table_is_no_reason_to_compile(fresh):
    found = fluid.layers.embedding(fluid.data("ids", [None, 1], "int64"), [10**6, 32], True)
    fluid.optimizer.SGD(1.0).minimize(fluid.layers.reduce_sum(found))
    executor, before = fluid.Executor(), fluidjax.compilation_count()
    executor.run(fluid.default_startup_program())
    for _ in range(7):
        executor.run(feed={"ids": np.int64([[0]])}, fetch_list=[found])
    assert fluidjax.compilation_count() == before


@pytest.mark.parametrize(("runs_between", "gives_up"), [(1, True), (20, False)])
def test_weights_that_keep_changing_stop_being_folded(fresh, monkeypatch, runs_between, gives_up):
    x = normal(2, 4)
    changing, fixed = (layers.create_parameter([4, 4], "float32", name) for name in "ab")
    y = layers.matmul(layers.matmul(fluid.data("x", [2, 4]), changing * 2), fixed * 3)
    executor, scope, folded, keep = Executor(), Scope(), [], constants._Folded
    scope.write("b", normal(4, 4), ANYWHERE)
    monkeypatch.setattr(constants, "_Folded", lambda *args: folded.append(args) or keep(*args))
    for step in range(12):
        scope.write("a", np.eye(4, dtype="float32") * step, ANYWHERE)
        for _ in range(runs_between):
            (result,) = executor.run(fresh, {"x": x}, [y], scope)
            np.testing.assert_allclose(result, 6 * step * x @ normal(4, 4), 1e-5, 1e-5)
    assert (len(folded) < 12) == gives_up
    assert len(folded[-1][0]) == (1 if gives_up else 2)
