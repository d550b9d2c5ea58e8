"""The data-feed factory: feeds are registered by name and made from a desc."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from fluidjax.data.desc import pipe_command_of, read_desc
from fluidjax.data.feed import DataFeed
from fluidjax.errors import FluidError, FormatError, UnsupportedError
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike

FeedType = TypeVar("FeedType", bound=type[DataFeed])

_USUAL = "MultiSlotDataFeed"
_feed_types: dict[str, type[DataFeed]] = {}


def register_feed(name: str) -> Callable[[FeedType], FeedType]:
    """A class decorator: descs with this `name` will make the decorated `DataFeed`."""

    def register(feed_type: FeedType) -> FeedType:
        if name in _feed_types:
            raise FluidError(f"the data feed {name!r} is already registered")
        _feed_types[name] = feed_type
        return feed_type

    return register


def feed_types() -> list[str]:
    """The names of the registered feeds."""
    return sorted(_feed_types)


def feed_type(name: str) -> type[DataFeed]:
    if name not in _feed_types:
        known = ", ".join(feed_types())
        raise UnsupportedError(f"there is no data feed named {name!r}; the known ones are {known}")
    return _feed_types[name]


def create_feed(
    desc: DataFeedDesc, files: PathLike | Iterable[PathLike], **options: Any
) -> DataFeed:
    """Make the feed that `desc` names. The desc is trusted: its pipe command will run."""
    return feed_type(desc.name)(desc, files, **options)


def open_feed(
    desc_file: PathLike,
    files: PathLike | Iterable[PathLike],
    *,
    batch_size: int | None = None,
    allow_pipe_command: bool = False,
    **options: Any,
) -> DataFeed:
    """Make a feed from a desc file.

    Args:
        desc_file: A DataFeedDesc in protobuf's text format.
        files: The slot files.
        batch_size: Replaces the desc's.
        allow_pipe_command: Whether the desc may run a shell command other than `cat`.
        options: For the feed, such as `threads`, `shard` and `drop_last`.
    """
    desc = read_desc(desc_file)
    if not desc.name:
        raise FormatError(f'{desc_file} names no feed: it needs a line such as name: "{_USUAL}"')
    if (command := pipe_command_of(desc)) and not allow_pipe_command:
        raise FormatError(
            f"{desc_file} asks to run the shell command {command!r}; if you trust it, pass "
            "allow_pipe_command=True (--allow-pipe-command on the command line)"
        )
    if batch_size is not None:
        desc.batch_size = batch_size
    return create_feed(desc, files, **options)
