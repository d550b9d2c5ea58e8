"""The CTR ops where Paddle gives no recording: one runs only on a GPU, and one is random."""

import jax
import numpy as np
import pytest

from fluidjax.ops.ctr.hashing import hash_rows
from fluidjax.ops.ctr.instances import rank_attention
from fluidjax.ops.ctr.trees import tdm_sampler


@pytest.mark.covers("rank_attention")
def test_rank_attention_sums_the_page_through_a_matrix_per_pair_of_ranks():
    rng = np.random.default_rng(0)
    x, param, cotangent = (rng.normal(size=s).astype("f") for s in [(5, 2), (18, 4), (5, 4)])
    offsets = np.full((5, 7), -1, np.int32)
    for page in [{3: 0, 1: 1, 2: 2}, {2: 4}]:  # The row of each rank. Row 3 has no rank.
        for rank, row in page.items():
            offsets[row, 0] = rank
            offsets[list(page.values()), 2 * rank - 1 : 2 * rank + 1] = rank, row

    blocks = param.reshape(3, 3, 2, 4)
    expected, gradient = np.zeros((5, 4)), np.zeros_like(blocks)
    for row, (own, *page) in enumerate(offsets):
        for rank, peer in zip(page[::2], page[1::2], strict=True):
            if rank > 0:
                expected[row] += x[peer] @ blocks[own - 1, rank - 1]
                gradient[own - 1, rank - 1] += np.outer(x[peer], cotangent[row])

    out, pullback = jax.vjp(jax.jit(lambda param: rank_attention(x, offsets, param)), param)
    np.testing.assert_allclose(out, expected, atol=1e-5)
    np.testing.assert_allclose(pullback(cotangent)[0], gradient.reshape(18, 4), atol=1e-5)


def test_tdm_sampler_draws_negatives_evenly_and_without_repeats():
    options = {"neg_samples_num_list": [3], "layer_offset_lod": [0, 6]}
    sample = jax.jit(lambda *inputs: tdm_sampler(*inputs, rng=jax.random.key(0), **options))
    out, labels, mask = map(
        np.asarray, sample(np.zeros(4000, int), np.array([[2]]), np.arange(1, 7))
    )
    assert (labels == [1, 0, 0, 0]).all()
    assert mask.all()
    assert (out[:, 0] == 2).all()
    assert (np.diff(np.sort(out), axis=1) > 0).all()
    for negatives in out.T[1:]:
        shares = np.bincount(negatives, minlength=7) / len(out)
        np.testing.assert_allclose(shares, [0, 0.2, 0, 0.2, 0.2, 0.2, 0.2], atol=0.03)


def test_hash_refuses_ids_that_may_have_been_narrowed():
    with jax.enable_x64(False), pytest.raises(ValueError, match="64-bit"):
        hash_rows(np.ones((2, 1), np.int32))
