"""Tensor streams: LoDTensor, SelectedRows, and LoDTensors end to end (a combined file)."""

import math
import os
import struct
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from fluidjax.errors import FeedError, FormatError
from fluidjax.formats import limits
from fluidjax.formats.files import HEAD_BYTES, Content, identify, opened
from fluidjax.formats.framework_pb2 import TensorDesc
from fluidjax.formats.streams import Stream, bytes_of
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.dtypes import DTYPES
from fluidjax.values.pieces import PIECE_BYTES, Piecewise

Stored: TypeAlias = np.ndarray | Ragged | SparseRows

_DESC_BYTES = 1024
_CODES = {np.dtype(dtype): code for code, dtype in DTYPES.items()}


def read_variable(
    file: BinaryIO, source: str = "the tensor", *, sparse: bool = False, in_pieces: bool = False
) -> Stored:
    """The one variable in `file`: an array, `Ragged` if it has a LoD, or sparse rows.

    With `in_pieces`, a large matrix is left in the file, and a `Piecewise` stands for it.
    """
    reader = _Reader(file, source)
    value = reader.selected_rows() if sparse else reader.lod_tensor(in_pieces)
    if reader.remaining:
        raise FormatError(
            f"{source} should hold one variable, but {reader.remaining:,} bytes follow it. "
            "Is it a combined parameters file?"
        )
    return value


def read_combined(
    file: BinaryIO, source: str = "the parameters", *, in_pieces: bool = False
) -> list[np.ndarray | Ragged]:
    """Read LoDTensors up to the end of `file`. Paddle stores them in order of name."""
    reader, tensors = _Reader(file, source), []
    while reader.remaining:
        tensors.append(reader.lod_tensor(in_pieces))
    return tensors


def read_combined_file(path: Path, *, in_pieces: bool = False) -> list[np.ndarray | Ragged]:
    with opened(path) as file:
        _check_content(file, path)
        return read_combined(file, str(path), in_pieces=in_pieces)


def read_variable_file(
    path: Path, *, sparse: bool | None = None, in_pieces: bool = False
) -> Stored:
    """Read a file that holds one variable. With `sparse=None`, try both kinds of stream."""
    if sparse is None:
        try:
            return read_variable_file(path, sparse=False, in_pieces=in_pieces)
        except FormatError as error:
            try:
                return read_variable_file(path, sparse=True)
            except FormatError:
                raise error from None
    with opened(path) as file:
        _check_content(file, path)
        return read_variable(file, str(path), sparse=sparse, in_pieces=in_pieces)


def write_tensor(file: BinaryIO, value: Any, name: str = "the tensor") -> None:
    """Write an array or `Ragged` as a LoDTensor, or `SparseRows` as SelectedRows. No padding."""
    if isinstance(value, SparseRows):
        real = np.asarray(value.mask)
        rows = np.asarray(value.rows, "<i8")[real]
        file.write(struct.pack("<IQ", 0, len(rows)) + rows.tobytes())
        file.write(struct.pack("<q", value.height))
        values = np.asarray(value.values)
        _write_body(file, values if real.all() else values[real], name)
        return
    levels: list[np.ndarray] = []
    if isinstance(value, Ragged):
        exact = value.trimmed()
        value, levels = exact.values, [np.asarray(level, "<u8") for level in exact.offsets]
    file.write(struct.pack("<IQ", 0, len(levels)))
    for level in levels:
        file.write(struct.pack("<Q", level.nbytes) + level.tobytes())
    _write_body(file, value if isinstance(value, Piecewise) else np.asarray(value), name)


def write_combined(file: BinaryIO, values: Iterable[tuple[str, Any]]) -> None:
    """Write (name, value) pairs end to end, in order of name."""
    for name, value in sorted(values, key=lambda item: item[0]):
        if isinstance(value, SparseRows):
            raise FormatError(
                f"{name!r} holds sparse rows, which a combined file cannot. "
                "Save one file per variable"
            )
        write_tensor(file, value, repr(name))


def _write_body(file: BinaryIO, array: np.ndarray | Piecewise, name: str) -> None:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if dtype not in _CODES:
        raise FormatError(f"{name} has dtype {dtype}, which Paddle's files cannot hold")
    desc = TensorDesc(data_type=_CODES[dtype], dims=array.shape).SerializeToString()
    file.write(struct.pack("<Ii", 0, len(desc)) + desc)
    for piece in array.pieces() if isinstance(array, Piecewise) else [array]:
        file.write(bytes_of(piece).data)


def _check_content(file: BinaryIO, path: Path) -> None:
    content = identify(file.read(HEAD_BYTES))
    file.seek(0)
    if content in (Content.PROGRAM, Content.PIR):
        raise FormatError(
            f"{path} holds a program, not tensors. Were the program and the parameters swapped?"
        )
    if content not in (Content.TENSORS, Content.UNKNOWN):
        raise FormatError(f"{path} holds no tensors: it {content.value}")


class _FileRows(Piecewise):
    """The matrix that comes next in a file. That stays open, so a later save cannot change it."""

    def __init__(self, file: BinaryIO, source: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._source, self._start, status = source, file.tell(), os.fstat(file.fileno())
        origin = os.path.realpath(source), self._start, status.st_size, status.st_mtime_ns
        super().__init__(shape, dtype, repr(origin))
        self._file = os.fdopen(os.dup(file.fileno()), "rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def _read(self, start: int, stop: int) -> np.ndarray:
        self._file.seek(self._start + start * self.shape[1] * self.dtype.itemsize)
        return Stream(self._file, self._source).array((stop - start, self.shape[1]), self.dtype)


class _Reader(Stream):
    def lod_tensor(self, in_pieces: bool = False) -> np.ndarray | Ragged:
        self._version()
        depth = self.number("<Q")
        if depth > limits.LOD_LEVELS:
            self._damaged(f"a tensor claims {depth:,} LoD levels")
        levels = [self._offsets() for _ in range(depth)]
        values: np.ndarray = self._body(in_pieces and not levels)
        if not any(level.size for level in levels):
            return values
        try:
            return Ragged.from_offsets(values, levels)
        except FeedError as error:
            self._damaged(str(error))

    def selected_rows(self) -> SparseRows:
        self._version()
        rows: Any = self.array((self.number("<Q"),), np.int64)
        height = self.number("<q")
        values: Any = self._body()
        if values.shape[:1] != rows.shape:
            self._damaged(f"it lists {len(rows)} rows, but its values have shape {values.shape}")
        if height < 0 or ((rows < 0) | (rows >= height)).any():
            self._damaged(f"it lists rows outside a table of height {height}")
        return SparseRows(rows, values, height)

    def _offsets(self) -> np.ndarray:
        count, odd = divmod(self.number("<Q"), 8)
        if odd:
            self._damaged("a LoD level is not a whole number of offsets")
        offsets = self.array((count,), np.uint64)
        if offsets.max(initial=0) > np.iinfo(np.int32).max:
            self._damaged(f"a LoD has the offset {offsets.max():,}")
        return offsets

    def _body(self, in_pieces: bool = False) -> Any:
        self._version()
        size = self.number("<i")
        if not 0 < size <= _DESC_BYTES:
            self._damaged(f"a tensor's header claims {size:,} bytes")
        try:
            desc = TensorDesc.FromString(self.read(size))
        except DecodeError:
            self._damaged("a tensor's header does not parse")
        if not desc.HasField("data_type") or desc.data_type not in DTYPES:
            self._damaged(f"a tensor has the unknown element type {desc.data_type}")
        shape = tuple(desc.dims)
        extent = math.prod(dim or 1 for dim in shape)  # NumPy bounds this even for an empty array
        if len(shape) > limits.RANK or min(shape, default=0) < 0 or extent > 2**56:
            self._damaged(f"a tensor claims the shape {list(shape)}")
        dtype = np.dtype(DTYPES[desc.data_type])
        size = math.prod(shape) * dtype.itemsize
        if not (in_pieces and len(shape) == 2 and size > PIECE_BYTES):
            return self.array(shape, dtype)
        self.require(size)
        rows = _FileRows(self.file, self.source, shape, dtype)
        self.file.seek(size, os.SEEK_CUR)
        self.remaining -= size
        return rows

    def _version(self) -> None:
        if version := self.number("<I"):
            self._damaged(f"a tensor starts with version {version}, and Paddle only wrote 0")

    def _damaged(self, cause: str) -> NoReturn:
        raise FormatError(f"{self.source} is damaged, or holds no tensors: {cause}")
