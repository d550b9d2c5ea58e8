"""Attributes that a literal cannot spell."""

from typing import Any

import numpy as np

from fluidjax.values import Ragged
from fluidjax.values.tagged import untag


def f32(number: float) -> float:
    """`number` as Fluid stores an attribute: rounded to float32."""
    return float(np.float32(number))


def integers(*values: Any) -> tuple[int, ...]:
    """The elements of some numbers and known tensors, end to end."""
    arrays = (x.trimmed().values if isinstance(x, Ragged) else untag(x) for x in values)
    return tuple(int(number) for array in arrays for number in np.asarray(array).ravel())
