"""Ragged inputs that do not go together raise, although their offsets are traced."""

import jax
import numpy as np
import pytest

from fluidjax.errors import OpError
from fluidjax.ops import checks
from fluidjax.ops.calling import call
from fluidjax.ops.registry import definitions
from fluidjax.values import Ragged


def ragged(lengths, width=1, fill=1.0):
    return Ragged.from_lengths(np.full((sum(lengths), width), fill), lengths).padded(8)


def ones(*shape):
    return np.ones(shape, "f")


X, TAGS = ragged([2, 3]), ragged([2, 3], fill=0)
CRF = {"Emission": X, "Transition": ones(3, 1)}
MISMATCHES = [
    ("sequence_concat", {"X": [X, ragged([1, 1, 1])]}, {}, "has 3 sequences, but 2"),
    ("sequence_expand", {"X": ones(3, 1), "Y": X}, {}, "has 3 rows for 2 sequences"),
    ("sequence_pad", {"X": X, "PadValue": ones(1)}, {"padded_length": 2}, "length 3 does not fit"),
    ("sequence_reshape", {"X": X}, {"new_dim": 2}, "3 elements does not divide"),
    ("sequence_unpad", {"X": ones(2, 3), "Length": np.array([1, 4])}, {}, "holds 4"),
    (
        "sequence_slice",
        {"X": X, "Offset": np.array([1, 1]), "Length": np.array([2, 2])},
        {},
        "ends at 3, but its sequence has 2 rows",
    ),
    (
        "sequence_scatter",
        {"X": ones(2, 2), "Ids": ragged([2, 3], fill=2), "Updates": X},
        {},
        "index 2",
    ),
    ("lod_reset", {"X": X}, {"target_lod": [0, 4]}, "end at 4, but there are 5 rows"),
    ("lod_reset", {"X": X, "Y": np.array([0, 4, 3, 5])}, {}, "decrease, from 4 to 3"),
    ("lod_reset", {"X": X, "Y": ragged([4])}, {}, "have 4 and 5"),
    ("gru", {"Input": ragged([2], 3), "Weight": ones(1, 3), "H0": ones(2, 1)}, {}, "H0 must have"),
    ("linear_chain_crf", {**CRF, "Label": ragged([2, 4], fill=0)}, {}, "length 4 where one of"),
    ("linear_chain_crf", {**CRF, "Label": ragged([2, 3], fill=1)}, {}, "label 1 is outside"),
    ("warpctc", {"Logits": ragged([2, 3], 2), "Label": ragged([1, 1], fill=2)}, {}, "label 2"),
    (
        "edit_distance",
        {"Hyps": TAGS, "Refs": ragged([1, 0], fill=0)},
        {"normalized": True},
        "1 is empty",
    ),
    ("var_conv_2d", {"X": X, "ROW": X, "COLUMN": X, "W": ones(1, 1)}, {}, "length 3 where .* 9"),
    (
        "tree_conv",
        {
            "NodesVector": ones(1, 3, 1),
            "EdgeSet": np.array([[[1, 3], [2, 3]]]),
            "Filter": ones(1, 3, 1, 1),
        },
        {},
        "node 3 has several parents",
    ),
]


@pytest.mark.parametrize(
    "type, slots, attributes, message", MISMATCHES, ids=[m[0] for m in MISMATCHES]
)
def test_a_mismatch_raises(type, slots, attributes, message):
    definition, messages = definitions()[type], []

    @jax.jit
    def run(slots):
        with checks.collect() as collector:
            call(definition, [slots.get(slot.name) for slot in definition.inputs], attributes)
        messages.extend(collector.messages)
        return collector.result()

    with pytest.raises(OpError, match=message):
        checks.raise_if_failed(run(slots), messages)
