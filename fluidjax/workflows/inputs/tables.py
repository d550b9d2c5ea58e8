"""Reading a CSV file as spreadsheets save it, a row at a time."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from fluidjax.errors import FeedError, FluidError
from fluidjax.formats.files import opened
from fluidjax.spelling import option
from fluidjax.workflows.inputs.options import Reading

Row = tuple[int, list[str]]  # the number of its line, and its cells

_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t;|, "  # of two that fit equally, the one that is rarer inside cells
_LINES_SAMPLED = 200
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_MAYBE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


class Table:
    """A file's layout, as its first lines show it.

    Attributes:
        names: The header's cells. A column without one is named by its number, from 1.
        decimal: The decimal mark.
    """

    def __init__(self, path: Path, options: Reading) -> None:
        self.path, self._encoding = path, options.get("encoding") or "utf-8-sig"
        with self._opened() as file:
            lines = list(itertools.islice(file, _LINES_SAMPLED))
        if any("\0" in line for line in lines):
            raise self._not_text("it has NUL bytes")
        self._delimiter = _delimiter(lines, options.get("delimiter"))
        if not (sample := list(self._split(lines, strict=False))):
            raise FeedError(f"{path} holds no rows")
        sample = _below_titles(sample)
        (line, first), rest = sample[0], [cells for _, cells in sample[1:]]
        header = options.get("header")
        self.has_header = self._is_header(first, rest) if header is None else header
        self._start = line + self.has_header
        # Spreadsheets save the empty columns beside a table too.
        filled = {at for _, cells in sample for at, cell in enumerate(cells) if cell.strip()}
        self._kept = [at for at in range(len(first)) if at in filled]
        titles = [first[at].strip() if self.has_header else "" for at in self._kept]
        self.names = [title or str(number) for number, title in enumerate(titles, 1)]
        self._width = len(first)
        cells = itertools.chain(*rest, () if self.has_header else first)
        self.decimal = options.get("decimal") or self._decimal(cells)
        if self.decimal not in (".", ","):
            raise FluidError(f"{option('decimal')} is a point or a comma, not {self.decimal!r}")

    def rows(self) -> Generator[Row, None, None]:
        """The rows below the header, less empty ones. Pass each through `cells`."""
        with self._opened() as file:
            yield from (row for row in self._split(file, strict=True) if row[0] >= self._start)

    def cells(self, row: list[str]) -> list[str]:
        """A cell for each name."""
        if len(row) == self._width == len(self._kept):
            return row
        if len(row) > self._kept[-1]:
            cells = [row[at] for at in self._kept]
            if _filled(cells) == _filled(row):
                return cells
        raise FeedError(f"it has {len(row)} cells, where the table has {len(self.names)} columns")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with opened(self.path) as file:
            try:
                text = io.TextIOWrapper(file, self._encoding, newline="")
            except LookupError:
                raise FluidError(f"there is no encoding {self._encoding!r}") from None
            try:
                yield text
            except UnicodeError as error:
                raise self._not_text(getattr(error, "reason", str(error))) from None
            finally:
                text.detach()

    def _not_text(self, cause: str) -> FeedError:
        return FeedError(
            f"{self.path} is not {self._encoding.removesuffix('-sig')} text ({cause}). Save it as "
            f"CSV UTF-8, or give its {option('encoding')}, such as cp1252, gb18030 or utf-16"
        )

    def _split(self, lines: Iterable[str], *, strict: bool) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise FeedError(f"{self.path}, line {line}: {error}. Is a quote left open?") from None

    def _is_header(self, first: list[str], rest: list[list[str]]) -> bool:
        """A header has words above the columns of numbers."""
        cells = [cell.strip() for cell in first if cell.strip()]
        counting = ([str(n + start) for n in range(len(cells))] for start in (0, 1))
        if len(cells) > 2 and cells in counting:
            raise self._unsure(f"counts from {cells[0]}")
        columns = itertools.zip_longest(*rest or [first], fillvalue="")
        above = [
            bool(_NUMBER.fullmatch(cell))
            for cell, column in zip(first, columns, strict=False)
            if cell.strip() and any(map(_NUMBER.fullmatch, column))
        ]
        if 0 < 2 * sum(above) < len(above):
            raise self._unsure("has both words and numbers")
        return not any(above)

    def _unsure(self, cause: str) -> FeedError:
        return FeedError(
            f"the first row of {self.path} {cause}, so it may be a header. "
            f"Add {option('header', True)} or {option('header', False)}"
        )

    def _decimal(self, cells: Iterable[str]) -> str:
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) and {".", ","} & {*cell}]
        clear = [cell for cell in numbers if not _MAYBE_THOUSANDS.fullmatch(cell)]
        if clear:
            return "," if 2 * sum("," in cell for cell in clear) > len(clear) else "."
        if numbers and self._delimiter == ";":  # the separator of countries that write 1.234,5
            raise FeedError(
                f"in {self.path}, {numbers[0].strip()} may be a fraction or thousands. "
                f"Name the decimal mark with {option('decimal')}"
            )
        return "."


def _delimiter(lines: list[str], given: str | None) -> str:
    """The one that cuts most lines into the same number of cells."""
    if given is not None:
        if len(given := {"\\t": "\t", "tab": "\t"}.get(given, given)) != 1 or given in '"\r\n':
            raise FluidError(f"{option('delimiter')} is one character, or tab")
        return given

    def agreement(delimiter: str) -> int:
        with contextlib.suppress(csv.Error):
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            widths = collections.Counter(len(row) for row in rows if _filled(row))
            return max((count for width, count in widths.items() if width > 1), default=0)
        return 0

    # Spaces count only where nothing else does, since titles and names have them.
    best = max(_DELIMITERS[:-1], key=agreement)
    return best if agreement(best) else " " if agreement(" ") > 1 else ","


def _below_titles(sample: list[Row]) -> list[Row]:
    """A title fills few cells, and none of them with a number alone unless words come first."""
    width = max(_filled(cells) for _, cells in sample[:20])

    def is_title(row: Row) -> bool:
        first = next(cell for cell in row[1] if cell.strip())
        return 2 * _filled(row[1]) <= width and not _NUMBER.fullmatch(first)

    return list(itertools.dropwhile(is_title, sample))


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
