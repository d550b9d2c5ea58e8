"""Operator attributes, between their messages and Python values."""

import enum
from typing import Any

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats import framework_pb2 as pb

# The attribute in which an op of Paddle 3 says why it was not translated.
REFUSAL = "@REFUSAL@"


class AttrType(enum.IntEnum):
    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    STRINGS = 5
    BOOLEAN = 6
    BOOLEANS = 7
    BLOCK = 8
    LONG = 9
    BLOCKS = 10
    LONGS = 11
    FLOAT64S = 12
    VAR = 13
    VARS = 14
    FLOAT64 = 15
    SCALAR = 16
    SCALARS = 17


# For each type: the field that holds it, the type of an item, and whether it is a list.
_FIELDS: dict[int, tuple[str, Any, bool]] = {
    AttrType.INT: ("i", int, False),
    AttrType.FLOAT: ("f", float, False),
    AttrType.STRING: ("s", str, False),
    AttrType.INTS: ("ints", int, True),
    AttrType.FLOATS: ("floats", float, True),
    AttrType.STRINGS: ("strings", str, True),
    AttrType.BOOLEAN: ("b", bool, False),
    AttrType.BOOLEANS: ("bools", bool, True),
    AttrType.BLOCK: ("block_idx", int, False),
    AttrType.LONG: ("l", int, False),
    AttrType.BLOCKS: ("blocks_idx", int, True),
    AttrType.LONGS: ("longs", int, True),
    AttrType.FLOAT64S: ("float64s", float, True),
    AttrType.VAR: ("var_name", str, False),
    AttrType.VARS: ("vars_name", str, True),
    AttrType.FLOAT64: ("float64", float, False),
}


def decode(attr: pb.Attr) -> Any:
    """The attribute's value. A block is its index, and a variable its name."""
    if attr.type == AttrType.SCALAR:
        return _decode_scalar(attr.scalar)
    if attr.type == AttrType.SCALARS:
        return [_decode_scalar(scalar) for scalar in attr.scalars]
    if attr.type not in _FIELDS:
        return None
    field, _, is_list = _FIELDS[attr.type]
    return list(getattr(attr, field)) if is_list else getattr(attr, field)


def _decode_scalar(scalar: pb.Scalar) -> complex:
    return {1: scalar.b, 2: scalar.i, 3: scalar.r}.get(scalar.type, complex(scalar.c.r, scalar.c.i))


def _encode_scalar(value: complex) -> pb.Scalar:
    if isinstance(value, bool):
        return pb.Scalar(type=1, b=value)
    if isinstance(value, int):
        return pb.Scalar(type=2, i=value)
    if isinstance(value, float):
        return pb.Scalar(type=3, r=value)
    return pb.Scalar(type=4, c=pb.Complex(r=value.real, i=value.imag))


def encode(name: str, value: Any, type: int | None = None) -> pb.Attr:
    """The message for an attribute, of the given type or else the one its value suggests."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    try:
        type = _type_of(value) if type is None else type
        if type == AttrType.SCALAR:
            return pb.Attr(name=name, type=type, scalar=_encode_scalar(value))
        if type == AttrType.SCALARS:
            return pb.Attr(name=name, type=type, scalars=map(_encode_scalar, value))
        field, item, is_list = _FIELDS[type]
        if is_list and not isinstance(value, list | tuple | range):
            value = [value]
        content: Any = {field: [item(v) for v in value] if is_list else item(value)}
        return pb.Attr(name=name, type=type, **content)
    except (TypeError, ValueError, OverflowError) as error:
        raise FluidError(f"the attribute {name!r} cannot hold {value!r}: {error}") from None


def _type_of(value: Any) -> AttrType:
    is_list = isinstance(value, list | tuple | range)
    items = np.asarray(value) if np.size(value) else np.zeros(0, np.int32)
    if items.dtype.kind in "iu":
        narrow = np.array_equal(items, items.astype(np.int32))
        one, many = (AttrType.INT, AttrType.INTS) if narrow else (AttrType.LONG, AttrType.LONGS)
    elif items.dtype.kind == "f":
        one, many = AttrType.FLOAT, AttrType.FLOATS
    elif items.dtype.kind == "b":
        one, many = AttrType.BOOLEAN, AttrType.BOOLEANS
    elif items.dtype.kind == "U":
        one, many = AttrType.STRING, AttrType.STRINGS
    else:
        raise TypeError("it is not a number, a string or a list of them")
    return many if is_list else one
