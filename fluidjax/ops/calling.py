"""Calling an op's function on whatever values the program holds, as its annotations ask."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.registry import OpDef
from fluidjax.ops.rows import map_rows
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact, is_traced
from fluidjax.values.ragged import values_of
from fluidjax.values.tagged import StrayLoD, Tagged


class NeedsExactRows(Exception):
    """An op that cannot take padding met rows whose number is not known while tracing."""


def call(definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    """Run one op. There is one argument per input slot, and one result per output slot."""
    arguments = [
        _each(argument, lambda x, s=slot, t=types: _adapt(x, s.name, t))
        for argument, slot, types in zip(
            arguments, definition.inputs, definition.input_types, strict=True
        )
    ]
    lead = _row_wise_lead(definition, arguments, attributes)
    if lead is not None:
        results = _call_row_wise(definition, arguments, attributes, lead)
    else:
        arguments = [
            _each(argument, _trimmed) if definition.host or _takes_arrays(types) else argument
            for argument, types in zip(arguments, definition.input_types, strict=True)
        ]
        exact = [
            _each(argument, values_of) if _takes_arrays(types) else argument
            for argument, types in zip(arguments, definition.input_types, strict=True)
        ]
        results = _call_function(definition, exact, attributes)
    rows = definition.rows
    if rows and not rows.lod_otherwise and not _is_row_wise(definition, arguments, attributes):
        return results
    given = {slot.name: x for slot, x in zip(definition.inputs, arguments, strict=True)}
    for index, slot in enumerate(definition.outputs):
        source = given.get(definition.lod.get(slot.name, ""))
        source = source[0] if isinstance(source, list) and source else source
        results[index] = _each(results[index], lambda y, s=source: inherit(y, s, lead))
    return results


def ignores_lod(definition: OpDef) -> bool:
    """Whether, on exact rows, `call` only takes the LoD off the inputs and gives it to results."""
    is_plain = definition.rows is None or definition.rows.lod_otherwise
    return is_plain and all(map(_takes_arrays, definition.input_types))


def _each(argument: Any, function: Any) -> Any:
    if isinstance(argument, list):
        return [None if item is None else function(item) for item in argument]
    return None if argument is None else function(argument)


def _takes_arrays(types: tuple[Any, ...]) -> bool:
    return Ragged not in types and Any not in types


def _adapt(value: Any, slot: str, types: tuple[Any, ...]) -> Any:
    if Any in types:
        return value
    if isinstance(value, Tagged) and type(value) not in types:
        value = value.value
    if isinstance(value, SparseRows) and SparseRows not in types:
        value = value.to_dense()
    takes_dense = Array in types or np.ndarray in types
    if isinstance(value, Array | np.ndarray | Ragged):
        if Ragged in types and not takes_dense and not getattr(value, "offsets", None):
            raise ValueError(f"the input {slot} must be ragged, but has no LoD")
        if takes_dense or Ragged in types:
            return value
    if not any(isinstance(kind, type) and isinstance(value, kind) for kind in types):
        raise ValueError(f"the input {slot} cannot be a {type(value).__name__}")
    return value


def _trimmed(value: Any) -> Any:
    if not isinstance(value, Ragged):
        return value
    if is_traced((value.offsets, value.count)):
        raise NeedsExactRows
    return value.trimmed()


def _call_function(
    definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    if definition.host:
        arguments = jax.tree.map(_on_host, arguments)
    elif not (definition.folds and _is_numpy(arguments)):
        arguments = [
            argument if Any in types else jax.tree.map(_on_device, argument, is_leaf=_is_ragged)
            for argument, types in zip(arguments, definition.input_types, strict=True)
        ]
    # What is computed in NumPy gives infinities and NaNs as quietly as XLA does.
    with np.errstate(all="ignore"):
        results = definition.function(*arguments, **attributes)
    results = [results] if len(definition.outputs) == 1 else results or ()
    return [
        _each(list(y) if slot.many and isinstance(y, tuple) else y, _as_array)
        for y, slot in zip(results, definition.outputs, strict=True)
    ]


def _is_numpy(values: Any) -> bool:
    return all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(values))


def _is_array(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray)


def _is_ragged(value: Any) -> bool:
    return isinstance(value, Ragged)


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, Array) and not is_traced(leaf) else leaf


def _on_device(value: Any) -> Any:
    if isinstance(value, Ragged):
        # Offsets that are known stay so.
        return value.with_values(_on_device(value.values))
    return jnp.asarray(value) if isinstance(value, np.ndarray) else value


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value


def _row_positions(definition: OpDef) -> list[int]:
    assert definition.rows is not None
    slots = definition.rows.slots.split()
    return [i for i, slot in enumerate(definition.inputs) if slot.name in slots] or [0]


def _row_wise_lead(
    definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
) -> Ragged | None:
    """The padded input whose rows the results will have, if this call is row-wise."""
    if definition.rows is None or not definition.inputs:
        return None
    rows = [arguments[position] for position in _row_positions(definition)]
    ragged = [x for x in jax.tree.leaves(rows, is_leaf=_is_ragged) if isinstance(x, Ragged)]
    lead = next((x for x in ragged if is_traced((x.offsets, x.count))), None)
    if lead is None or not _is_row_wise(definition, arguments, attributes):
        return None
    if definition.rows.broadcast and attributes.get("axis") != 0:
        # Rows of a lower rank would broadcast along some later axis of the result.
        rank = max(values_of(x).ndim for x in rows if not isinstance(x, SparseRows | None))
        if any(x.values.ndim < rank for x in ragged):
            return None
    return lead


def _is_row_wise(
    definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
) -> bool:
    if definition.rows is None or definition.rows.when is None:
        return definition.rows is not None
    arrays = [_each(argument, values_of) for argument in arguments]
    return definition.rows.when(*arrays, **(definition.defaults | dict(attributes)))


def _call_row_wise(
    definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any], lead: Ragged
) -> list[Any]:
    row_wise = definition.rows
    assert row_wise is not None

    def has_rows(x: Any) -> bool:
        if row_wise.broadcast and isinstance(x, Array | np.ndarray):
            lowest_rank = 1 if attributes.get("axis") == 0 else lead.values.ndim
            return x.ndim >= lowest_rank and x.shape[0] != 1
        return x is not None

    rows = {i: arguments[i] for i in _row_positions(definition) if has_rows(arguments[i])}
    shared = [
        None if i in rows else _each(_each(argument, _trimmed), values_of)
        for i, argument in enumerate(arguments)
    ]

    def function(*aligned: Any) -> list[Any]:
        given = dict(zip(rows, aligned, strict=True))
        return _call_function(
            definition, [given.get(i, x) for i, x in enumerate(shared)], attributes
        )

    # An attribute that an input overrides is shared too, and `jax.grad` can reach it.
    shares = any(map(is_inexact, jax.tree.leaves([shared, *attributes.values()])))
    guarded = shares or row_wise.checks_floats
    results: list[Any] = map_rows(function, lead, list(rows.values()), guarded=guarded)
    return results


def inherit(result: Any, source: Any, lead: Ragged | None) -> Any:
    """Give a plain result the LoD of its `source`, and the padding of the rows it was made from."""
    if not _is_array(result):
        return result
    if lead is not None:
        if isinstance(source, Ragged) and source.offsets:
            return source.with_values(result)
        return (lead.without_lod() if lead.offsets else lead).with_values(result)
    if not (isinstance(source, Ragged) and source.offsets):
        return result
    if result.shape[:1] == (source.capacity,):
        return source.with_values(result)
    return StrayLoD(result, source.with_values(source.values[:0]))
