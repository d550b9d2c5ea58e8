import numpy as np
import pytest

from fluidjax import FluidError, Ragged
from fluidjax.values import instances

FLAT = [[1, 2], [], [3], [4, 5, 6]]
NESTED = [[[1], [2, 3]], [], [[], [4]], [[5, 6, 7]]]
CHOICES = [
    [2, 1, 0],
    [3, 3, -4],
    np.zeros(0, int),
    [True, False, False, True],
    slice(1, 3),
    slice(2, 9),
    slice(-1, None),
    slice(3, 1),
    slice(0),
    slice(None, None, -2),
]


def as_lists(x):
    return [as_lists(item) for item in x] if isinstance(x, list) else x.tolist()


def variants(ragged):
    sizes = [size + 2 for size in ragged.sizes]
    return ragged, ragged.padded(16), ragged.resized(sizes, ragged.bounds, counted=True)


@pytest.mark.parametrize("indices", CHOICES, ids=str)
@pytest.mark.parametrize(("lists", "depth"), [(FLAT, 1), (NESTED, 2)])
def test_take_picks_what_indexing_lists_does(lists, depth, indices):
    expected = [lists[index] for index in np.arange(4)[indices]]
    for ragged in variants(Ragged.from_sequences(lists, depth=depth)):
        taken = ragged.take(indices)
        assert as_lists(taken.to_sequences()) == expected
        assert taken.bounds[0] == max(map(len, expected), default=0)
        assert taken.capacity == taken.num_rows and taken.offsets[0].dtype == np.int32


def test_neighbours_share_their_rows_with_the_whole():
    ragged = Ragged.from_sequences(FLAT)
    assert np.shares_memory(ragged.take(slice(2, 4)).values, ragged.values)


@pytest.mark.parametrize(("lists", "depth"), [(FLAT, 1), (NESTED, 2)])
def test_concatenate_joins_as_lists_do(lists, depth):
    whole = Ragged.from_sequences(lists, depth=depth)
    joined = Ragged.concatenate([*variants(whole), whole.take(slice(0))])
    assert as_lists(joined.to_sequences()) == lists * 3
    assert joined.capacity == 3 * whole.capacity


def test_single_numbers_join_into_a_vector():
    assert instances.join("x", [np.float32(1), np.float32(2)]).tolist() == [1, 2]


@pytest.mark.parametrize("other", [np.zeros((2, 3)), Ragged.from_sequences(NESTED, depth=2)])
def test_unlike_parts_are_refused_by_name(other):
    with pytest.raises(FluidError, match="'x' cannot be joined"):
        instances.join("x", [Ragged.from_sequences(FLAT), other])
