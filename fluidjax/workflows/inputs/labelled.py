"""Examples with their labels, from a folder for each class or from tables."""

import array
import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats.files import listing, visible
from fluidjax.ir import Program
from fluidjax.spelling import option
from fluidjax.workflows.inputs import images, sources
from fluidjax.workflows.inputs.columns import ImageFiles, Spool
from fluidjax.workflows.inputs.description import Description
from fluidjax.workflows.inputs.image_feeds import ImageFeeder, image_input
from fluidjax.workflows.inputs.options import FOR_IMAGES, FOR_TABLES, Reading, is_path, refuse
from fluidjax.workflows.inputs.table_feeds import TableFeeder, find_column, number
from fluidjax.workflows.inputs.tables import Table

T = TypeVar("T")

MOST_CLASSES = 100_000
_ROWS_AT_ONCE = 4096
_SPLITS = frozenset("train training val valid validation dev eval test testing".split())
_WHOLE = re.compile(r"[-+]?\d{1,18}(\.0*)?", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Inputs by name, and a label for each instance.

    Attributes:
        labels: Measurements, or else positions in `names`.
        columns: The names of the columns that were fed, if a header gave them.
    """

    inputs: dict[str, Any]
    labels: np.ndarray
    names: Sequence[str] | None
    origin: str
    columns: Sequence[str] | None = None

    def classes(self) -> list[str]:
        """Sorted, and numbers by their value."""
        names = self.names or ()
        return sorted(names, key=int) if all(map(_WHOLE.fullmatch, names)) else sorted(names)

    def numbered(self, classes: Sequence[str] | None) -> np.ndarray:
        """The labels [N, 1], as positions in `classes`. Numbers that it lacks are positions too."""
        if self.names is None:
            return self.labels[:, None]
        known = {name: at for at, name in enumerate(classes or ())}
        known |= {_canonical(name): at for name, at in known.items()}
        if unknown := [name for name in self.names if name not in known]:
            is_numbers = all(name.isdecimal() and _WHOLE.fullmatch(name) for name in self.names)
            if not is_numbers or any(map(_WHOLE.fullmatch, known)):
                cause = f"the classes are {listing(map(repr, classes or ()), 8)}"
                if not classes:
                    cause = f"the model's classes have no names. Give them with {option('labels')}"
                raise FeedError(f"{self.origin} has {listing(map(repr, unknown))}, but {cause}")
            known = {name: int(name) for name in self.names}
        return np.array([known[name] for name in self.names], np.int64)[self.labels, None]


def read_labelled(
    given: Sequence[Any],
    program: Program,
    feeds: Sequence[str],
    description: Description,
    options: Reading,
    label: str,
    *,
    measured: bool,
) -> Labelled:
    """`label` names a table's column. Labels that are `measured` are numbers, not classes."""
    if strays := [each for each in given if not is_path(each)]:
        kind = "list" if len(given) > 1 else type(strays[0]).__name__
        raise FeedError(f"data is a path, arrays by name or a feed, not a {kind}")
    origin, labels = listing(given), _Labels(measured)

    def as_images(paths: Sequence[str]) -> Labelled:
        if len(feeds) > 1:
            raise FeedError(f"labelled images give one input, but the model takes {list(feeds)}")
        column = ImageFiles(paths, ImageFeeder(program, feeds, description, options), feeds[0])
        return Labelled({feeds[0]: column}, *labels.result(), origin)

    if sources.kind_of(given, options) == "images":
        refuse(options, FOR_TABLES, "folders of images")
        if measured:
            raise FeedError(f"the folders of {origin} are classes, but numbers are needed")
        return as_images([path for each in given for path in _class_folders(Path(each), labels)])
    tables = [Table(Path(path), options) for path in given]
    if image_input(program, feeds) and _column_of_images(tables[0]) is not None:
        return as_images([path for table in tables for path in _listed(table, label, labels)])
    refuse(options, FOR_IMAGES, "a table of numbers")
    spools, columns = collections.defaultdict[str, Spool](Spool), description.columns
    for table in tables:
        aside, known = [find_column(table, label)], description.but(columns=columns)
        feeder = TableFeeder(program, feeds, known, options, table, aside)
        columns = [table.names[at] for at in feeder.used] if table.has_header else columns
        rows = _each_row(table, label, labels, feeder.parse)
        while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            for name, values in feeder.stacked(chunk).items():
                spools[name].append(values)
    return Labelled(dict(spools), *labels.result(), origin, columns)


class _Labels:
    """Collects labels at 8 bytes each."""

    def __init__(self, measured: bool) -> None:
        self.measured, self._positions = measured, dict[str, int]()
        self._values: Any = array.array("d" if measured else "q")

    def __len__(self) -> int:
        return len(self._values)

    def add(self, label: Any) -> None:
        if not self.measured:
            label = self._positions.setdefault(_canonical(label), len(self._positions))
            if label >= MOST_CLASSES:
                raise FeedError(f"the labels have more than {MOST_CLASSES:,} different values")
        self._values.append(label)

    def result(self) -> tuple[np.ndarray, list[str] | None]:
        return np.asarray(self._values), None if self.measured else list(self._positions)


def _canonical(name: str) -> str:
    """A spreadsheet may write the class 1 as 1.0."""
    return name.partition(".")[0] if _WHOLE.fullmatch(name) else name


def _class_folders(root: Path, labels: _Labels) -> Iterator[str]:
    entries = visible(root) if root.is_dir() else [root]
    folders = [entry for entry in entries if entry.is_dir()]
    if loose := [entry.name for entry in entries if entry.is_file() and images.is_image(entry)]:
        raise FeedError(
            f"{root} has images that are in no class's folder: {listing(loose, 3)}. "
            "Give a folder that holds a folder for each class"
        )
    if not folders:
        raise FeedError(f"{root} holds no folders. Put the images of each class in one")
    if {folder.name.lower() for folder in folders} <= _SPLITS:
        raise FeedError(
            f"{listing(folder.name for folder in folders)} in {root} look like parts of a data "
            f"set, and not like classes. Give one of them, such as {folders[0]}"
        )
    for folder in folders:
        for path in images.find_images(folder):
            labels.add(folder.name)
            yield path


def _column_of_images(table: Table) -> int | None:
    with contextlib.closing(table.rows()) as rows, contextlib.suppress(FeedError, StopIteration):
        cells = table.cells(next(rows)[1])
        return next(at for at, cell in enumerate(cells) if images.is_image(Path(cell.strip())))
    return None


def _listed(table: Table, label: str, labels: _Labels) -> Iterator[str]:
    """The images that a table names, from its own folder."""
    if (at := _column_of_images(table)) is None:
        raise FeedError(f"{table.path} has no column of image files")
    return _each_row(table, label, labels, lambda cells: str(table.path.parent / cells[at].strip()))


def _each_row(
    table: Table, label: str, labels: _Labels, parse: Callable[[list[str]], T]
) -> Iterator[T]:
    at, before, wide = find_column(table, label), len(labels), np.dtype(np.float32)
    for line, row in table.rows():
        try:
            cells = table.cells(row)
            if not (text := cells[at].strip()):
                raise FeedError(f"the column {label!r} is empty")
            labels.add(number(table, cells, at, wide) if labels.measured else text)
            parsed = parse(cells)
        except FeedError as error:
            raise FeedError(f"{table.path}, line {line}: {error}") from None
        yield parsed
    if len(labels) == before:
        raise FeedError(f"{table.path} holds no rows below its header")
