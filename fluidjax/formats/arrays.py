"""NumPy's .npy and .npz files, which are never unpickled.

A ragged value is several arrays: its rows under NAME, and either the length of each sequence under
`NAME.lengths`, or the offsets of each level under `NAME.lod0`, `NAME.lod1` and so on.
"""

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from fluidjax.errors import FeedError, FormatError
from fluidjax.formats import limits
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import HEAD_BYTES, Content, PathLike, identify, opened
from fluidjax.values import Ragged

_STRUCTURE = re.compile(r"\.(lengths|lod\d+)\Z")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    TypeError,
    OverflowError,
    SyntaxError,  # the header of a .npy is a Python literal
    TokenError,
    MemoryError,  # NumPy allocates what the header claims
    RuntimeError,  # an encrypted member
)


def owner(key: str) -> str:
    """The name of the value that the array `key` is part of."""
    return _STRUCTURE.sub("", key)


def read_arrays(path: PathLike, wanted: Collection[str] = ()) -> dict[str, np.ndarray]:
    """The arrays of a .npz by name, or that of a .npy under "". The content tells which it is.

    If the file has any of the `wanted` values, the others are not read.
    """
    with opened(Path(os.path.expanduser(path))) as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        try:
            if head.startswith(np.lib.format.MAGIC_PREFIX):
                return {"": _read_array(file, str(path))}
            if (content := identify(head)) is Content.ZIP:
                return _read_archive(file, path, wanted)
        except _DAMAGE as error:
            raise FormatError(f"{path} is damaged or cut short: {error}") from None
    telling = content in (Content.EMPTY, Content.LFS_POINTER, Content.WEB_PAGE)
    cause = content.value if telling else "is neither .npy nor .npz. Save it with numpy.save"
    raise FormatError(f"{path} {cause}")


def _read_archive(
    file: IO[bytes], path: PathLike, wanted: Collection[str]
) -> dict[str, np.ndarray]:
    found = {}
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        _check_expansion(archive, size, path)
        members = (name for name in archive.namelist() if not name.startswith("__MACOSX/"))
        keys = [name.removesuffix(".npy") for name in members if name.endswith(".npy")]
        for key in [key for key in keys if key in wanted or owner(key) in wanted] or keys:
            with archive.open(f"{key}.npy") as stream:
                found[key] = _read_array(stream, f"{key!r} in {path}")
    return found


def _check_expansion(archive: zipfile.ZipFile, size: int, path: PathLike) -> None:
    members = archive.infolist()
    if any(member.compress_type not in limits.ZIP_METHODS for member in members):
        raise FormatError(
            f"{path} is compressed by a method other than deflate. Save it with numpy.savez"
        )
    if (expanded := sum(member.file_size for member in members)) > limits.NPZ_EXPANSION * size:
        raise FormatError(
            f"{path} claims to expand from {size:,} bytes to {expanded:,}, "
            "which no file that NumPy wrote does"
        )


def _read_array(file: IO[bytes], what: str) -> np.ndarray:
    try:
        array: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise FormatError(
            f"{what} holds pickled objects, which are never loaded. For sequences of different "
            "lengths, save a .npz with their rows end to end as NAME, and NAME.lengths"
        ) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def assemble(found: Mapping[str, np.ndarray], whole: Collection[str] = ()) -> dict[str, Any]:
    """Join the parts of each ragged value. A name in `whole` is never taken for such a part."""
    structures: dict[str, dict[str, np.ndarray]] = {}
    values: dict[str, Any] = {}
    for key, array in found.items():
        if key == owner(key) or key in whole:
            values[key] = array
        else:
            structures.setdefault(owner(key), {})[key.rpartition(".")[2]] = array
    for name, structure in structures.items():
        try:
            values[name] = _ragged(values.get(name), structure)
        except FeedError as error:
            raise FeedError(f"{name!r}: {error}") from None
    return values


def _ragged(rows: np.ndarray | None, structure: dict[str, np.ndarray]) -> Ragged:
    if rows is None:
        raise FeedError(f"its {next(iter(structure))} are given, but not its rows")
    if structure.keys() == {"lengths"}:
        lengths = structure["lengths"]
        if lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 0):
            raise FeedError(f"its lengths must be whole numbers, not {lengths}")
        return Ragged.from_offsets(rows, [np.cumsum(np.append(0, lengths), dtype=np.int64)])
    levels = [f"lod{depth}" for depth in range(len(structure))]
    if structure.keys() != set(levels):
        raise FeedError(f"give either lengths, or lod0 and on, not {' and '.join(structure)}")
    return Ragged.from_offsets(rows, [structure[level] for level in levels])


def disassemble(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The inverse of `assemble`."""
    found = {}
    for name, value in values.items():
        if isinstance(value, Ragged):
            exact = value.trimmed()
            found[name] = np.asarray(exact.values)
            found |= {
                f"{name}.lod{i}": np.asarray(x, np.int64) for i, x in enumerate(exact.offsets)
            }
        else:
            found[name] = np.asarray(value)
    return found


def write_npz(path: PathLike, values: Mapping[str, Any]) -> None:
    """Save arrays and ragged values, whole or not at all. Unlike `np.savez`, any name will do."""
    with atomic_file(os.path.expanduser(path)) as file:
        write_archive(file, disassemble(values))


def write_archive(file: IO[bytes], arrays: Mapping[str, np.ndarray], comment: bytes = b"") -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def write_npy(path: PathLike, array: np.ndarray) -> None:
    with atomic_file(os.path.expanduser(path)) as file:
        _write_array(file, array)


def _write_array(file: IO[bytes], array: np.ndarray) -> None:
    if array.dtype.kind == "V":  # the format has no bfloat16
        array = array.astype(np.float32)
    np.lib.format.write_array(file, array, allow_pickle=False)
