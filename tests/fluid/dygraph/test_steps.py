"""Steps that repeat are compiled, and nothing but their last bits shows it."""

import gc
import inspect
import threading
import tracemalloc

import numpy as np
import pytest

import fluidjax
from fluidjax.errors import OpError
from fluidjax.numpy_tier import kernels
from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    ints,
    layers,
    leaf,
    randn,
    rng,
    to_variable,
    update,
)


class Tagger(dygraph.Layer):
    def __init__(self, is_sparse=True):
        super().__init__()
        self.table, self.top = dygraph.Embedding([9, 4], is_sparse), dygraph.Linear(4, 3)

    def forward(self, words, labels):
        self.hidden = layers.dropout(layers.tanh(self.table(words)), 0.3)
        labels = layers.reshape(labels, [-1, 1])
        return layers.mean(layers.softmax_with_cross_entropy(self.top(self.hidden), labels))


def tagger(kind=fluid.optimizer.Adam, **options):
    fluid.default_main_program().random_seed = 1
    net = Tagger(**options)
    return net, kind(0.1, parameter_list=net.parameters())


def batch(rows=5):
    return to_variable(ints(9, rows)), to_variable(ints(3, rows))


def history(monkeypatch, tier, loop):
    """All that a loop sees, and how often it compiled."""
    monkeypatch.setenv("FLUIDJAX_TIER", tier)
    rng.seed(0)
    before = fluidjax.compilation_count()
    with dygraph.guard():
        net, optimizer = tagger()
        seen = [*loop(net, optimizer), *(p.numpy() for p in net.parameters())]
    return np.concatenate([np.ravel(x) for x in seen]), fluidjax.compilation_count() - before


def test_compiling_starts_at_a_count(monkeypatch):
    def steps(count):
        return lambda net, adam: [update(net(*batch()), adam, net) for _ in range(count)]

    assert history(monkeypatch, "auto", steps(30))[1] == 0
    expected, _ = history(monkeypatch, "numpy", steps(40))
    found, compilations = history(monkeypatch, "auto", steps(40))
    assert compilations == 1
    np.testing.assert_allclose(found, expected, 1e-3, 1e-4)
    np.testing.assert_array_equal(history(monkeypatch, "auto", steps(40))[0], found)


def test_a_loop_may_read_anything_and_change_its_mind(monkeypatch):
    def loop(net, adam):
        held = []
        for step in range(12):
            loss = net(*batch(4 if step == 7 else 5))
            if step in (3, 4, 5):
                yield net.hidden.numpy()
            loss = loss * 2 if step == 6 else loss
            loss.backward()
            if step == 8:
                yield from (net.hidden.gradient(), *net.table.weight.gradient())
            if step == 9:
                held += [net.top.weight.detach(), layers.cast(net.table.weight, "float32")]
            adam.minimize(loss)
            net.clear_gradients()
            held.append(loss)
        yield from (x.numpy() for x in held)

    found, compilations = history(monkeypatch, "xla", loop)
    assert compilations > 1
    np.testing.assert_allclose(found, history(monkeypatch, "numpy", loop)[0], 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("words", "labels", "complaint"),
    [
        ([0, 1, 9, 3, 4], [0] * 5, r"lookup_table_v2.*embedding_0.w_0.*id 9 is outside"),
        ([0] * 5, [0, 0, 3, 0, 0], r"softmax_with_cross_entropy.* 3 is outside"),
        ([0] * 5, [0] * 4, r"softmax_with_cross_entropy"),
    ],
)
def test_bad_input_raises_at_its_line_and_changes_nothing(
    monkeypatch, tier, words, labels, complaint
):
    lines, first = inspect.getsourcelines(Tagger.forward)
    places = "|".join(str(first + offset) for offset in range(len(lines)))

    def loop(net, adam):
        for _ in range(4):
            update(net(*batch()), adam, net)
        before = [p.numpy() for p in net.parameters()]
        with pytest.raises(OpError, match=rf"test_steps.py:({places}): {complaint}"):
            net(to_variable(np.int64(words)), to_variable(np.int64(labels)))
        np.testing.assert_equal([p.numpy() for p in net.parameters()], before)
        yield update(net(*batch()), adam, net)

    assert np.isfinite(history(monkeypatch, tier, loop)[0]).all()


def test_an_index_that_the_step_computes_is_checked_at_once(xla, eager):
    def pick(x):
        return layers.gather(x, layers.cast(x * 2, "int64"))

    for _ in range(5):
        assert pick(to_variable(np.float32([1, 0, 0.5]))).numpy().tolist() == [0.5, 1, 0]
    with pytest.raises(OpError, match="4 is outside"):
        pick(to_variable(np.float32([2, 0, 0.5])))


def test_numbers_that_change_at_every_step_are_no_new_ops(xla, eager):
    x, before = leaf(np.float32([1, 2])), None
    for step in range(30):
        y = (x * (step + 0.5) + step / 4) / layers.fill_constant([1], "float32", step + 1)
        expected = (np.float32([1, 2]) * (step + 0.5) + step / 4) / (step + 1)
        np.testing.assert_allclose(y.numpy(), expected, 1e-6)
        before = fluidjax.compilation_count() if step == 15 else before
    assert fluidjax.compilation_count() == before


def test_a_sparse_step_copies_the_table_only_if_someone_can_see_it(eager):
    table = dygraph.Embedding([200_000, 4], is_sparse=True)
    sgd = fluid.optimizer.SGD(1.0, parameter_list=table.parameters())

    def step():
        update(layers.reduce_sum(table(to_variable(np.int64([1, 1])))), sgd, table)

    for watch in table.weight.detach, lambda: layers.reshape(table.weight, [-1]):
        step()
        seen, start = watch(), table.weight.numpy()
        step()
        np.testing.assert_array_equal(seen.numpy().ravel(), start.ravel())
    tracemalloc.start()
    step()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < start.nbytes / 10
    np.testing.assert_allclose(
        table.weight.numpy()[:3] - start[:3], [[0] * 4, [-4] * 4, [0] * 4], 1e-5
    )


@pytest.mark.parametrize("trains", [True, False])
def test_steps_leave_nothing_behind(eager, trains):
    net, adam = tagger()

    def objects_after(steps):
        for _ in range(steps):
            loss = layers.clip(net(*batch())[0], 0, 9)
            update(loss, adam, net) if trains else loss.numpy()
        gc.collect()
        return len(gc.get_objects()) + len(fluid.unique_name.generator.ids)

    start = objects_after(50)
    assert objects_after(100) - start < 50


def test_threads_share_a_layer(eager):
    net, results = fill(dygraph.Linear(3, 2)), {}
    inputs = [randn(rows, 3) for rows in range(1, 5)]

    def serve(x):
        results[len(x)] = [net(to_variable(x)).numpy() for _ in range(50)]

    threads = [threading.Thread(target=serve, args=[x]) for x in inputs]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    for x in inputs:
        expected = x @ net.weight.numpy() + net.bias.numpy()
        np.testing.assert_allclose(results[len(x)], [expected] * 50, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "index", [lambda t: t, lambda t: slice(t, t + 1), lambda t: slice(t, t + 3), slice]
)
def test_a_loop_over_time_shares_the_traces_of_its_slices(eager, monkeypatch, index):
    make_kernel, traces = kernels.make_kernel, []
    monkeypatch.setattr(
        kernels, "make_kernel", lambda *a, **k: traces.append(a) or make_kernel(*a, **k)
    )
    x = leaf(array := randn(2, 50, 3))
    for t in range(10, 50):
        part, expected = x[:, index(t)], np.zeros_like(array)
        np.testing.assert_array_equal(part.numpy(), array[:, index(t)], strict=True)
        part.backward()
        expected[:, index(t)] = 1
        np.testing.assert_array_equal(x.gradient(), expected)
    assert len(traces) < 8
