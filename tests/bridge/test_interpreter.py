import jax
import numpy as np
import pytest

from fluidjax import FluidError, Ragged
from fluidjax.bridge.interpreter import apply_op

X = np.arange(6, dtype="float32").reshape(3, 2)


def test_one_op_runs_with_its_attributes_overrides_and_lod():
    inputs = {"X": [Ragged.from_lengths(X, [1, 2])], "ScaleTensor": [np.float32([3])]}
    (out,) = apply_op("scale", inputs, {"bias": 1})["Out"]
    np.testing.assert_array_equal(out.values, 3 * X + 1)
    assert out.lod() == [[0, 1, 3]]


def test_one_op_gives_as_many_results_as_are_asked_for_and_can_be_differentiated():
    def last_row(x):
        return apply_op("split", {"X": [x]}, {"num": 3}, {"Out": 3})["Out"][2].sum()

    np.testing.assert_array_equal(jax.grad(last_row)(X), [[0, 0], [0, 0], [1, 1]])


@pytest.mark.parametrize(("type", "cause"), [("mul", r"mul.*\[3, 2\]"), ("nope", "no op 'nope'")])
def test_a_mistake_names_the_op(type, cause):
    with pytest.raises(FluidError, match=f"(?s){cause}"):
        apply_op(type, {"X": [X], "Y": [X]})
