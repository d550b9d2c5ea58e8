"""Lists, tuples and dicts, among values that may be any objects."""

from collections.abc import Callable
from typing import Any


def _form(x: Any) -> Any:
    if type(x) is dict:
        return x.keys()
    is_nest = type(x) in (list, tuple) or (isinstance(x, tuple) and hasattr(x, "_make"))
    return len(x) if is_nest else None


def map_nests(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`function` of the leaves, in the order in which they were written.

    Where the nests differ in form, it gets the parts that differ.
    """
    form, nests = _form(first), (first, *others)
    if form is None or any(_form(other) != form for other in others):
        return function(*nests)
    if type(first) is dict:
        return {key: map_nests(function, *(nest[key] for nest in nests)) for key in first}
    items = [map_nests(function, *parts) for parts in zip(*nests, strict=True)]
    return getattr(first, "_make", type(first))(items)
