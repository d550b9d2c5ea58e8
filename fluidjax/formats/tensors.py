"""Tensor streams: LoDTensor, SelectedRows, and LoDTensors end to end (a combined file).

Readers take a seekable binary file and leave it just after what they read. Arrays are read
straight into place, and only once the file is known to be long enough to fill them.
"""

import io
import math
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from fluidjax.errors import FeedError, FormatError
from fluidjax.formats import limits
from fluidjax.formats.files import HEAD_BYTES, Content, identify, opened
from fluidjax.formats.framework_pb2 import TensorDesc
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.dtypes import DTYPES

Stored: TypeAlias = np.ndarray | Ragged | SparseRows

_ALIGNMENT = 64  # XLA on a CPU adopts a buffer aligned like this, and copies any other
_DESC_BYTES = 1024
_CODES = {np.dtype(dtype): code for code, dtype in DTYPES.items()}


def read_tensor(file: BinaryIO, source: str = "the tensor") -> np.ndarray | Ragged:
    """Read one LoDTensor: an array, or `Ragged` if it has a LoD."""
    return _Reader(file, source).lod_tensor()


def read_selected_rows(file: BinaryIO, source: str = "the tensor") -> SparseRows:
    return _Reader(file, source).selected_rows()


def read_combined(file: BinaryIO, source: str = "the parameters") -> list[np.ndarray | Ragged]:
    """Read LoDTensors up to the end of `file`. Paddle stores them in order of name."""
    reader, tensors = _Reader(file, source), []
    while reader.remaining:
        tensors.append(reader.lod_tensor())
    return tensors


def read_combined_file(path: Path) -> list[np.ndarray | Ragged]:
    with opened(path) as file:
        _check_content(file, path)
        return read_combined(file, str(path))


def read_variable_file(path: Path, *, sparse: bool | None = None) -> Stored:
    """Read a file that holds one variable. With `sparse=None`, try both kinds of stream."""
    if sparse is None:
        try:
            return read_variable_file(path, sparse=False)
        except FormatError as error:
            try:
                return read_variable_file(path, sparse=True)
            except FormatError:
                raise error from None
    with opened(path) as file:
        _check_content(file, path)
        reader = _Reader(file, str(path))
        value = reader.selected_rows() if sparse else reader.lod_tensor()
        if reader.remaining:
            raise FormatError(
                f"{path} should hold one variable, but {reader.remaining:,} bytes follow it. "
                "Is it a combined parameters file?"
            )
        return value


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
    _write_body(file, np.asarray(value), name)


def write_combined(file: BinaryIO, values: Iterable[tuple[str, Any]]) -> None:
    """Write (name, value) pairs end to end, in order of name."""
    for name, value in sorted(values, key=lambda item: item[0]):
        if isinstance(value, SparseRows):
            raise FormatError(
                f"{name!r} holds sparse rows, which a combined file cannot. "
                "Save one file per variable"
            )
        write_tensor(file, value, repr(name))


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _write_body(file: BinaryIO, array: np.ndarray, name: str) -> None:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if dtype not in _CODES:
        raise FormatError(f"{name} has dtype {dtype}, which Paddle's files cannot hold")
    desc = TensorDesc(data_type=_CODES[dtype], dims=array.shape).SerializeToString()
    file.write(struct.pack("<Ii", 0, len(desc)) + desc)
    file.write(_bytes_of(np.asarray(array, dtype, order="C")))


def _check_content(file: BinaryIO, path: Path) -> None:
    content = identify(file.read(HEAD_BYTES))
    file.seek(0)
    if content is Content.PROGRAM:
        raise FormatError(
            f"{path} holds a program, not tensors. Were the program and the parameters swapped?"
        )
    if content not in (Content.TENSORS, Content.UNKNOWN):
        raise FormatError(f"{path} holds no tensors: it {content.value}")


class _Reader:
    def __init__(self, file: BinaryIO, source: str) -> None:
        self.file, self.source = file, source
        start = file.tell()
        self.remaining = file.seek(0, io.SEEK_END) - start
        file.seek(start)

    def lod_tensor(self) -> np.ndarray | Ragged:
        self._version()
        depth = self._integer("<Q")
        if depth > limits.LOD_LEVELS:
            self._damaged(f"a tensor claims {depth:,} LoD levels")
        levels = [self._offsets() for _ in range(depth)]
        values = self._body()
        if not any(level.size for level in levels):
            return values
        try:
            return Ragged.from_offsets(values, levels)
        except FeedError as error:
            self._damaged(str(error))

    def selected_rows(self) -> SparseRows:
        self._version()
        rows: Any = self._array((self._integer("<Q"),), np.int64)
        height = self._integer("<q")
        values: Any = self._body()
        if values.shape[:1] != rows.shape:
            self._damaged(f"it lists {len(rows)} rows, but its values have shape {values.shape}")
        if height < 0 or ((rows < 0) | (rows >= height)).any():
            self._damaged(f"it lists rows outside a table of height {height}")
        return SparseRows(rows, values, height)

    def _offsets(self) -> np.ndarray:
        count, odd = divmod(self._integer("<Q"), 8)
        if odd:
            self._damaged("a LoD level is not a whole number of offsets")
        offsets = self._array((count,), np.uint64)
        if offsets.max(initial=0) > np.iinfo(np.int32).max:
            self._damaged(f"a LoD has the offset {offsets.max():,}")
        return offsets

    def _body(self) -> np.ndarray:
        self._version()
        size = self._integer("<i")
        if not 0 < size <= _DESC_BYTES:
            self._damaged(f"a tensor's header claims {size:,} bytes")
        try:
            desc = TensorDesc.FromString(self._read(size))
        except DecodeError:
            self._damaged("a tensor's header does not parse")
        if not desc.HasField("data_type") or desc.data_type not in DTYPES:
            self._damaged(f"a tensor has the unknown element type {desc.data_type}")
        shape = tuple(desc.dims)
        extent = math.prod(dim or 1 for dim in shape)  # NumPy bounds this even for an empty array
        if len(shape) > limits.RANK or min(shape, default=0) < 0 or extent > 2**56:
            self._damaged(f"a tensor claims the shape {list(shape)}")
        return self._array(shape, DTYPES[desc.data_type])

    def _version(self) -> None:
        if version := self._integer("<I"):
            self._damaged(f"a tensor starts with version {version}, and Paddle only wrote 0")

    def _integer(self, layout: str) -> int:
        return int(struct.unpack(layout, self._read(struct.calcsize(layout)))[0])

    def _read(self, size: int) -> bytes:
        self._claim(size)
        data = self.file.read(size)
        self._check_filled(len(data), size)
        return data

    def _array(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        self._claim(math.prod(shape) * np.dtype(dtype).itemsize)
        array = aligned_empty(shape, np.dtype(dtype))
        filled = self.file.readinto(_bytes_of(array))  # type: ignore[attr-defined]
        self._check_filled(filled, array.nbytes)
        return array

    def _claim(self, size: int) -> None:
        if size > self.remaining:
            raise FormatError(
                f"{self.source} is truncated: a tensor needs {size:,} more bytes, and "
                f"{self.remaining:,} are left. Copy or download it again"
            )
        self.remaining -= size

    def _check_filled(self, filled: int, size: int) -> None:
        if filled != size:
            raise FormatError(f"{self.source} shrank while it was being read")

    def _damaged(self, cause: str) -> NoReturn:
        raise FormatError(f"{self.source} is damaged, or holds no tensors: {cause}")
