import contextlib
import io
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fluidjax.errors import FluidError
from fluidjax.formats import tensors
from fluidjax.formats.states import read_state, write_state
from fluidjax.values import Ragged
from tests.fuzz.format_targets import TARGETS

seeded = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
any_array = arrays.arrays(
    st.sampled_from(["bool", "int8", "int64", "float16", "float32", "complex64"]),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
)
edits = st.lists(st.tuples(st.integers(0, 2**14), st.binary(min_size=1, max_size=4)), max_size=4)


def described(values):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in values.items()}


@pytest.mark.parametrize("name", TARGETS)
@seeded
@given(st.integers(0, 100), edits)
def test_a_damaged_file_gives_a_result_or_a_fluid_error(name, choice, edits):
    target, seeds = TARGETS[name]
    data = bytearray(seeds[choice % len(seeds)])
    for position, replacement in edits:
        start = position % len(data)
        data[start : start + len(replacement)] = replacement
    with contextlib.suppress(FluidError) if edits else contextlib.nullcontext():
        target(bytes(data))


@seeded
@given(st.dictionaries(st.text(max_size=5), any_array, max_size=3), st.integers(0, 5))
def test_we_agree_with_pickle_both_ways(values, protocol):
    ours = read_state(io.BytesIO(pickle.dumps(values, protocol))).values
    assert described(ours) == described(values)
    write_state(file := io.BytesIO(), values)
    assert described(pickle.loads(file.getvalue())) == described(values)


@seeded
@given(st.lists(st.integers(0, 4), min_size=1, max_size=5))
def test_any_lod_comes_back(lengths):
    rows = np.arange(sum(lengths))
    tensors.write_tensor(file := io.BytesIO(), Ragged.from_lengths(rows, lengths).padded())
    value = tensors.read_variable(io.BytesIO(file.getvalue()))
    assert value.lengths.tolist() == lengths
    assert value.values.tolist() == rows.tolist()
