"""Fluid's numbers for types."""

import enum
from typing import Any

import numpy as np

from fluidjax.fluid.framework.errors import BuildError
from fluidjax.values.dtypes import DTYPES


class VarType(enum.IntEnum):
    """An element type, or a kind of variable."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    LOD_RANK_TABLE = 12
    LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17
    TUPLE = 18
    SIZE_T = 19
    UINT8 = 20
    INT8 = 21
    BF16 = 22
    COMPLEX64 = 23
    COMPLEX128 = 24

    def __repr__(self) -> str:
        return f"VarType.{self.name}"

    __str__ = __repr__

    def __bool__(self) -> bool:
        # Or `dtype or default` would pass over BOOL.
        return True


_CODES = {np.dtype(dtype): VarType(code) for code, dtype in DTYPES.items()}


def convert_np_dtype_to_dtype_(np_dtype: Any) -> VarType:
    """The `VarType` for a NumPy dtype, its name, or Fluid's number for it."""
    if isinstance(np_dtype, int) and np_dtype in DTYPES:
        return VarType(np_dtype)
    try:
        return _CODES[np.dtype(np_dtype)]
    except (TypeError, KeyError):
        raise BuildError(f"{np_dtype!r} is not one of Fluid's element types") from None


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    result: np.dtype[Any] = np.dtype(DTYPES[convert_np_dtype_to_dtype_(dtype)])
    return result


def dtype_is_floating(dtype: Any) -> bool:
    return convert_np_dtype_to_dtype_(dtype) in (VarType.FP16, VarType.FP32, VarType.FP64)
