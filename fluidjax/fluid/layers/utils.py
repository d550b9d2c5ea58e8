"""Helpers for layers' arguments, and for nests of lists, tuples and dicts."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError

__all__ = [
    "assert_same_structure",
    "convert_to_list",
    "flatten",
    "is_sequence",
    "map_structure",
    "pack_sequence_as",
]

Sizes = int | Sequence[int]


def convert_to_list(value: Any, n: int, name: str, dtype: Any = int) -> list[Any]:
    """A list of `n` numbers, from such a list or from one number."""
    items = list(value) if isinstance(value, Sequence | np.ndarray) else [value] * n
    if len(items) != n or not all(isinstance(item, numbers.Real) for item in items):
        raise BuildError(f"{name} must be a number or a list of {n}, not {value!r}")
    if dtype is int and any(item % 1 for item in items):
        raise BuildError(f"{name} must be whole, but is {value!r}")
    return [dtype(item) for item in items]


def _contain_var(list_or_tuple: Sequence[Any]) -> bool:
    return any(isinstance(item, Variable) for item in list_or_tuple)


def _is_symmetric_padding(padding: Sequence[int], data_dim: int) -> bool:
    return len(padding) == data_dim or list(padding[::2]) == list(padding[1::2])


def is_sequence(seq: Any) -> bool:
    """Whether this is a nest, rather than one of its leaves."""
    return isinstance(seq, Mapping | Sequence) and not isinstance(seq, str | bytes)


def _children(nest: Any) -> list[Any]:
    return [nest[key] for key in sorted(nest)] if isinstance(nest, Mapping) else list(nest)


def flatten(nest: Any) -> list[Any]:
    """The leaves, with a dict's in the order of its keys."""
    if not is_sequence(nest):
        return [nest]
    return [leaf for child in _children(nest) for leaf in flatten(child)]


def _rebuild(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    children = [_rebuild(child, leaves) for child in _children(nest)]
    if isinstance(nest, dict):
        by_key = dict(zip(sorted(nest), children, strict=True))
        return type(nest)((key, by_key[key]) for key in nest)
    return nest._make(children) if hasattr(nest, "_make") else type(nest)(children)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """A nest like `structure`, with these leaves."""
    if (wanted := len(flatten(structure))) != len(flat_sequence):
        raise BuildError(f"the structure has {wanted} leaves, but {len(flat_sequence)} are given")
    return _rebuild(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """`func` of the corresponding leaves of some nests, in a nest like the first."""
    columns = zip(*map(flatten, structure), strict=True)
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in columns])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise unless two nests differ only in their leaves."""
    if not is_sequence(nest1) and not is_sequence(nest2):
        return
    if not (is_sequence(nest1) and is_sequence(nest2) and len(nest1) == len(nest2)):
        raise BuildError(f"these are not nested alike: {nest1!r} and {nest2!r}")
    if check_types and type(nest1) is not type(nest2):
        raise BuildTypeError(
            f"one nest has a {type(nest1).__name__}, the other a {type(nest2).__name__}"
        )
    if isinstance(nest1, Mapping) and set(nest1) != set(nest2):
        raise BuildError(f"these have different keys: {sorted(nest1)} and {sorted(nest2)}")
    for pair in zip(_children(nest1), _children(nest2), strict=True):
        assert_same_structure(*pair, check_types)
