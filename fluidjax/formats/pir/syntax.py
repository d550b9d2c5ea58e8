"""What a PIR file says: blocks of ops, over values that have numbers and types."""

from __future__ import annotations

import dataclasses
import json
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.values.dtypes import DTYPES

# For each version of the format, the first release that wrote it.
RELEASES = {1: 3_000_000, 2: 3_001_000, 3: 3_002_000, 4: 3_003_000}

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_CODES = {np.dtype(dtype).name: code for code, dtype in DTYPES.items()}
_ELEMENTS = {
    f"0.t_{short}": _CODES[name]
    for short, name in {
        "bool": "bool",
        "ui8": "uint8",
        "bf16": "bfloat16",
        **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
        **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
    }.items()
}
_NUMBERS = {"0.a_i32": int, "0.a_i64": int, "0.a_index": int, "0.a_f32": float, "0.a_f64": float}


@dataclasses.dataclass(frozen=True)
class TensorType:
    """What a value is declared to hold, which may be false."""

    dtype: int | None = None
    shape: tuple[int, ...] = ()
    is_array: bool = False


Type: TypeAlias = TensorType | list[TensorType]


@dataclasses.dataclass(frozen=True)
class Foreign:
    """A type, or the value of an attribute, that Fluid has no counterpart of."""

    description: str


@dataclasses.dataclass(frozen=True)
class Op:
    """One op. Its `kind` includes the dialect, and the operand 0 is one that was left out."""

    kind: str
    operands: list[int]
    results: list[tuple[int, Type | Foreign]]
    attributes: Mapping[str, Any]
    blocks: list[Block] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Block:
    arguments: list[tuple[int, Type | Foreign]]
    ops: list[Op]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


def parse(data: bytes, source: str) -> tuple[Block, int]:
    """The outermost block, and the release whose behaviour it expects."""
    match _load(data, source):
        case {"base_code": {"magic": "pir", "version": int(version)}, **rest}:
            if version not in RELEASES:
                raise FormatError(
                    f"{source} is in version {version} of Paddle 3's format, and fluidjax reads "
                    f"versions 1 to {max(RELEASES)}. Export it with Paddle 3.0 to 3.3"
                )
        case _:
            raise FormatError(f"{source} is JSON, but lacks the header of a Paddle 3 program")
    try:
        match rest:
            case {"program": {"regions": [region]}}:
                return _block(region, 0), RELEASES[version]
        raise ValueError("it does not have one outermost region")
    except (ValueError, OverflowError) as error:
        raise FormatError(f"{source} is not a valid program: {error}") from None


def check_size(size: int, source: str) -> None:
    if size > limits.PIR_BYTES:
        raise FormatError(f"{source} is over {limits.PIR_BYTES >> 20} MiB, the limit for JSON")


def _load(data: bytes, source: str) -> Any:
    check_size(len(data), source)
    if sum(map(data.count, (b",", b"[", b"{"))) > limits.PIR_ITEMS:
        raise FormatError(f"{source} has over {limits.PIR_ITEMS:,} commas and opening brackets")
    try:
        return json.loads(data)
    except RecursionError:
        raise FormatError(f"{source} is not a valid program: its JSON nests too deep") from None
    except ValueError as error:
        raise FormatError(
            f"{source} is truncated or damaged: it does not parse as JSON ({error}). "
            "Copy or download it again"
        ) from None


def _block(region: Any, depth: int) -> Block:
    if depth > limits.BLOCK_NESTING:
        raise ValueError(f"its blocks nest more than {limits.BLOCK_NESTING} deep")
    match region:
        case {"blocks": []}:
            return Block([], [])
        case {"blocks": [{"args": list(arguments), "ops": list(ops)}]}:
            return Block([_value(x, "#") for x in arguments], [_op(op, depth) for op in ops])
    raise ValueError("a region does not hold one block of arguments and ops")


def _op(raw: Any, depth: int) -> Op:
    match raw:
        case {"#": "p", "A": [_, _, _, str(name)], "O": result}:
            return Op("builtin.parameter", [], [_value(result)], _parameter_flags(raw, name))
        case {"#": str(kind), "I": list(operands), "O": list(results), "A": list(attributes)}:
            dialect, dot, name = kind.partition(".")
            if dot and name and isinstance(regions := raw.get("regions", []), list):
                return Op(
                    f"{_DIALECTS.get(dialect, dialect)}.{name}",
                    [_operand(operand) for operand in operands],
                    [_value(result) for result in results],
                    dict(map(_attribute, attributes)),
                    [_block(region, depth + 1) for region in regions],
                )
    raise _malformed("op", raw)


def _parameter_flags(raw: Mapping[str, Any], name: str) -> dict[str, Any]:
    # A program that was saved with `trainable=False` has no flags.
    match raw.get("OA", [not name.endswith("__non_persistable"), 0, 1]):
        case [int(stored), int(stop_gradient), int(trainable)]:
            frozen = bool(stop_gradient or not trainable)
            return {"name": name, "persistable": bool(stored), "frozen": frozen}
    raise _malformed("parameter", raw)


def _operand(raw: Any) -> int:
    match raw:
        case {"%": int(number)}:
            return number
    raise _malformed("operand", raw)


def _value(raw: Any, key: str = "%") -> tuple[int, Type | Foreign]:
    match raw:
        case {"TT": {"#": "0.t_vec", "D": list(members)}} if isinstance(raw.get(key), int):
            types = [_type(member) for member in members]
            tensors = [type for type in types if isinstance(type, TensorType)]
            return raw[key], next((type for type in types if isinstance(type, Foreign)), tensors)
        case {"TT": type} if isinstance(raw.get(key), int):
            return raw[key], _type(type)
    raise _malformed("value", raw)


def _type(raw: Any) -> TensorType | Foreign:
    match raw:
        case {
            "#": "0.t_dtensor" | "1.t_dense_tensor_array" as kind,
            "D": [{"#": str(element)}, list(dims), *_],
        }:
            if len(dims) > limits.RANK or not all(type(n) is int and n < 2**63 for n in dims):
                raise _malformed("shape", dims)
            is_array = kind != "0.t_dtensor"
            if (
                element not in _ELEMENTS
                and not is_array
                and element not in ("NULL", "0.t_undefined")
            ):
                return Foreign(f"elements of type {element}")
            # Shape inference multiplies unknown sizes, which gives other negative ones.
            return TensorType(_ELEMENTS.get(element), tuple(max(n, -1) for n in dims), is_array)
        case {"#": "NULL"}:
            return TensorType()
        case {"#": str(kind)} if kind != "0.t_dtensor":
            return Foreign(f"the type {kind}")
    raise _malformed("type", raw)


def _attribute(raw: Any) -> tuple[str, Any]:
    match raw:
        case {"N": str(name), "AT": {"#": "0.a_array", "D": list(items)}}:
            values = [_constant(item) for item in items]
            return name, next((x for x in values if isinstance(x, Foreign)), values)
        case {"N": str(name), "AT": {"#": "1.a_intarray", "D": list(items)}}:
            if all(type(item) is int for item in items):
                return name, items
        case {"N": str(name), "AT": value}:
            return name, _constant(value)
    raise _malformed("attribute", raw)


def _constant(raw: Any) -> Any:
    """A dtype becomes Fluid's number for it, or None if it is unset."""
    match raw:
        case {"#": "0.a_f32" | "0.a_f64", "VD": "INF" | "-INF" | "NaN" as text}:
            return float(text)
        case {"#": str(kind), "D": int(number) | float(number)} if kind in _NUMBERS:
            return _NUMBERS[kind](number)
        case {"#": "0.a_bool", "D": bool(flag)}:
            return flag
        case {"#": "0.a_str" | "0.a_tensorname", "D": str(text)}:
            return text
        case {"#": "1.a_dtype", "D": str(name)}:
            return None if name.startswith("Undefined") else _CODES.get(name, Foreign(name))
        case {"#": str(kind)} if kind not in (*_NUMBERS, "0.a_bool", "0.a_str", "1.a_dtype"):
            return Foreign(f"of type {kind}")
    raise _malformed("attribute", raw)


def _malformed(what: str, raw: Any) -> ValueError:
    return ValueError(f"this {what} is malformed: {reprlib.repr(raw)}")
