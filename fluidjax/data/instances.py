"""Parsed instances, stored by column."""

from __future__ import annotations

import dataclasses
import functools
import io
import itertools
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fluidjax.errors import FormatError

# Columns that are not slots. The first two hold bytes; a logkey is (cmatch, rank, search id).
INSTANCE_ID, CONTENT, LOGKEY = "@instance id", "@content", "@logkey"

Indices = NDArray[np.int64]
_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Instances:
    """Instances, each with one or more values in every column.

    Attributes:
        columns: Each column's values, end to end.
        offsets: Where each instance starts and ends in each column, `[columns, instances + 1]`.
            They are one matrix, so that a batch's offsets take one subtraction.
    """

    columns: Mapping[str, NDArray[Any]]
    offsets: Indices

    @classmethod
    def from_words(
        cls, words: NDArray[np.uint64], counts: Indices, fields: Sequence[tuple[str, Any] | None]
    ) -> Instances:
        """Regroup a scanner's output. `fields` are (name, dtype), or None to leave one out."""
        from fluidjax.data import kernels

        sizes = counts.sum(axis=0)
        offsets = np.zeros((len(fields), len(counts) + 1), np.int64)
        regrouped, ends = np.empty(sizes.sum(), np.uint64), np.cumsum(sizes) - sizes
        kernels.by_field(words, counts, offsets, ends, regrouped)
        columns = {
            field[0]: _from_bits(regrouped[end - size : end], field[1])
            for field, end, size in zip(fields, ends.tolist(), sizes.tolist(), strict=True)
            if field
        }
        return cls(columns, offsets if all(fields) else offsets[list(map(bool, fields))])

    @classmethod
    def concatenate(cls, parts: Sequence[Instances]) -> Instances:
        """Join one or more sets of instances that have the same columns."""
        if len(parts) == 1:
            return parts[0]
        names = parts[0].columns
        offsets, start = np.zeros((len(names), sum(map(len, parts)) + 1), np.int64), 1
        for part in parts:
            end = start + len(part)
            np.add(part.offsets[:, 1:], offsets[:, start - 1 : start], out=offsets[:, start:end])
            start = end
        return cls({n: np.concatenate([p.columns[n] for p in parts]) for n in names}, offsets)

    def __len__(self) -> int:
        return int(self.offsets.shape[1]) - 1

    @functools.cached_property
    def checksum(self) -> int:
        total = 0
        for array in self.offsets, *self.columns.values():
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
        return total

    def offsets_of(self, name: str) -> Indices:
        offsets: Indices = self.offsets[list(self.columns).index(name)]
        return offsets

    def slice(self, start: int, stop: int) -> Instances:
        """The instances from `start` up to `stop`, sharing their values with these."""
        window = self.offsets[:, min(start, len(self)) : stop + 1]
        ranges = zip(
            self.columns.items(), window[:, 0].tolist(), window[:, -1].tolist(), strict=True
        )
        columns = {name: values[low:high] for (name, values), low, high in ranges}
        return Instances(columns, window - window[:, :1])

    def take(self, rows: Indices, instead: Mapping[str, Indices] | None = None) -> Instances:
        """The instances at `rows`. A column named in `instead` takes the rows given there."""
        columns, offsets = {}, np.zeros((len(self.columns), len(rows) + 1), np.int64)
        for (name, values), old, new in zip(
            self.columns.items(), self.offsets, offsets, strict=True
        ):
            picked, lengths = (instead or {}).get(name, rows), np.diff(old)
            if len(self) and lengths.min() == lengths.max():
                columns[name] = values.reshape(len(self), -1).take(picked, axis=0).ravel()
                new[:] = np.arange(len(new)) * lengths[0]
            else:
                columns[name] = values[spans(old[picked], lengths[picked])]
                np.cumsum(lengths[picked], out=new[1:])
        return Instances(columns, offsets)

    def texts(self, name: str) -> list[str]:
        """Each instance's id or content. Bytes that are not UTF-8 survive as surrogates."""
        data, ranges = (
            self.columns[name].tobytes(),
            itertools.pairwise(self.offsets_of(name).tolist()),
        )
        return [data[start:end].decode(errors="surrogateescape") for start, end in ranges]

    def to_bytes(self) -> bytes:
        """A form to send to another process."""
        buffer = io.BytesIO()
        header: dict[str, Any] = {"version": _VERSION, "names": list(self.columns)}
        np.savez(buffer, *self.columns.values(), offsets=self.offsets, **header)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Instances:
        try:
            with np.load(io.BytesIO(data)) as saved:
                if saved["version"] != _VERSION:
                    raise ValueError(f"their version is {saved['version']}, not {_VERSION}")
                names = enumerate(saved["names"].tolist())
                return cls({name: saved[f"arr_{at}"] for at, name in names}, saved["offsets"])
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise FormatError(f"the bytes are not serialised instances: {error}") from None


def spans(starts: Indices, lengths: Indices) -> Indices:
    """The ranges `start` to `start + length`, end to end."""
    shifts = starts - (np.cumsum(lengths) - lengths)
    indices: Indices = np.repeat(shifts, lengths) + np.arange(lengths.sum())
    return indices


def _from_bits(words: NDArray[np.uint64], dtype: DTypeLike) -> NDArray[Any]:
    return words.astype(f"u{np.dtype(dtype).itemsize}", copy=False).view(dtype)
