import numpy as np
import pytest

from fluidjax.values import SparseRows


@pytest.mark.parametrize(("height", "stride"), [(7, 1), (5000, 1), (5000, 4096)])
def test_summing_leaves_each_row_once(height, stride):
    rng = np.random.default_rng(0)
    rows = rng.integers(height + 1, size=3000).astype("int32") * stride
    values = rng.integers(-9, 9, (3000, 1)).astype("float32")
    summed = SparseRows(rows, values, height * stride).summed()
    real = np.asarray(summed.mask)
    got = sorted(zip(summed.rows[real].tolist(), summed.values[real, 0].tolist(), strict=True))
    distinct = np.unique(rows[rows < height * stride])
    assert got == [(row, values[rows == row].sum()) for row in distinct]
