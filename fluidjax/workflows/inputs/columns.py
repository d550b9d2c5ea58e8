"""Data that stays on disk, and is indexed like an array."""

import abc
import hashlib
import io
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats.files import opened, reporting
from fluidjax.values import instances
from fluidjax.workflows.inputs.image_feeds import ImageFeeder


class Column(abc.ABC):
    """One value for each instance.

    Attributes:
        is_slow: Whether reading repays a thread of its own.
    """

    ndim, is_slow = 1, False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, indices: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def digest(self) -> bytes:
        """Of all that the values depend on."""


def pick(value: Any, indices: np.ndarray) -> Any:
    """Those instances of an array, a ragged value or a column, which is not read."""
    return _Picked(value, indices) if isinstance(value, Column) else instances.take(value, indices)


class _Picked(Column):
    def __init__(self, column: Column, indices: np.ndarray) -> None:
        self._column, self._indices, self.is_slow = column, indices, column.is_slow

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._column[self._indices[indices]]

    def digest(self) -> bytes:
        return digest_of([self._column.digest(), self._indices.astype("<i8").tobytes()])


class Spool(Column):
    """Rows of one shape, in a temporary file. Mapping it would count as the process's memory."""

    def __init__(self) -> None:
        with reporting("write in", tempfile.gettempdir()):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self._hash, self._count = threading.Lock(), hashlib.sha256(), 0

    def append(self, rows: np.ndarray) -> None:
        self._shape, self._dtype, data = rows.shape[1:], rows.dtype, rows.tobytes()
        with self._lock, reporting("write in", tempfile.gettempdir()):
            self._file.seek(0, io.SEEK_END)
            self._file.write(data)
            self._file.flush()
        self._hash.update(data)
        self._count += len(rows)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        rows = np.empty((len(indices), *self._shape), self._dtype)
        starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1).tolist()
        with self._lock:
            for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
                self._file.seek(int(indices[start]) * rows[:1].nbytes)
                self._file.readinto(rows[start:end].reshape(-1).view(np.uint8).data)
        return rows

    def digest(self) -> bytes:
        return self._hash.digest()


class ImageFiles(Column):
    """Images, which are decoded each time that they are asked for."""

    is_slow = True

    def __init__(self, paths: Sequence[str], feeder: ImageFeeder, name: str) -> None:
        self._paths, self._feeder, self._name = paths, feeder, name

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        paths, arrays = [self._paths[at] for at in indices], list[np.ndarray]()
        for path, result in zip(paths, self._feeder.prepare_all(paths), strict=True):
            if isinstance(result, FeedError):
                raise result
            arrays.append(result.values[self._name])
            if arrays[-1].shape != arrays[0].shape:
                raise FeedError(
                    f"{paths[0]} and {path} are preprocessed to different sizes, "
                    "so they cannot share a batch. Choose a fixed size"
                )
        return np.stack(arrays)

    def digest(self) -> bytes:
        steps = repr(self._feeder.preprocessing).encode()
        return digest_of([steps, *map(digest_of_file, self._paths)])


def digest_of(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def digest_of_file(path: str) -> bytes:
    with opened(Path(path)) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()
