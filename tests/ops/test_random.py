"""Random ops cannot be compared with Paddle value by value, so their distributions are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fluidjax.ops import dropout, random

KEY, N = jax.random.key(0), 20_000
# The keys are fixed, so a test passes or fails for good. This is how unlikely a failure would be.
SIGNIFICANCE = 1e-4


@pytest.mark.parametrize(
    ("draw", "attributes", "distribution"),
    [
        (random.uniform_random, {"min": 2.0, "max": 5.0}, stats.uniform(2, 3)),
        (random.gaussian_random, {"mean": 1.0, "std": 3.0}, stats.norm(1, 3)),
        (random.truncated_gaussian_random, {"mean": 1.0, "std": 3.0}, stats.truncnorm(-2, 2, 1, 3)),
    ],
)
def test_continuous_distributions(draw, attributes, distribution):
    values = draw(rng=KEY, shape=[N], **attributes)
    assert stats.kstest(values, distribution.cdf).pvalue > SIGNIFICANCE


def test_exponential_takes_a_rate():
    values = random.exponential(jnp.zeros(N), rng=KEY, lambda_=4.0)
    assert stats.kstest(values, stats.expon(scale=0.25).cdf).pvalue > SIGNIFICANCE


def test_uniform_random_sets_a_diagonal():
    values = random.uniform_random(rng=KEY, shape=[3, 4], diag_num=3, diag_step=4, diag_val=7.0)
    np.testing.assert_array_equal(values == 7, np.eye(3, 4, dtype=bool))


CHANCES = np.array([0.1, 0.6, 0.3])


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda p: random.sampling_id(p, rng=KEY), CHANCES),
        (lambda p: random.multinomial(p, rng=KEY), CHANCES),
        (lambda p: random.multinomial(p[0], rng=KEY, num_samples=N, replacement=True), CHANCES),
        (lambda p: random.gumbel_softmax(jnp.log(p), rng=KEY, hard=True).argmax(1), CHANCES),
        (lambda p: random.bernoulli(p[:, 0], rng=KEY), [0.9, 0.1]),
        (lambda p: random.randint(rng=KEY, low=-1, high=3, shape=[N]) + 1, [0.25] * 4),
    ],
)
def test_discrete_distributions(draw, chances):
    counts = np.bincount(np.ravel(draw(jnp.tile(CHANCES, (N, 1)))).astype(int))
    assert stats.chisquare(counts, N * np.array(chances)).pvalue > SIGNIFICANCE


def test_shuffle_batch_says_where_each_row_went():
    x = jnp.arange(40.0).reshape(4, 5, 2)
    out, places, seed = random.shuffle_batch(x, startup_seed=3)
    np.testing.assert_array_equal(out.reshape(20, 2)[places], x.reshape(20, 2))
    assert not np.array_equal(random.shuffle_batch(x, seed)[1], places)


def test_random_crop_takes_a_window_from_anywhere_in_each_instance():
    out, _ = random.random_crop(jnp.tile(jnp.arange(5), (200, 1)), shape=[3])
    assert {tuple(row) for row in out.tolist()} == {(0, 1, 2), (1, 2, 3), (2, 3, 4)}


@pytest.mark.parametrize(("mode", "kept"), [("upscale_in_train", 1.25), ("downgrade_in_infer", 1)])
def test_dropout_and_its_gradient_follow_the_mask(mode, kept):
    def drop(x):
        return dropout.dropout(x, rng=KEY, dropout_prob=0.2, dropout_implementation=mode)

    out, pull_back, mask = jax.vjp(drop, jnp.ones(N), has_aux=True)
    assert stats.binomtest(int(mask.sum()), N, 0.8).pvalue > SIGNIFICANCE
    np.testing.assert_allclose(out, kept * np.float32(mask))
    np.testing.assert_allclose(pull_back(jnp.ones(N))[0], kept * np.float32(mask))


def test_dropout_masks_are_independent_between_places_and_between_keys():
    masks = np.stack([dropout.keep_mask(key, 0.5, [2**14]) for key in jax.random.split(KEY, 8)])
    shifted = [np.roll(masks[0], lag) for lag in (1, 2, 3, 64, 256, 1024)]
    correlations = np.corrcoef([*masks, *shifted])[np.triu_indices(14, 1)]
    assert np.abs(correlations).max() < 5 / np.sqrt(2**14)


def test_dropout_nd_drops_whole_slices():
    out, mask = dropout.dropout_nd(jnp.ones((3, N, 2)), rng=KEY, axis=[1], dropout_prob=0.2)
    assert stats.binomtest(int(mask.sum()), N, 0.8).pvalue > SIGNIFICANCE
    np.testing.assert_array_equal(out, np.broadcast_to(mask, out.shape))
