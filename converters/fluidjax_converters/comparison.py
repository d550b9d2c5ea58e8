"""How far two results are apart."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import untag

# The arrays of one fetch, each with its LoD. Only a tensor array has more than one.
Value: TypeAlias = list[tuple[np.ndarray, list[list[int]]]]

TOLERANCE = 1e-4
# Below this size a result is compared as if it had it, since rounding errors do not shrink with it.
SMALLEST_SCALE = 0.1


@dataclasses.dataclass(frozen=True)
class Difference:
    """How one result differs from the source's.

    Attributes:
        error: The largest absolute difference; infinite if the two cannot be compared.
        passed: Whether integers are equal, and floats within the tolerance of the largest one.
        mismatch: What differs besides the values, if anything: the shape or the LoD.
        noise: How far the result moves when the weights change by a millionth, if that was tried.
    """

    name: str
    error: float
    passed: bool
    mismatch: str = ""
    noise: float | None = None


def as_values(results: Iterable[Any]) -> list[Value]:
    return [_as_value(jax.device_get(untag(result))) for result in results]


def _as_value(result: Any) -> Value:
    if result is None or hasattr(result, "unstacked"):
        return [pair for item in (result.unstacked() if result else ()) for pair in _as_value(item)]
    if isinstance(result, Ragged):
        return [(np.asarray(result.trimmed().values), result.lod())]
    return [(np.asarray(result.to_dense() if isinstance(result, SparseRows) else result), [])]


def compare(
    name: str,
    got: Value,
    expected: Value,
    tolerance: float = TOLERANCE,
    smallest_scale: float = SMALLEST_SCALE,
) -> Difference:
    if len(got) != len(expected):
        return Difference(name, math.inf, False, f"{len(got)} tensors, not {len(expected)}")
    parts = (
        _compare(name, *a, *b, tolerance, smallest_scale)
        for a, b in zip(got, expected, strict=True)
    )
    return worst([Difference(name, 0.0, True), *parts])


def worst(differences: Sequence[Difference]) -> Difference:
    return max(differences, key=lambda difference: (not difference.passed, difference.error))


def _compare(
    name: str,
    got: Any,
    got_lod: Any,
    expected: Any,
    expected_lod: Any,
    tolerance: float,
    smallest_scale: float,
) -> Difference:
    if got.shape != expected.shape:
        mismatch = f"the shape is {list(got.shape)}, not {list(expected.shape)}"
        return Difference(name, math.inf, False, mismatch)
    if got_lod != expected_lod:
        return Difference(name, math.inf, False, f"the LoD is {got_lod}, not {expected_lod}")
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        unequal = got != expected
        gaps = abs(got[unequal].astype(object) - expected[unequal].astype(object))
        return Difference(name, float(max(gaps, default=0)), not unequal.any())
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    epsilon = float(jnp.finfo(expected.dtype).eps)  # type: ignore[no-untyped-call]
    tolerance = max(tolerance, 4 * epsilon) if tolerance else 0
    got, expected = got.astype(wide), expected.astype(wide)
    unequal = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    gaps = np.nan_to_num(abs(got[unequal] - expected[unequal]), nan=math.inf, posinf=math.inf)
    error = float(gaps.max(initial=0))
    scale = abs(expected[np.isfinite(expected)]).max(initial=smallest_scale)
    return Difference(name, error, bool(error <= tolerance * scale))
