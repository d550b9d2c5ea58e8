"""What is known of a value before the model runs. Any other Python object stands for itself."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import types
import warnings
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import jax
import numpy as np

from fluidjax.ops import checks


class Unknown:
    """Any value at all. Each subclass says more, and so rules out None."""


class Open(Unknown):
    """A size that depends on the feed."""


class Size(int):
    """A size that does not. It may decide a branch, but is never written into the source."""


class Items(list[Any]):
    """What an iterator yields."""


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor(Unknown):
    """An array. Unless it is `on_device`, it may be NumPy's."""

    shape: tuple[Size | Open, ...] | None = None
    dtype: np.dtype[Any] | None = None
    on_device: bool = True
    weak: bool = False

    @classmethod
    def of(cls, shape: Sequence[int] | None, dtype: Any) -> Tensor:
        """A size of -1 is open."""
        sizes = None if shape is None else tuple(Open() if n < 0 else Size(n) for n in shape)
        return cls(sizes, None if dtype is None else np.dtype(dtype))


UNKNOWN = Unknown()
_SEQUENCES = (tuple, list, set, frozenset)
# Open sizes are tried at these, which can be halved often, and at 1, which broadcasts.
_PROBES = (96, 160)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (*_SEQUENCES, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [mapped(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return function(value)


def is_known(value: Any) -> bool:
    return not any(isinstance(leaf, Unknown) for leaf in leaves(value))


def truth(value: Any) -> bool | None:
    return None if isinstance(value, Unknown) else True if type(value) is Items else bool(value)


def key_of(value: Any) -> Any:
    """Something hashable that is equal for values of which the same is known."""
    if isinstance(value, Tensor):
        return Tensor, key_of(value.shape), value.dtype, value.on_device, value.weak
    if isinstance(value, tuple | list | dict):
        return type(value), *map(key_of, value.items() if isinstance(value, dict) else value)
    if isinstance(value, Unknown):
        return type(value)
    is_plain = isinstance(value, int | float | str | types.NoneType | np.generic)
    return type(value), repr(value) if is_plain else id(value)


def join(a: Any, b: Any) -> Any:
    """What is known of a value that is one of two."""
    if a is b:
        return a
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        shape, alike = (
            join(a.shape, b.shape),
            key_of((a.dtype, a.weak)) == key_of((b.dtype, b.weak)),
        )
        shape = None if shape is UNKNOWN else shape
        return Tensor(shape, a.dtype if alike else None, a.on_device and b.on_device, a.weak)
    if isinstance(a, tuple | list) and type(a) is type(b) and len(a) == len(b):
        return getattr(a, "_make", type(a))(map(join, a, b))
    if is_known(a) and key_of(a) == key_of(b):
        return a
    return Open() if {type(a), type(b)} <= {int, Size, Open} else UNKNOWN


def computed(function: Callable[..., Any], arguments: Any, keywords: Mapping[str, Any]) -> Any:
    """The result of a pure function of known values. What comes from a size is a size."""
    result = function(*arguments, **keywords)
    from_size = any(isinstance(leaf, Size) for leaf in leaves([arguments, keywords]))
    if isinstance(result, Iterator | KeysView | ValuesView | ItemsView):
        result = Items(result)
    if isinstance(result, range):
        return Items(map(Size, result)) if from_size else result

    def described(x: Any) -> Any:
        if isinstance(x, np.ndarray | jax.Array):
            return Tensor(tuple(map(Size, x.shape)), x.dtype, on_device=False)
        return Size(x) if from_size and type(x) is int else x

    return UNKNOWN if from_size and isinstance(result, float) else mapped(described, result)


def probed(function: Callable[..., Any], arguments: Any, keywords: Mapping[str, Any]) -> Any:
    """The shapes and dtypes that a function of arrays returns: what they are at any open size."""
    given = [arguments, dict(keywords)]
    unknown = [leaf for leaf in leaves(given) if isinstance(leaf, Unknown)]
    tensors = [x for x in unknown if isinstance(x, Tensor)]
    if not all(isinstance(x, Open) or is_formed(x) for x in unknown):
        return UNKNOWN
    count = sum(isinstance(x, Open) for x in [*unknown, *leaves([x.shape for x in tensors])])
    result = _traced(function, given, itertools.repeat(_PROBES[0]))
    if not count:
        return result
    if result is UNKNOWN:
        # An open size may have to equal a fixed one, as the channels of an image do a filter's.
        fixed = sorted({n for x in tensors for n in x.shape or () if isinstance(n, Size)})
        tried = (_traced(function, given, itertools.repeat(int(n))) for n in reversed(fixed))
        return mapped(opened, next((x for x in tried if x is not UNKNOWN), UNKNOWN))
    # Equal sizes could cancel each other, so they are tried apart unless the function refuses.
    second = _traced(function, given, itertools.count(_PROBES[1], -1))
    if second is UNKNOWN and count > 1:
        second = _traced(function, given, itertools.repeat(_PROBES[1]))
    others = [
        x for x in (second, _traced(function, given, itertools.repeat(1))) if x is not UNKNOWN
    ]
    return functools.reduce(join, others, result) if others else UNKNOWN


def opened(value: Any) -> Any:
    """Of an array, only the rank and the dtype."""
    if not isinstance(value, Tensor) or value.shape is None:
        return value
    return dataclasses.replace(value, shape=tuple(Open() for _ in value.shape))


def is_formed(value: Any) -> bool:
    return isinstance(value, Tensor) and value.shape is not None and value.dtype is not None


def _traced(function: Callable[..., Any], given: Any, sizes: Iterator[int]) -> Any:
    def fixed(x: Any) -> Any:
        return next(sizes) if isinstance(x, Open) else int(x) if isinstance(x, Size) else x

    def run(*arrays: Any) -> Any:
        rest = iter(arrays)
        arguments, keywords = mapped(
            lambda x: next(rest) if isinstance(x, Tensor) else fixed(x), given
        )
        result = function(*arguments, **keywords)
        if not all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(result)):
            raise TypeError("not arrays")
        return result

    def described(x: Any) -> Any:
        if not isinstance(x, jax.ShapeDtypeStruct):
            return x if x is None else UNKNOWN
        return Tensor(tuple(map(Size, x.shape)), x.dtype, weak=x.weak_type)

    arrays = [
        jax.ShapeDtypeStruct(mapped(fixed, x.shape), x.dtype, weak_type=x.weak)
        for x in leaves(given)
        if isinstance(x, Tensor)
    ]
    with jax.enable_x64(True), checks.collect(shape_only=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return mapped(described, jax.eval_shape(run, *arrays))
        except Exception:  # The function does not take these sizes, which tells nothing.
            return UNKNOWN
