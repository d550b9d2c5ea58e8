"""What is compiled, how often, and where a program is cut."""

import gc

import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest

import fluidjax
from fluidjax import Ragged
from fluidjax import cache as caches
from fluidjax.cache import Cache
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.scope import Scope
from fluidjax.runtime.tensor import LoDTensor
from fluidjax.values.buckets import Buckets
from tests import recordings
from tests.programs import MODELS, program, recorded_steps

pytestmark = pytest.mark.usefixtures("xla")

X = np.arange(12, dtype="float32").reshape(3, 4)


def compilations(runs):
    """The number of compilations after those of the first run."""
    next(runs)
    before = fluidjax.compilation_count()
    list(runs)
    return fluidjax.compilation_count() - before


def redrawn(feed, rng):
    """A batch like `feed`, with other lengths. Inputs that shared their lengths still do."""
    lengths = {}

    def redraw(x):
        if not isinstance(x, Ragged):
            return x
        new = lengths.setdefault(str(x.lod()), rng.integers(1, 40, x.num_sequences))
        return Ragged.from_lengths(x.values[rng.integers(x.capacity, size=new.sum())], new)

    return {name: redraw(x) for name, x in feed.items()}


@pytest.mark.parametrize("name", ["stacked_lstm", "attention_seq2seq", "crf_tagger"])
def test_changing_lengths_compile_a_handful_of_times(name):
    case, rng, executor = recordings.load(name), np.random.default_rng(0), Executor()
    scope, fetches = recordings.scope_of(case.state), list(case.fetches[0])
    feeds = (redrawn(case.feeds[0], rng) for _ in range(200))
    assert compilations(executor.run(case.program, f, fetches, scope=scope) for f in feeds) <= 8


def test_26_ragged_slots_share_their_compilations():
    slots = [f"slot{index}" for index in range(26)]
    pools = [("sequence_pool", f"X={s}", f"Out={s}.sum", {"pooltype": "SUM"}) for s in slots]
    source = program(*pools, ("sum", "X=" + ",".join(f"{s}.sum" for s in slots), "Out=total"))
    rng, executor = np.random.default_rng(0), Executor()

    def run():
        lengths = {slot: rng.integers(0, 2 + index, 32) for index, slot in enumerate(slots)}
        feed = {s: Ragged.from_lengths(np.ones((n.sum(), 1), "f"), n) for s, n in lengths.items()}
        (total,) = executor.run(source, feed, ["total"])
        np.testing.assert_array_equal(total[:, 0], sum(lengths.values()))

    assert compilations(run() for _ in range(200)) <= 8


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("sequences", "longest"), [(1, 300), (4, 12), (64, 100)])
def test_few_buckets_serve_a_stream(seed, sequences, longest):
    rng, known = np.random.default_rng(seed), Buckets()
    for _ in range(200):
        lengths = rng.integers(1, rng.integers(2, longest + 2), sequences)
        batch = [Ragged.from_lengths(np.zeros((lengths.sum(), 0)), lengths)]
        bucket = known.choose(batch)
        assert bucket.holds(batch)
        known.add(bucket)
    assert len(list(known)) <= 9


def segments_after_running(name):
    model = fluidjax.load(MODELS / name / "model")
    for feed, _ in recorded_steps(name)[0]:
        model.run(feed)
    return model._executable.segments


@pytest.mark.parametrize("name", ["vit_shape_chains", "dynamic_rnn_tagger", "v2_while_cond"])
def test_shape_arithmetic_and_loops_stay_in_one_xla_segment(name):
    assert [segment.on_host for segment in segments_after_running(name)] == [False]


def test_only_nms_leaves_xla():
    hosted = [segment for segment in segments_after_running("ssd") if segment.on_host]
    assert [op.type for segment in hosted for op in segment.ops] == ["multiclass_nms"]


def test_a_varying_number_of_selected_rows_does_not_recompile_what_follows():
    source = program(
        ("masked_select", "X=x Mask=mask", "Y=chosen"),
        ("square", "X=chosen", "Out=squares"),
        ("reduce_sum", "X=squares", "Out=total", {"reduce_all": True}),
    )
    x, executor = np.arange(100, dtype="float32"), Executor()

    def run(count):
        (total,) = executor.run(source, {"x": x, "mask": x < count}, ["total"])
        assert total == np.sum(x[:count] ** 2)

    assert compilations(map(run, range(1, 100))) <= 8


def test_a_fed_shape_is_part_of_the_cache_key_and_churn_warns_once(recwarn):
    shape = np.zeros(2, "int32")
    source, executor = program(("reshape2", "X=x Shape=s", "Out=y"), s=shape), Executor()
    x = np.zeros(720, "float32")
    for rows in (n for n in range(1, 61) if 720 % n == 0):
        (y,) = executor.run(source, {"x": x, "s": np.int32([rows, -1])}, ["y"])
        assert y.shape == (rows, 720 // rows)
    (warning,) = recwarn
    assert "reshape2" in str(warning.message)
    assert "the value of 's'" in str(warning.message)


def test_an_edited_program_is_compiled_again():
    source, executor = program(("scale", "X=x", "Out=y", {"scale": 2.0})), Executor()
    np.testing.assert_array_equal(executor.run(source, {"x": X}, ["y"])[0], 2 * X)
    source.global_block().ops[0].set_attr("scale", 3.0)
    np.testing.assert_array_equal(executor.run(source, {"x": X}, ["y"])[0], 3 * X)


def test_variables_assigned_from_each_other_can_both_be_updated():
    scope, executor = Scope(), Executor()
    scope.write("a", X)
    executor.run(program(("assign", "X=a", "Out=b"), persistable="ab"), scope=scope)
    both = program(("square", "X=a", "Out=a"), ("exp", "X=b", "Out=b"), persistable="ab")
    executor.run(both, scope=scope)
    np.testing.assert_array_equal(scope.read("a"), X**2)
    np.testing.assert_allclose(scope.read("b"), np.exp(X), rtol=1e-6)


def test_an_op_that_knows_no_padding_runs_at_exact_size():
    source = program(("flip", "X=x", "Out=y", {"dims": [0]}), ("scale", "X=y", "Out=z"))
    (z,) = Executor().run(source, {"x": Ragged.from_lengths(X, [1, 2])}, ["z"])
    np.testing.assert_array_equal(z, X[::-1])


@pytest.mark.parametrize(
    ("lod", "cause"), [([[0, 2, 1, 3]], "decrease"), ([[0, 2]], "3 rows"), ([], "no LoD")]
)
def test_a_bad_lod_is_named(lod, cause):
    tensor = LoDTensor.holding(X)
    tensor.set_lod(lod)
    source = program(("sequence_pool", "X=words", "Out=y", {"pooltype": "SUM"}))
    with pytest.raises(fluidjax.FluidError, match=cause) as raised:
        Executor().run(source, {"words": tensor}, ["y"])
    assert "words" in str(raised.value)


def test_ragged_inputs_that_disagree_are_named():
    feed = {"a": Ragged.from_lengths(X, [1, 2]), "b": Ragged.from_lengths(X[:2], [1, 1])}
    with pytest.raises(fluidjax.FluidError, match=r"X=a, Y=b.* 3 and 2"):
        Executor().run(program(("elementwise_add", "X=a Y=b", "Out=c")), feed, ["c"])


def test_the_cache_forgets_what_was_used_longest_ago():
    cache, made = Cache(2), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key))
    assert made == list("abcb")


def test_frozen_library_functions_still_forget_their_traces(monkeypatch):
    gc.unfreeze()  # `small_heap` has hidden them already.
    monkeypatch.setattr(caches, "_frozen_functions", [])
    jnp.sinc(np.float32(1))
    caches.freeze_objects()
    try:
        assert gc.get_freeze_count() and jnp.sinc._cache_size()
        caches._forget_library_traces()
    finally:
        gc.unfreeze()
    assert not jnp.sinc._cache_size()


def test_ever_changing_shapes_leave_no_traces_behind_and_spare_the_users():
    def live_traces():
        gc.collect()
        return sum(type(x) is jax.extend.core.Jaxpr for x in gc.get_objects())

    traced, cache = [], Cache(2)
    users = jax.jit(lambda x: traced.append(x) or x)
    users(1)
    before = live_traces()
    for size in range(1, 641):
        cache.get(size, lambda n=size: jax.eval_shape(lambda: jnp.cumsum(jnp.ones(n))))
    users(1)
    assert live_traces() - before < 320
    assert len(traced) == 1
