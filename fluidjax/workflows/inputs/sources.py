"""Images, tables and arrays as one stream of batches, which is read ahead of the model."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fluidjax.data.background import Background
from fluidjax.errors import FeedError
from fluidjax.formats import arrays
from fluidjax.formats.files import listing, shown
from fluidjax.runtime.model import Model
from fluidjax.values import instances
from fluidjax.workflows.inputs import images
from fluidjax.workflows.inputs.description import Description
from fluidjax.workflows.inputs.image_feeds import ImageFeeder, Prepared, stacked
from fluidjax.workflows.inputs.options import FOR_IMAGES, FOR_TABLES, Reading, is_path, refuse
from fluidjax.workflows.inputs.preprocessing import Frame
from fluidjax.workflows.inputs.table_feeds import TableFeeder
from fluidjax.workflows.inputs.tables import Table, is_table

if TYPE_CHECKING:
    from fluidjax.data import DataFeed

Feed = Mapping[str, Any]

_ROWS, _MOST_IMAGES, _PIXELS = 1024, 64, 2**19  # in a batch, unless its size is given
_BATCHES_AHEAD = 2


@dataclasses.dataclass
class Batch:
    """Some inputs.

    Attributes:
        keys: What tells each from the others. One that could not be read also has an `error`, and
            no part in the feed.
        frames: For each image of the feed, where the photo lies in it.
    """

    feed: Feed
    keys: list[dict[str, Any]]
    frames: Sequence[Frame] = ()

    @functools.cached_property
    def size(self) -> int:
        """How many inputs the feed holds."""
        return sum("error" not in key for key in self.keys)


@dataclasses.dataclass
class Source:
    """The inputs of one run.

    Attributes:
        total: How many there are, if that is known without reading them.
        images: Each image's path or contents, if they are images.
        paths: The files or folders that were named.
    """

    batches: Iterator[Batch]
    total: int | None = None
    images: Sequence[Any] = ()
    paths: Sequence[str] = ()

    def reads(self, path: Path) -> bool:
        return os.path.realpath(path) in map(os.path.realpath, self.paths)

    def read_ahead(self) -> contextlib.AbstractContextManager[Iterable[Batch]]:
        return contextlib.closing(Background(self.batches, _BATCHES_AHEAD))


def kind_of(inputs: Sequence[Any], options: Reading) -> str:
    """What all of these hold, going by their names: "images", "tables" or "arrays"."""
    kinds = {_kind(each, options) for each in inputs}
    if len(kinds) > 1:
        raise FeedError(f"the inputs mix {' and '.join(sorted(kinds))}: {listing(inputs)}")
    return kinds.pop() if kinds else "arrays"


def _kind(given: Any, options: Reading) -> str:
    if not is_path(given):
        return "arrays" if isinstance(given, Mapping) or hasattr(given, "batches") else "images"
    if (path := Path(given)).suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise FeedError(f"{path} is a spreadsheet. Save it as CSV")
    if images.is_image(path) or os.path.isdir(path):
        return "images"
    return "tables" if is_table(path) or "delimiter" in options else "arrays"


def listed(inputs: Any) -> list[Any]:
    """One input or several as a list, whose paths exist."""
    several = isinstance(inputs, list | tuple | Iterator) and not hasattr(inputs, "read")
    given = list(inputs) if several else [inputs]
    given = [os.path.expanduser(each) if is_path(each) else each for each in given]
    if absent := [each for each in given if is_path(each) and not os.path.lexists(each)]:
        raise FeedError(f"{shown(absent[0])} does not exist")
    if not given:
        raise FeedError("there are no inputs")
    return given


def only(given: Sequence[Any]) -> Any:
    if len(given) > 1:
        raise FeedError(f"give one set of arrays, not {len(given)}")
    return given[0]


def open_source(
    model: Model,
    given: Sequence[Any],
    description: Description,
    options: Reading,
    batch_size: int | None,
    skip_bad: bool,
) -> Source:
    program, feeds, paths = model.program, model.feed_names, list(filter(is_path, given))
    if (kind := kind_of(given, options)) == "arrays":
        refuse(options, FOR_IMAGES + FOR_TABLES, "arrays, which are fed as they are")
        if hasattr(data := only(given), "batches"):
            return Source(_numbered(_slot_feeds(model, data)), paths=data.files)
        feed = _read_arrays(data, feeds) if paths else data
        return Source(_numbered(_in_batches(feed, batch_size)), _count(feed), paths=paths)
    if any(program.global_block().vars[name].shape[:1] == (1,) for name in feeds):
        batch_size = batch_size or 1
    if kind == "tables":
        refuse(options, FOR_IMAGES, "a table")
        tables = [Table(Path(path), options) for path in given]
        feeders = [TableFeeder(program, feeds, description, options, table) for table in tables]
        rows = functools.partial(_rows, batch_size or _ROWS, skip_bad, len(tables) > 1)
        return Source((batch for each in map(rows, tables, feeders) for batch in each), paths=paths)
    refuse(options, FOR_TABLES, "images")
    feeder, files = ImageFeeder(program, feeds, description, options), list[Any]()
    for each in given:
        files += images.find_images(Path(each)) if is_path(each) and os.path.isdir(each) else [each]
    return Source(_images(feeder, files, batch_size, skip_bad), len(files), files, paths)


def _read_arrays(path: str, feeds: Sequence[str]) -> Feed:
    held = arrays.read_arrays(path, feeds)
    values = arrays.assemble({key or feeds[0]: array for key, array in held.items()}, feeds)
    return {name: value for name, value in values.items() if name in feeds} or values


def _images(
    feeder: ImageFeeder, sources: Sequence[Any], size: int | None, skip_bad: bool
) -> Generator[Batch, None, None]:
    """Neighbours of one size share a batch. Padding the others would change their results."""
    keys, ready = list[dict[str, Any]](), list[Prepared]()

    def batch() -> Batch:
        made = Batch(stacked(ready) if ready else {}, keys[:], [each.frame for each in ready])
        del keys[:], ready[:]
        return made

    with contextlib.closing(feeder.prepare_all(sources)) as results:
        for position, (source, result) in enumerate(zip(sources, results, strict=True)):
            key = {"file": source} if is_path(source) else {"image": position + 1}
            if isinstance(result, FeedError):
                if not skip_bad:
                    raise result
                keys.append(key | {"error": str(result)})
                continue
            height, width = result.frame.final
            if ready and ready[0].frame.final != (height, width):
                yield batch()
            keys.append(key)
            ready.append(result)
            if len(ready) >= (size or min(_PIXELS // (height * width), _MOST_IMAGES)):
                yield batch()
    if keys:
        yield batch()


def _rows(
    size: int, skip_bad: bool, named: bool, table: Table, feeder: TableFeeder
) -> Generator[Batch, None, None]:
    others = {name: at for at, name in _distinct(table.names) if at not in feeder.used}
    with contextlib.closing(table.rows()) as rows:
        numbered, count = enumerate(rows, 1), 0
        while chunk := list(itertools.islice(numbered, size)):
            keys, parsed = list[dict[str, Any]](), []
            for count, (line, row) in chunk:
                key: dict[str, Any] = {"file": str(table.path)} if named else {}
                key["row"] = count
                try:
                    cells = table.cells(row)
                    if others:
                        key["columns"] = {name: cells[at] for name, at in others.items()}
                    parsed.append(feeder.parse(cells))
                except FeedError as error:
                    key["error"] = f"{table.path}, line {line}: {error}"
                    if not skip_bad:
                        raise FeedError(key["error"]) from None
                keys.append(key)
            yield Batch(feeder.stacked(parsed) if parsed else {}, keys)
    if not count:
        raise FeedError(f"{table.path} holds no rows below its header")


def _distinct(names: Sequence[str]) -> Iterator[tuple[int, str]]:
    return (
        (at, f"{name}_{at + 1}" if name in names[:at] else name) for at, name in enumerate(names)
    )


def _count(feed: Feed) -> int:
    sizes = map(instances.size_of, feed.values())
    return max((1 if size is None else size for size in sizes), default=1)


def _numbered(feeds: Iterable[Feed]) -> Iterator[Batch]:
    rows = itertools.count(1)
    for feed in feeds:
        yield Batch(feed, [{"row": row} for row in itertools.islice(rows, _count(feed))])


def _in_batches(feed: Feed, size: int | None) -> Iterator[Feed]:
    if size is None or (count := instances.count(feed)) <= size:
        yield feed
        return
    for first in range(0, count, size):
        yield {name: instances.take(x, slice(first, first + size)) for name, x in feed.items()}


def _slot_feeds(model: Model, slots: "DataFeed") -> Iterator[Feed]:
    """The batches of slot files, less the slots that the model does not take, such as labels."""
    declared = model.program.global_block().vars
    with slots.batches() as batches:
        for batch in batches:
            if lacking := [name for name in model.feed_names if name not in batch]:
                raise FeedError(
                    f"the model needs {listing(map(repr, lacking))}, "
                    f"but the slots that the desc uses are {listing(map(repr, batch), 12)}"
                )
            yield {
                name: instances.as_declared_shape(batch[name], declared[name].shape)
                for name in model.feed_names
            }
