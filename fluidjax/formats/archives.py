"""Unpacking the zip and tar archives that model zoos ship, within limits."""

import bz2
import contextlib
import gzip
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.files import Content, content_of, inside, opened

_CHUNK_BYTES = 2**20
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    ValueError,
    IndexError,
    OverflowError,
    RuntimeError,  # an encrypted member, or an unknown method of compression
)


def is_archive(path: Path) -> bool:
    return content_of(path) in (Content.ZIP, Content.TAR)


@contextlib.contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """Unpack into a temporary folder. Errors raised in the block name files by their archive."""
    with tempfile.TemporaryDirectory(prefix="fluidjax-") as folder:
        try:
            _Unpacker(archive, Path(folder)).unpack()
            yield Path(folder)
        except FormatError as error:
            error.args = (str(error).replace(folder, str(archive)),)
            raise


class _Unpacker:
    """Makes only plain files, so that no member can lead a later one out of the folder."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self.archive, self.folder = archive, folder
        size = archive.stat().st_size
        self.allowance = max(limits.ARCHIVE_FREE_BYTES, limits.ARCHIVE_EXPANSION * size)
        self.expanded = self.members = 0

    def unpack(self) -> None:
        with opened(self.archive) as file:
            try:
                (self._unzip if content_of(self.archive) is Content.ZIP else self._untar)(file)
            except _DAMAGE as error:
                raise FormatError(
                    f"cannot unpack {self.archive}: {error}. "
                    "If it is truncated or damaged, copy or download it again"
                ) from error

    def _unzip(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            paths = [self._admit(member.filename, member.file_size) for member in members]
            for member, path in zip(members, paths, strict=True):
                is_folder = member.filename.endswith(("/", "\\"))
                if is_folder or stat.S_ISLNK(member.external_attr >> 16):
                    continue
                # For other methods, zipfile decompresses without bound before it checks the size.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise FormatError(f"{self.archive} is not deflated as usual. Unpack it first")
                with archive.open(member) as content:
                    _copy(content, path)

    def _untar(self, file: IO[bytes]) -> None:
        head = file.read(8)
        file.seek(0)
        for magic, decompress in _DECOMPRESSORS.items():
            if head.startswith(magic):
                file = decompress(file)
        stream: Any = _Metered(file, self.archive)
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                path = self._admit(member.name, max(member.size, 0) + stream.used)
                stream.allow(member.size)
                if member.isfile() and (content := archive.extractfile(member)):
                    _copy(content, path)
                elif member.islnk():  # tar stores a file's second name as a link to the first
                    original = self._path(member.linkname)
                    self._admit(member.name, original.stat().st_size)
                    if original != path:
                        with original.open("rb") as first:
                            _copy(first, path)
                stream.allow(0)
        while chunk := file.read(_CHUNK_BYTES):  # the checksum comes last
            self._expand(len(chunk))

    def _admit(self, name: str, size: int) -> Path:
        self.members += 1
        if self.members > limits.ARCHIVE_MEMBERS:
            raise FormatError(f"{self.archive} has over {limits.ARCHIVE_MEMBERS:,} members")
        self._expand(size)
        return self._path(name)

    def _expand(self, size: int) -> None:
        self.expanded += size
        if self.expanded > self.allowance:
            raise FormatError(
                f"{self.archive} expands to over {self.allowance:,} bytes, which is too much for "
                "its size. If you trust it, unpack it and give the folder"
            )

    def _path(self, name: str) -> Path:
        if name in ("", ".", "./", "/"):
            return self.folder
        if name.replace("\\", "/").count("/") > limits.ARCHIVE_DEPTH:
            raise FormatError(f"{self.archive} nests folders over {limits.ARCHIVE_DEPTH} deep")
        return inside(self.folder, name.replace("\\", "/"), "archive member")


class _Metered:
    """Bounds what tarfile reads between members, since it keeps extended headers in memory."""

    def __init__(self, file: IO[bytes], archive: Path) -> None:
        self.file, self.archive = file, archive
        self.allow(0)

    def allow(self, content_bytes: int) -> None:
        self.used, self.allowed = 0, content_bytes + limits.ARCHIVE_HEADER_BYTES

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        self.used += len(data)
        if self.used > self.allowed:
            raise FormatError(f"{self.archive} is damaged: a member's header has no end")
        return data


def _copy(content: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file, _CHUNK_BYTES)
