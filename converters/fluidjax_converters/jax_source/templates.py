"""Patterns in the names of weights, such as `f"conv2d_{n + 1}.w_0"`."""

import itertools
import re
from collections.abc import Sequence
from typing import TypeAlias

from fluidjax_converters.jax_source import text

# What tells the uses of a block apart in the names of their weights: one value for each use.
Column: TypeAlias = Sequence[int | str]


class Template:
    """Spells columns in terms of as few variables as will do."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.variables: dict[str, Column] = {}
        cores = [_split(column)[1] for column in columns]
        numbers = [core for core in cores if isinstance(core[0], int)]
        position = range(len(columns[0]))
        if numbers and all(_affine(core, position, "n") for core in numbers):
            first = min(numbers, key=_spread)
            self.variables["n"] = first if _spread(first)[0] == position[-1] else position
        for core in [*sorted(numbers, key=_spread), *cores]:
            if self._spell_core(core) is None:
                wish = "name" if isinstance(core[0], str) else "m" if "n" in self.variables else "n"
                self.variables[text.unused(wish, self.variables)] = core

    def _spell_core(self, core: Column) -> str | None:
        if len(set(core)) == 1:
            return text.literal(core[0])
        for name, column in self.variables.items():
            if spelt := name if list(core) == list(column) else _affine(core, column, name):
                return spelt
        return None

    def spell(self, column: Column) -> str:
        before, core, after = _split(column)
        spelt = self._spell_core(core)
        assert spelt is not None
        if not (before or after):
            return f"str({spelt})" if type(core[0]) is not type(column[0]) else spelt
        before, after = (x.replace("{", "{{").replace("}", "}}") for x in (before, after))
        return "f" + text.quoted(f"{before}{{{spelt}}}{after}")


def _split(column: Column) -> tuple[str, Column, str]:
    """What all its names begin and end with, in whole words or numbers, and what lies between."""
    if not isinstance(column[0], str) or len(set(column)) == 1:
        return "", column, ""
    words = [re.findall(r"(?s)[0-9]+|[A-Za-z]+|.", str(name)) for name in column]
    head = _shared(words)
    tail = _shared([each[head:][::-1] for each in words])
    cores = ["".join(each[head : len(each) - tail]) for each in words]
    are_numbers = all(re.fullmatch("0|[1-9][0-9]{0,8}", core) for core in cores)
    before, after = "".join(words[0][:head]), "".join(words[0][len(words[0]) - tail :])
    return before, list(map(int, cores)) if are_numbers else cores, after


def _shared(lists: Sequence[Sequence[str]]) -> int:
    """How many first items they have in common."""
    alike = (len(set(items)) == 1 for items in zip(*lists, strict=False))
    return sum(itertools.takewhile(bool, alike))


def _spread(column: Column) -> tuple[int, int]:
    numbers = list(map(int, column))
    return max(numbers) - min(numbers), numbers[0]


def _affine(column: Column, base: Column, name: str) -> str | None:
    """`column` as a multiple of `base`, plus a number."""
    if not (isinstance(column[0], int) and isinstance(base[0], int)):
        return None
    pairs = sorted(zip(map(int, base), map(int, column), strict=True))
    (x, y), (last_x, last_y) = pairs[0], pairs[-1]
    slope = (last_y - y) // max(last_x - x, 1)
    offset = y - slope * x
    if slope < 1 or any(b != slope * a + offset for a, b in pairs):
        return None
    return (
        f"{slope} * " * (slope != 1) + name + f" {'+-'[offset < 0]} {abs(offset)}" * (offset != 0)
    )
