"""Python source text: literals, harmless identifiers, and lines that wrap."""

from __future__ import annotations

import builtins
import dataclasses
import itertools
import json
import keyword
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

WIDTH = 100
INDENT = "    "

_OWN_NAMES = """apply batch feed init jax jnp keys l lifted load_params load_weights ops params
prepare seed startup state step iteration updates variables weights"""
_RESERVED = frozenset([*keyword.kwlist, *vars(builtins), *_OWN_NAMES.split()])


@dataclasses.dataclass(frozen=True)
class Bracketed:
    """Items between brackets, which go on lines of their own if they do not fit on one."""

    opening: str
    items: Sequence[Code]
    closing: str
    is_literal: bool = True

    def __str__(self) -> str:
        lone = self.is_literal and len(self.items) == 1 and self.closing == ")"
        return self.opening + ", ".join(map(str, self.items)) + "," * lone + self.closing


Code: TypeAlias = str | Bracketed


def called(function: str, arguments: Iterable[Code], after: str = "") -> Bracketed:
    return Bracketed(f"{function}(", list(arguments), f"){after}", is_literal=False)


def listed(items: Iterable[Code]) -> Bracketed:
    return Bracketed("[", list(items), "]")


def mapped(items: Iterable[tuple[str, Code]]) -> Bracketed:
    return Bracketed("{", [prefixed(f"{quoted(key)}: ", value) for key, value in items], "}")


def prefixed(prefix: str, code: Code) -> Code:
    if isinstance(code, str):
        return prefix + code
    return dataclasses.replace(code, opening=prefix + code.opening)


def returned(values: Sequence[Code]) -> Code:
    if len(values) == 1:
        return prefixed("return ", values[0])
    flat = f"return {', '.join(map(str, values))}"
    return flat if values and len(INDENT + flat) <= WIDTH else Bracketed("return (", values, ")")


def assigned(targets: Sequence[str], call: Bracketed, depth: int) -> list[str]:
    """The lines that unpack the result of `call` into names, or into patterns of them."""
    if len(targets) == 1 and targets[0].startswith("(") and not targets[0].endswith(",)"):
        targets = targets[0][1:-1].split(", ")
    indent, pattern = INDENT * depth, ", ".join(targets)
    if len(targets) < 2 or len(f"{indent}{pattern} = {call.opening}") <= WIDTH:
        return wrapped(prefixed(f"{pattern} = " * bool(targets), call), depth)
    lines = [f"{indent}(", *(f"{indent}{INDENT}{target}," for target in targets)]
    return lines + wrapped(prefixed(") = ", call), depth)


def wrapped(code: Code, depth: int, ending: str = "") -> list[str]:
    """The lines of `code`, indented `depth` times."""
    indent = INDENT * depth
    if isinstance(code, str) or not code.items or len(f"{indent}{code}{ending}") <= WIDTH:
        return [f"{indent}{code}{ending}"]
    inner = [indent + INDENT + ", ".join(map(str, code.items))]
    if code.is_literal or len(inner[0]) > WIDTH:
        comma = "," * (code.is_literal or len(code.items) > 1 or code.opening.startswith("def "))
        inner = [line for item in code.items for line in wrapped(item, depth + 1, comma)]
    return [indent + code.opening, *inner, indent + code.closing + ending]


def quoted(text: str) -> str:
    plain = text.isprintable() and '"' not in text
    return json.dumps(text, ensure_ascii=False) if plain else ascii(text)


def literal(value: Any) -> Code:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, tuple | list):
        return Bracketed("(", [literal(item) for item in value], ")")
    if isinstance(value, float | complex) and not math.isfinite(abs(value)):
        return f'{type(value).__name__}("{value}")'
    if value is None or type(value) in (bool, int, float, complex):
        return repr(value).replace("e+", "e")
    raise TypeError(f"{value!r} has no literal")


def identifier(name: str, fallback: str = "value") -> str:
    """A readable name for a Fluid variable: the layer's, as `fc_0` for `fc_0.tmp_1`."""
    name = re.sub(r"@(RENAME|nhwc|hwio|n11c|hwc).*", "", name.removeprefix("save_infer_model/"))
    name = re.sub(r"\.tmp_\d+", "", name)
    name = re.sub(r"^(tmp|_generated_var)(?=_\d+)", lambda _: fallback, name)
    name = re.sub(r"[^a-z0-9]+", "_", name.lower())[-48:].strip("_") or fallback
    name = f"{fallback}_{name}" if name[0].isdigit() else name
    return f"{name}_" if name in _RESERVED else name


def unused(wish: str, taken: Collection[str]) -> str:
    numbered = (f"{wish.rstrip('_')}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wish], numbered) if name not in taken)
