"""Results and gradients of ragged ops depend neither on the capacity nor on what pads it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fluidjax.ops import checks
from fluidjax.ops.calling import call
from fluidjax.ops.registry import definitions
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact, per_row

SEQUENCES, LONGEST = 10, 4
LENGTHS = st.lists(st.integers(0, LONGEST), min_size=SEQUENCES, max_size=SEQUENCES)


class Batch:
    """Makes the same inputs in either of two ways.

    A clean batch has just room for any lengths, and zeros there. A dirty one has more room, looser
    bounds and three sequences that are not real, all full of NaN or of ids out of range.
    """

    def __init__(self, lengths, others, dirty):
        self.lengths, self.others, self.dirty = np.array(lengths), np.array(others), dirty
        self.rng = np.random.default_rng(0)

    def floats(self, *shape):
        return self.rng.uniform(0.1, 1, shape)

    def ids(self, *shape):
        return self.rng.integers(0, 3, shape)

    def _padded(self, exact, sizes, bounds):
        x = exact.resized(sizes, bounds, counted=self.dirty)
        if self.dirty:
            x.values[exact.capacity :] = np.nan if is_inexact(x.values) else -12345
        return x

    def ragged(self, make, *row, lengths=None, longest=LONGEST):
        lengths = self.lengths if lengths is None else lengths
        exact = Ragged.from_lengths(make(lengths.sum(), *row), lengths)
        sizes = (SEQUENCES + 3 * self.dirty, SEQUENCES * longest + 7 * self.dirty)
        return self._padded(exact, sizes, [longest + 3 * self.dirty])

    def x(self, *row):
        return self.ragged(self.floats, *row)

    def y(self, *row):
        return self.ragged(self.floats, *row, lengths=self.others)

    def tags(self):
        return self.ragged(self.ids, 1)

    def other_tags(self):
        return self.ragged(self.ids, 1, lengths=self.others)

    def images(self):
        return self.ragged(self.floats, 1, lengths=self.lengths * self.others, longest=LONGEST**2)

    def each(self, rows):
        """A dense input with a row per sequence."""
        return self._padded(Ragged(rows, (), ()), [SEQUENCES + 3], []) if self.dirty else rows

    def state(self, *row):
        return self.each(self.floats(SEQUENCES, *row))


def inputs(**slots):
    return slots


# For each case: the op, its attributes, and its inputs.
CASES = {
    "concat": ("sequence_concat", {}, lambda b: inputs(X=[b.x(2), b.y(2)])),
    "expand_rows": ("sequence_expand", {}, lambda b: inputs(X=b.state(2), Y=b.y(1))),
    "expand_sequences": ("sequence_expand", {}, lambda b: inputs(X=b.x(2), Y=b.y(1))),
    "reverse": ("sequence_reverse", {}, lambda b: inputs(X=b.x(2))),
    "reshape": ("sequence_reshape", {"new_dim": 2}, lambda b: inputs(X=b.x(4))),
    "slice": (
        "sequence_slice",
        {},
        lambda b: inputs(X=b.x(2), Offset=b.each(b.lengths // 3), Length=b.each(b.lengths // 2)),
    ),
    "erase": ("sequence_erase", {"tokens": [1]}, lambda b: inputs(X=b.tags())),
    "enumerate": ("sequence_enumerate", {"win_size": 2}, lambda b: inputs(X=b.tags())),
    "scatter": (
        "sequence_scatter",
        {},
        lambda b: inputs(X=b.state(3), Ids=b.tags(), Updates=b.x(1)),
    ),
    "pad": ("sequence_pad", {"padded_length": 5}, lambda b: inputs(X=b.x(2), PadValue=b.floats(1))),
    "unpad": ("sequence_unpad", {}, lambda b: inputs(X=b.state(4, 2), Length=b.each(b.lengths))),
    "mean": ("sequence_pool", {"pooltype": "AVERAGE"}, lambda b: inputs(X=b.x(2))),
    "max": ("sequence_pool", {"pooltype": "MAX"}, lambda b: inputs(X=b.x(2))),
    "last": ("sequence_pool", {"pooltype": "LAST"}, lambda b: inputs(X=b.x(2))),
    "softmax": ("sequence_softmax", {}, lambda b: inputs(X=b.x(1))),
    "conv": (
        "sequence_conv",
        {"context_start": -1, "context_length": 3, "padding_trainable": True},
        lambda b: inputs(X=b.x(2), Filter=b.floats(6, 2), PaddingData=b.floats(2, 2)),
    ),
    "row_conv": ("row_conv", {}, lambda b: inputs(X=b.x(2), Filter=b.floats(2, 2))),
    "embedding_pool": (
        "fused_embedding_seq_pool",
        {},
        lambda b: inputs(W=b.floats(3, 2), Ids=b.tags()),
    ),
    "lstm": (
        "lstm",
        {"is_reverse": True},
        lambda b: inputs(
            Input=b.x(8), Weight=b.floats(2, 8), Bias=b.floats(1, 14), H0=b.state(2), C0=b.state(2)
        ),
    ),
    "gru": (
        "fusion_gru",
        {},
        lambda b: inputs(
            X=b.x(2), WeightX=b.floats(2, 6), WeightH=b.floats(2, 6), Bias=b.floats(1, 6)
        ),
    ),
    "crf": (
        "linear_chain_crf",
        {},
        lambda b: inputs(Emission=b.x(3), Transition=b.floats(5, 3), Label=b.tags()),
    ),
    "viterbi": ("crf_decoding", {}, lambda b: inputs(Emission=b.x(3), Transition=b.floats(5, 3))),
    "ctc": ("warpctc", {"blank": 3}, lambda b: inputs(Logits=b.x(4), Label=b.other_tags())),
    "ctc_align": ("ctc_align", {}, lambda b: inputs(Input=b.tags())),
    "edit_distance": ("edit_distance", {}, lambda b: inputs(Hyps=b.tags(), Refs=b.other_tags())),
    "chunk_eval": (
        "chunk_eval",
        {"num_chunk_types": 1},
        lambda b: inputs(Inference=b.tags(), Label=b.tags()),
    ),
    "pyramid_hash": (
        "pyramid_hash",
        {"num_emb": 2, "rand_len": 2, "space_len": 5, "is_training": 1, "drop_out_percent": 0.3},
        lambda b: inputs(X=b.tags(), W=b.floats(7, 1)),
    ),
    "filter_by_instag": (
        "filter_by_instag",
        {"is_lod": True},
        lambda b: inputs(Ins=b.x(2), Ins_tag=b.other_tags(), Filter_tag=np.array([0, -12345])),
    ),
    "match": (
        "match_matrix_tensor",
        {"dim_t": 2},
        lambda b: inputs(X=b.x(2), Y=b.y(2), W=b.floats(2, 2, 2)),
    ),
    "var_conv": (
        "var_conv_2d",
        {"kernel_h": 2, "kernel_w": 2, "stride_w": 2},
        lambda b: inputs(X=b.images(), ROW=b.x(1), COLUMN=b.y(1), W=b.floats(1, 4)),
    ),
    "top_k": (
        "sequence_topk_avg_pooling",
        {"topks": [1, 3], "channel_num": 1},
        lambda b: inputs(X=b.images(), ROW=b.x(1), COLUMN=b.y(1)),
    ),
}


def is_ragged(value):
    return isinstance(value, Ragged)


def cotangent(out):
    """Varied, and NaN in the padding."""
    if not is_ragged(out):
        return jnp.cos(out)
    return jnp.where(per_row(out.mask, out.values), jnp.cos(out.values), jnp.nan)


@functools.cache
def compiled(name):
    type, attributes, _ = CASES[name]
    definition = definitions()[type]

    def forward(slots):
        with checks.collect() as collector:
            outs = call(definition, [slots.get(s.name) for s in definition.inputs], attributes)
        first = outs[0].values if is_ragged(outs[0]) else outs[0]
        return first, (outs, collector.result())

    def run(slots):
        first, pullback, (outs, status) = jax.vjp(forward, slots, has_aux=True)
        if not is_inexact(first):
            return outs, status
        (grads,) = pullback(cotangent(outs[0]))
        grads = jax.tree.map(lambda g, x: g if is_inexact(x) else x, grads, slots)
        return (outs, grads), status

    return jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})


def real_parts(tree):
    """The LoD and the real rows of each value."""
    leaves = jax.tree.leaves(jax.device_get(tree), is_leaf=is_ragged)
    return [(x.lod(), x.trimmed().values) if is_ragged(x) else ([], x) for x in leaves]


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(lengths=LENGTHS, others=LENGTHS)
@example(lengths=[LONGEST] * SEQUENCES, others=[LONGEST] * SEQUENCES)
def test_padding_does_not_show(name, lengths, others):
    results = []
    for dirty in (False, True):
        with jax.enable_x64(True):
            values, status = compiled(name)(CASES[name][2](Batch(lengths, others, dirty)))
        assert not np.asarray(status)[0], "a check failed"
        results.append(real_parts(values))
    for (clean_lod, clean), (dirty_lod, dirty) in zip(*results, strict=True):
        assert dirty_lod == clean_lod
        np.testing.assert_allclose(dirty, clean, rtol=1e-10, atol=1e-12, equal_nan=False)
