"""Python source text: literals, harmless identifiers, and the formatter."""

import ast
import builtins
import itertools
import json
import keyword
import math
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

WIDTH = 100
INDENT = "    "

_OWN_NAMES = """apply batch feed init jax jnp keys l lax layer lifted load_params load_weights math
np ops params prepare seed startup state step iteration updates variables weights"""
_LONE_STRING = re.compile(rf'^(?=.{{{WIDTH + 1}}})( +)(f?)"([^"\\\n]+)"$', re.MULTILINE)
_RESERVED = frozenset([*keyword.kwlist, *vars(builtins), *_OWN_NAMES.split()])


def formatted(source: str) -> str:
    """With its imports sorted, and laid out."""
    source = _without_double_parentheses(source)
    for task in ["check", "--fix-only", "--extend-select=I,SIM300"], ["format"]:
        options = ["--isolated", "--no-cache", "--quiet", f"--line-length={WIDTH}", "-"]
        command = [sys.executable, "-P", "-m", "ruff", *task, *options]
        source = subprocess.check_output(command, input=source, encoding="utf-8")
    return _LONE_STRING.sub(_wrapped, source)


def _wrapped(line: re.Match[str]) -> str:
    """`ast.unparse` joins the parts of a long message, and the formatter never splits one."""
    indent, prefix, message = line.groups()
    parts, room = [""], WIDTH - len(f'{indent}{prefix}""')
    for word in re.split(r"(?<= )(?![^{]*\})", message):
        parts += [""] * (bool(parts[-1]) and len(parts[-1] + word) > room)
        parts[-1] += word
    return "\n".join(f'{indent}{prefix * ("{" in x or "}" in x)}"{x}"' for x in parts)


def _without_double_parentheses(source: str) -> str:
    """`ast.unparse` writes `any((x for x in xs))`."""
    lines = [bytearray(line) for line in source.encode().splitlines(keepends=True)]
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(args=[ast.GeneratorExp(end_col_offset=int(end)) as items], keywords=[]):
                line = lines[items.lineno - 1]
                if items.lineno == node.end_lineno and end + 1 == node.end_col_offset:
                    line[items.col_offset] = line[end - 1] = ord(" ")
    return b"".join(lines).decode()


def imported(module: str, member: str, name: str) -> str:
    """The line that gives a module, or a member of one, this name."""
    alias = f" as {name}" * (name != (member or module))
    return f"from {module} import {member}{alias}" if member else f"import {module}{alias}"


def indented(lines: Iterable[str]) -> list[str]:
    return [line and INDENT + line for line in lines]


def defined(name: str, parameters: Iterable[str], body: Iterable[str]) -> list[str]:
    return [f"def {called(name, parameters)}:", *indented(body)]


def called(function: str, arguments: Iterable[str]) -> str:
    return f"{function}({', '.join(arguments)})"


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def tupled(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def mapped(items: Iterable[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{quoted(key)}: {value}" for key, value in items) + "}"


def assigned(targets: Sequence[str], value: str) -> str:
    """The line that unpacks `value` into names, or into patterns of them."""
    if len(targets) == 1 and targets[0].startswith("(") and not targets[0].endswith(",)"):
        targets = [targets[0][1:-1]]
    return f"{', '.join(targets)} = {value}" if targets else value


def quoted(text: str) -> str:
    plain = text.isprintable() and '"' not in text
    return json.dumps(text, ensure_ascii=False) if plain else ascii(text)


def literal(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, tuple | list):
        return tupled([literal(item) for item in value])
    if isinstance(value, float | complex) and not math.isfinite(abs(value)):
        return f'{type(value).__name__}("{value}")'
    if value is None or type(value) in (bool, int, float, complex):
        return repr(value)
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
