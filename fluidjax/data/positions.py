"""A feed's position, and telling whether the data is still what it was saved on."""

import os
import stat
import zlib
from collections.abc import Callable, Mapping, Sequence

from fluidjax.data.sources import BLOCK_BYTES
from fluidjax.errors import FeedError
from fluidjax.formats.files import reporting

Position = dict[str, int]
# The checksum of what a position in the given file passes over, or None if there is no telling.
Checksum = Callable[[int], int | None]

_VERSION = 1


def starting_position(
    saved: Mapping[str, int] | None, fingerprint: int, checksum: Checksum
) -> Position:
    """Where a pass starts: at `saved`, if that belongs to this data."""
    origin = {"version": _VERSION, "data": fingerprint, "file": 0, "offset": 0}
    if saved is None:
        return origin
    if not isinstance(saved, Mapping) or not all(
        isinstance(saved.get(key), int) and saved[key] >= 0 for key in origin
    ):
        raise FeedError(f"{saved!r} is not the position of a feed")
    if saved["version"] != _VERSION:
        raise FeedError(f"the position has version {saved['version']}; a newer fluidjax saved it")
    if saved["data"] != fingerprint:
        raise FeedError(
            "the position was saved with other files, batch size, feed type or shuffles"
        )
    if "content" in saved and saved["content"] != checksum(saved["file"]):
        raise FeedError(
            "the position was saved with other files of the same names, or the files or their "
            "pipe command have changed since, so resuming would skip instances that were never "
            "read. Go back to that data, or start from the beginning"
        )
    return {key: saved[key] for key in origin}


class FileChecksum:
    """Sums up the sizes of all `files`, and the bytes of those that a position has reached.

    A file is read only once a position in it is asked for, so a plain pass pays nothing.
    """

    def __init__(self, files: Sequence[str], command: str | None) -> None:
        self._files = [(path, _stamp(path)) for path in files]
        sizes = [stamp and stamp[0] for _, stamp in self._files]
        self._totals: list[int | None] = [zlib.crc32(ascii((command, sizes)).encode())]

    def __call__(self, file: int) -> int | None:
        for path, stamp in self._files[len(self._totals) - 1 : file + 1]:
            total = self._totals[-1]
            # A pipe cannot be read twice, and a file that has changed is not what the pass read.
            is_intact = stamp is not None and stamp == _stamp(path)
            self._totals.append(_summed(path, total) if is_intact and total is not None else None)
        return self._totals[min(file + 1, len(self._files))]


def _stamp(path: str) -> tuple[int, int] | None:
    """The size and time of a regular file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _summed(path: str, total: int) -> int:
    with reporting("read", path), open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            total = zlib.crc32(block, total)
    return total
