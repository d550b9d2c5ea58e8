import io
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.errors import FormatError
from fluidjax.formats import tensors
from fluidjax.values import Ragged, SparseRows
from tests.formats.support import FIXTURES, ramp

STREAMS = FIXTURES / "streams"
DENSE = {dtype: ramp([5, 2], dtype) for dtype in ["int8", "int32", "int64", "float32", "float64"]}
LOD = [[0, 1, 3], [0, 2, 2, 5]]
RAGGED = Ragged.from_offsets(ramp([5, 2]), LOD)


def written(value):
    file = io.BytesIO()
    tensors.write_tensor(file, value, "'w'")
    return file.getvalue()


@pytest.mark.parametrize("dtype", DENSE)
def test_arrays_are_read_and_written_as_fluid_does(dtype):
    value = tensors.read_variable_file(STREAMS / dtype)
    np.testing.assert_array_equal(value, DENSE[dtype], strict=True)
    assert written(DENSE[dtype]) == (STREAMS / dtype).read_bytes()


def test_a_lod_is_kept_and_padding_is_not():
    value = tensors.read_variable_file(STREAMS / "ragged")
    assert value.lod() == LOD
    np.testing.assert_array_equal(value.values, ramp([5, 2]))
    assert written(RAGGED.padded(16)) == (STREAMS / "ragged").read_bytes()


def test_sparse_rows_are_kept_and_padding_is_not():
    value = tensors.read_variable_file(STREAMS / "sparse")
    assert (value.rows.tolist(), value.height) == ([7, 0, 7], 9)
    np.testing.assert_array_equal(value.values, ramp([3, 2]))
    padded = SparseRows(np.int32([7, 0, 7, 9]), ramp([4, 2]), 9)
    assert written(padded) == (STREAMS / "sparse").read_bytes()


def test_a_combined_file_is_in_order_of_name():
    file = io.BytesIO()
    tensors.write_combined(file, {"ragged": RAGGED, **DENSE}.items())
    assert file.getvalue() == (STREAMS / "combined").read_bytes()


@pytest.mark.parametrize("array", [ramp([2, 5]).T.copy().T, ramp([2, 5], ">f4")])
def test_the_layout_in_memory_does_not_matter(array):
    assert written(array) == written(ramp([2, 5]))


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, jnp.bfloat16, np.complex64])
def test_any_shape_and_dtype_comes_back(shape, dtype):
    array = ramp(shape, dtype)
    value = tensors.read_variable(io.BytesIO(written(array)))
    assert (value.shape, value.dtype, value.tobytes()) == (shape, array.dtype, array.tobytes())


def test_the_file_is_held_once_even_after_device_put(tmp_path):
    (tmp_path / "big").write_bytes(4 * written(np.ones(2**20, np.float32)))
    tracemalloc.start()
    arrays = tensors.read_combined_file(tmp_path / "big")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * 2**24
    for array in arrays:
        on_device = jax.device_put(array, jax.devices("cpu")[0])
        assert on_device.unsafe_buffer_pointer() == array.ctypes.data


@pytest.mark.parametrize("name", ["ragged", "sparse"])
def test_every_truncation_is_reported(name):
    data = (STREAMS / name).read_bytes()
    for size in range(len(data)):
        with pytest.raises(FormatError, match="cut is truncated"):
            tensors.read_variable(io.BytesIO(data[:size]), "cut", sparse=name == "sparse")


def test_a_lod_must_match_the_rows():
    data = (STREAMS / "ragged").read_bytes().replace(b"\5" + bytes(7), b"\4" + bytes(7))
    with pytest.raises(FormatError, match="end at 4, but there are 5 rows"):
        tensors.read_variable(io.BytesIO(data))


def test_a_combined_file_is_not_one_variable():
    with pytest.raises(FormatError, match="Is it a combined parameters file"):
        tensors.read_variable_file(STREAMS / "combined")


def test_what_the_format_cannot_hold_is_refused():
    with pytest.raises(FormatError, match="'w' has dtype <U1"):
        written(np.array(["a"]))
    with pytest.raises(FormatError, match="'table' holds sparse rows"):
        tensors.write_combined(io.BytesIO(), [("table", SparseRows(np.int32([0]), ramp([1]), 2))])
