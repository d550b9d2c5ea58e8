"""An op's attributes, as its function wants them."""

import collections.abc
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from fluidjax.ops.registry import OpDef, alternatives, parameter_name
from fluidjax.values.arrays import is_traced
from fluidjax.values.ragged import Ragged
from fluidjax.values.tagged import untag

# Filled in by the bridge, not read from the op.
INJECTED = frozenset({"rng", "paddle_version", "num_outputs", "in_place", "sub_block", "for_xla"})

_LISTS = (collections.abc.Sequence, list, tuple)


def _coerce(value: Any, types: tuple[Any, ...]) -> Any:
    """Widen a value as Fluid does: old programs hold an int where later ones hold more."""
    if isinstance(value, list | tuple):
        # An initializer's table has millions of items, which need nothing.
        as_is = all(kind in types for kind in set(map(type, value)))
        items = tuple(value if as_is else (_coerce_number(item, types) for item in value))
        takes_list = Any in types or any(kind in types for kind in _LISTS)
        return items[0] if len(items) == 1 and not takes_list else items
    value = _coerce_number(value, types)
    return (value,) if _takes_only_lists(types) else value


def _takes_only_lists(types: tuple[Any, ...]) -> bool:
    # `alternatives` lists a container before its items, so a bare number type comes first.
    return types[0] in _LISTS


def _coerce_number(value: Any, types: tuple[Any, ...]) -> Any:
    if not isinstance(value, int | float) or type(value) in types:
        return value
    for kind in (float, int, bool):
        if kind in types and (kind is float or float(value).is_integer()):
            return kind(value)
    return value


def static_attributes(definition: OpDef, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that the function takes, in its spelling and types."""
    taken = {}
    for name, value in attrs.items():
        name = parameter_name(name)
        if name in definition.attributes and name not in INJECTED:
            taken[name] = _coerce(value, definition.attribute_types[name])
    return taken


def allowed_values(definition: OpDef, name: str) -> list[Any] | None:
    """The values that a `Literal` annotation allows, or None if any will do."""
    types = alternatives(definition.attributes[name].annotation)
    if all(typing.get_origin(kind) is typing.Literal for kind in types):
        return [value for kind in types for value in typing.get_args(kind)]
    return None


def override_value(
    definition: OpDef, name: str, tensors: Sequence[Any], when_traced: Callable[[], Exception]
) -> Any:
    """The value of an attribute given as tensors: Python numbers, as far as they are known."""
    types, items = definition.attribute_types[name], []
    for tensor in tensors:
        if isinstance(tensor, Ragged):
            if is_traced((tensor.offsets, tensor.count)):
                raise when_traced()
            tensor = tensor.trimmed().values
        tensor = untag(tensor)
        if not is_traced(tensor):
            items += np.asarray(tensor).ravel().tolist()
        elif Array in types:
            items += list(tensor.ravel())
        else:
            raise when_traced()
    return _coerce(items, types)
