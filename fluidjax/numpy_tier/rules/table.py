"""The table of rules: for a JAX primitive, the NumPy function that computes it.

A writeable array belongs to whoever holds it, who may overwrite it. Anything shared is read-only.
"""

import dataclasses
import enum
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any  # or, without dimensions, a NumPy scalar
Function = TypeVar("Function", bound=Callable[..., Any])


class Aliasing(enum.Enum):
    """What a rule does with its operands' memory."""

    NONE = enum.auto()
    ELEMENTWISE = enum.auto()  # They broadcast, and the result may go into `out`.
    VIEW = enum.auto()  # The results may be views of the first.
    UPDATE = enum.auto()  # It may overwrite the first, if that is writeable.
    ANY = enum.auto()  # It may overwrite any that is writeable, or return any.


@dataclasses.dataclass(frozen=True)
class Rule:
    """A function of the operands, with the keywords that it takes.

    Attributes:
        params: The primitive's parameters that it reads. `out_dtype` is that of its result.
    """

    function: Callable[..., Any]
    aliasing: Aliasing
    params: tuple[str, ...]


RULES: dict[str, Rule] = {}


def rule(names: str, aliasing: Aliasing = Aliasing.NONE) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        taken = (
            () if isinstance(function, np.ufunc) else inspect.getfullargspec(function).kwonlyargs
        )
        params = tuple(name for name in taken if name != "out")
        RULES.update(dict.fromkeys(names.split(), Rule(function, aliasing, params)))
        return function

    return register


def is_key(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jax.dtypes.prng_key))


def physical(dtype: Any) -> np.dtype[Any]:
    """The dtype that holds values of this one. A random key is its two words, side by side."""
    if is_key(dtype):
        return np.dtype(np.uint64)
    return np.dtype(bool if dtype == jax.dtypes.float0 else dtype)


def frozen(x: Array) -> Array:
    """A new read-only view."""
    view = np.asarray(x).view()
    view.flags.writeable = False
    return view


def owned(x: Array) -> Array:
    """`x` if it may be overwritten, or else a copy."""
    return x if x.flags.writeable and x.flags.c_contiguous else np.array(x, order="C")


def widened(x: Array) -> Array:
    """Half-precision floats are summed in float32, as XLA does."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x
