"""Feeding a table to a model: which column goes where, and cells as numbers."""

import contextlib
import decimal
import difflib
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats.files import listing
from fluidjax.ir import Program, Variable
from fluidjax.spelling import option
from fluidjax.workflows.inputs.description import Description
from fluidjax.workflows.inputs.options import Reading
from fluidjax.workflows.inputs.tables import Table

# `float` also takes nan, inf and 1_000.
_PLAIN = {mark: re.compile(rf"[-+\deE\s{mark}]*", re.ASCII) for mark in ".,"}
_TYPESET = {0x2212: "-"} | {ord(c) + 0xFEE0: c for c in "0123456789+-.,"}  # and full-width forms


class _Input(NamedTuple):
    variable: Variable
    dtype: np.dtype
    columns: list[int]
    largest: float  # 0 for whole numbers


def find_column(table: Table, name: str) -> int:
    """The position of the column of that name; failing that, of one that differs in case."""
    for same in (str, str.casefold):
        found = [at for at, each in enumerate(table.names) if same(each) == same(name.strip())]
        if len(found) > 1:
            raise FeedError(f"{table.path} has {len(found)} columns named {name!r}")
        if found:
            return found[0]
    close = difflib.get_close_matches(name, table.names, 1)
    held = f"Its columns are {listing(map(repr, table.names), 12)}"
    if not table.has_header:
        held = f"It has no header, so its columns are named 1 to {len(table.names)}"
    advice = f"Did you mean {close[0]!r}?" if close and table.has_header else held
    raise FeedError(f"{table.path} has no column {name!r}. {advice}")


class TableFeeder:
    """Turns a table's rows into a model's inputs.

    Args:
        aside: Columns that are not inputs, such as the labels.

    Attributes:
        used: The positions of the columns that are fed, in the model's order.
    """

    def __init__(
        self,
        program: Program,
        feeds: Sequence[str],
        description: Description,
        options: Reading,
        table: Table,
        aside: Sequence[int] = (),
    ) -> None:
        self._table, self._inputs = table, list[_Input]()
        variables = [program.global_block().vars[name] for name in feeds]
        widths = list(map(_width, variables))
        ignored = {*aside, *(find_column(table, name) for name in _names(options.get("ignore")))}
        names = _names(options.get("columns")) or description.columns
        if names := names or _named_inputs(table, feeds, widths, description):
            self.used = [find_column(table, name) for name in names]
            if both := ignored.intersection(self.used):
                raise FeedError(f"the column {table.names[both.pop()]!r} is one of the inputs")
        else:
            self.used = [at for at in range(len(table.names)) if at not in ignored]
        if len(self.used) != sum(widths):
            raise FeedError(
                f"the model takes {sum(widths)} numbers, but {table.path} gives {len(self.used)}: "
                f"{listing((repr(table.names[at]) for at in self.used), 16)}. Choose them with "
                f"{option('columns')}, or name the others with {option('ignore')}"
            )
        left = iter(self.used)
        for variable, width in zip(variables, widths, strict=True):
            dtype = variable.numpy_dtype or np.dtype(np.float32)
            largest = 0 if dtype.kind in "iub" else float(np.finfo(dtype).max)
            self._inputs.append(
                _Input(variable, dtype, [next(left) for _ in range(width)], largest)
            )

    def parse(self, cells: list[str]) -> list[list[float]]:
        """The numbers of one row, for each input."""
        return [self._parse(cells, each) for each in self._inputs]

    def stacked(self, rows: Sequence[list[list[float]]]) -> dict[str, np.ndarray]:
        return {
            each.variable.name: np.array(values, each.dtype).reshape(-1, *each.variable.shape[1:])
            for each, values in zip(self._inputs, zip(*rows, strict=True), strict=True)
        }

    def _parse(self, cells: list[str], each: _Input) -> list[float]:
        texts, mark = [cells[at] for at in each.columns], self._table.decimal
        if each.largest and _PLAIN[mark].fullmatch("".join(texts)):
            try:  # most rows are sound, so try all the cells at once
                pointed = texts if mark == "." else [text.replace(",", ".") for text in texts]
                numbers = list(map(float, pointed))
                if math.hypot(*numbers) <= each.largest:
                    return numbers
            except ValueError:
                pass
        return [number(self._table, cells, at, each.dtype) for at in each.columns]


def number(table: Table, cells: list[str], column: int, dtype: np.dtype) -> float:
    """A cell as a number that `dtype` holds. A whole one is exact."""
    text, fault = cells[column].strip().translate(_TYPESET), "is not a number"
    if not text:
        raise FeedError(f"the column {table.names[column]!r} is empty")
    if _PLAIN[table.decimal].fullmatch(text):
        with contextlib.suppress(decimal.InvalidOperation):
            value, fault = decimal.Decimal(text.replace(",", ".")), f"does not fit in {dtype}"
            if dtype.kind not in "iub":
                if abs(float(value)) <= float(np.finfo(dtype).max):
                    return float(value)
            elif "e" in text.lower() and abs(float(value)) >= 1e11:
                fault = "has lost digits, as long ids do in a spreadsheet"
            elif value != int(value):
                fault = "is not a whole number"
            elif dtype.kind == "b":
                return bool(value)
            elif np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max:
                return int(value)
    elif re.fullmatch(r"[-+\d.,\s']+", text):
        fault = (
            f"is not a number with the decimal mark {table.decimal!r} and no thousands separators. "
            f"{option('decimal')} chooses the mark"
        )
    raise FeedError(f"{text[:40]!r} in the column {table.names[column]!r} {fault}")


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given or ()]


def _width(variable: Variable) -> int:
    if variable.lod_level or min(variable.shape[1:], default=1) < 0:
        raise FeedError(
            f"{variable.name!r} varies in length, so a table cannot give it. "
            "Use a .npz, or slot files"
        )
    return math.prod(variable.shape[1:])


def _named_inputs(
    table: Table, feeds: Sequence[str], widths: Sequence[int], description: Description
) -> list[str]:
    """An input `x` is the column `x`, or if it is wider, `x_0`, `x_1` and so on."""
    header, names = {name.casefold() for name in table.names}, list[str]()
    for feed, width in zip(feeds, widths, strict=True):
        spellings = [
            [name] if width == 1 else [f"{name}_{index}" for index in range(width)]
            for name in (feed, description.aliases.get(feed, feed))
        ]
        names += next((s for s in spellings if s[0].casefold() in header), spellings[0])
    # With one input there is only one order, but that of several is an accident of the export.
    if len(feeds) == 1 and names[0].casefold() not in header:
        return []
    if lacking := [name for name in names if name.casefold() not in header]:
        raise FeedError(
            f"{table.path} has no column {listing(map(repr, lacking))}. Name the columns so, or "
            f"list those for {listing(map(repr, feeds), 12)} in that order with {option('columns')}"
        )
    return names
