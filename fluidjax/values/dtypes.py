"""Fluid's numbers for element types, as they appear in `dtype` attributes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.errors import UnsupportedError

DTYPES: dict[int, Any] = {
    0: np.bool_,
    1: np.int16,
    2: np.int32,
    3: np.int64,
    4: np.float16,
    5: np.float32,
    6: np.float64,
    19: np.uint64,
    20: np.uint8,
    21: np.int8,
    22: jnp.bfloat16,
    23: np.complex64,
    24: np.complex128,
}
BOOL, INT32, INT64, FLOAT32, FLOAT64, INT8, BFLOAT16 = 0, 2, 3, 5, 6, 21, 22


def dtype_of(code: int) -> np.dtype[Any]:
    """The dtype that `code` stands for, narrowed to 32 bits where JAX's x64 mode is off."""
    if code not in DTYPES:
        raise UnsupportedError(f"{code} is not the number of an element type")
    return np.dtype(jax.dtypes.canonicalize_dtype(DTYPES[code]))
