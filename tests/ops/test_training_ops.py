"""What recordings cannot show of losses and optimizers: checks, sampling and sparse updates."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.errors import OpError
from fluidjax.ops import checks, cross_entropy, embedding, metrics, sampled_losses
from fluidjax.ops.optimizers.adagrad import adagrad, ftrl
from fluidjax.ops.optimizers.adam import adam
from fluidjax.ops.optimizers.descent import sgd
from fluidjax.runtime.executor import Executor
from fluidjax.values import Ragged, SparseRows
from tests.programs import program

TABLE, RATE = np.full((3, 4), 0.25, np.float32), np.array([0.5], np.float32)


def run_checked(function, *arguments):
    """Run under jit, where a bad index would otherwise be clamped."""
    messages = []

    def traced(*arguments):
        with checks.collect() as collector:
            function(*arguments)
        messages.extend(collector.messages)
        return collector.result()

    checks.raise_if_failed(jax.jit(traced)(*arguments), messages)


@pytest.mark.parametrize("bad", [-2, 7])
@pytest.mark.parametrize(
    "function",
    [
        lambda ids: embedding.lookup_table(ids, TABLE),
        lambda label: cross_entropy.cross_entropy(TABLE, label),
        lambda label: cross_entropy.softmax_with_cross_entropy(TABLE, label),
        lambda label: cross_entropy.nll_loss(TABLE, label),
        lambda label: cross_entropy.bpr_loss(TABLE, label),
        lambda label: metrics.mean_iou(label, label, num_classes=4),
        lambda label: sampled_losses.hierarchical_sigmoid(TABLE, label, TABLE, num_classes=4),
        lambda label: sampled_losses.nce(
            TABLE, label, TABLE, rng=jax.random.key(0), num_total_classes=3
        ),
    ],
)
def test_an_index_out_of_range_is_reported(function, bad):
    with pytest.raises(OpError, match=f"{bad} is outside the range"):
        run_checked(function, np.array([[0], [bad], [1]]))


def test_the_gradient_of_padded_ids_leaves_the_padding_out():
    ids = Ragged.from_lengths(np.array([[2], [0], [2]]), [1, 2]).padded(5)
    cotangent = ids.with_values(np.vstack([TABLE, np.full((2, 4), np.nan, np.float32)]))
    gradient = embedding.lookup_table_grad(ids, TABLE, cotangent, is_sparse=True)
    np.testing.assert_array_equal(gradient.rows, [2, 0, 2, 3, 3])
    np.testing.assert_array_equal(gradient.values, np.vstack([TABLE, np.zeros((2, 4))]))


def test_accuracy_counts_only_real_rows():
    guesses = Ragged.from_lengths(np.array([[1], [0], [2]]), [1, 2]).padded(8)
    share, correct, total = metrics.accuracy(guesses, np.array([[1], [1], [2]]))
    assert (share.item(), correct.item(), total.item()) == (pytest.approx(2 / 3), 2, 3)


SPARSE_STEPS = {
    "sgd": lambda grad, p: sgd(p, grad, RATE)[:1],
    "adagrad": lambda grad, p, m: adagrad(p, grad, m, RATE)[::2],
    "ftrl": lambda grad, p, s, z: ftrl(p, grad, s, z, RATE),
    "adam": lambda grad, p, m, v: adam(p, grad, RATE, m, v, RATE, RATE, lazy_mode=True)[:4],
}


@pytest.mark.parametrize("name", SPARSE_STEPS)
def test_a_sparse_step_does_not_copy_its_tables(name):
    step = SPARSE_STEPS[name]
    tables = [jnp.ones((5000, 4))] * (step.__code__.co_argcount - 1)
    grad = SparseRows(np.array([7, 1, 7]), TABLE, 5000)
    donating = jax.jit(step, donate_argnums=range(1, 1 + len(tables)))
    compiled = donating.lower(grad, *tables).compile()
    assert not re.search(r"f32\[5000,4\]\S* copy\(", compiled.as_text())
    assert compiled.memory_analysis().temp_size_in_bytes < tables[0].nbytes


def test_a_half_width_parameter_follows_its_master_copy():
    step = np.full_like(TABLE, 1e-5)
    param, master = sgd(TABLE.astype(np.float16), step.astype(np.float16), RATE, TABLE)
    np.testing.assert_allclose(master, TABLE - 0.5 * step, rtol=1e-6)
    assert param.dtype == np.float16


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (0, [0.25] * 4),
        (1, [*np.log([2 / 1, 3 / 2, 4 / 3]) / np.log(4), 0]),
        (2, [0.5, 0.125, 0.25, 0.125]),
    ],
)
def test_nce_draws_noise_from_its_distribution(sampler, expected):
    alias = (np.array(expected), np.array([-1, 0, -1, 0]), np.array([1, 0.5, 1, 0.5]))
    inputs = (TABLE, np.zeros((3, 1), int), np.ones((4, 4), np.float32), None, None, *alias)
    options = {"num_total_classes": 4, "num_neg_samples": 5000, "sampler": sampler}
    classes = sampled_losses.nce(*inputs, rng=jax.random.key(0), **options)[2][:, 1:]
    shares = np.bincount(classes.ravel(), minlength=4) / classes.size
    np.testing.assert_allclose(shares, expected, atol=0.015)


def test_sample_logits_draws_as_rejection_sampling_does():
    classes, count, trials = 6, 3, 4000
    zipf = np.log1p(1 / np.arange(1, classes + 1)) / np.log(classes + 1)
    random, samples, corrections = np.random.default_rng(0), [], []
    for stream in random.choice(classes, (trials, 200), p=zipf):
        firsts = np.sort(np.unique(stream, return_index=True)[1])[:count]
        draws = firsts[-1] + 1
        samples.append(stream[firsts])
        corrections.append(zipf[0] * count if draws == count else 1 - (1 - zipf[0]) ** draws)

    inputs = (np.zeros((1, classes), np.float32), np.zeros((1, 1), int))
    sample = partial(sampled_losses.sample_logits, *inputs, num_samples=count)
    *_, drawn, probabilities = jax.vmap(sample)(rng=jax.random.split(jax.random.key(0), trials))
    assert all(len(set(row)) == count for row in drawn[:, 0, 1:].tolist())
    shares = [np.bincount(np.ravel(each)) / trials for each in (drawn[:, 0, 1:], samples)]
    np.testing.assert_allclose(*shares, atol=0.04)
    np.testing.assert_allclose(probabilities[:, 0, 0].mean(), np.mean(corrections), atol=0.015)


@pytest.mark.covers("fake_quantize_dequantize_grad")
def test_fake_quantize_dequantize_grad_passes_the_gradient_straight_through():
    source = program(("fake_quantize_dequantize_grad", "Out@GRAD=y@GRAD", "X@GRAD=x@GRAD"))
    gradient = np.float32([[0.3, -7.0]])
    (passed,) = Executor().run(source, {"y@GRAD": gradient}, ["x@GRAD"])
    np.testing.assert_array_equal(passed, gradient)
