"""Unpacking the zip and tar archives that model zoos ship, within limits."""

import bz2
import contextlib
import gzip
import lzma
import os
import posixpath
import re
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
_ENTRY_BYTES = 512  # what a file or folder costs, however small
_UTF8_FLAG = 0x800
_EXTENDED_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
)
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
    OverflowError,
    MemoryError,  # an xz header can ask for a dictionary of 4 GiB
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
        self.links: dict[Path, Path] = {}

    def unpack(self) -> None:
        with opened(self.archive) as file:
            try:
                (self._unzip if content_of(self.archive) is Content.ZIP else self._untar)(file)
                self._copy_links()
            except _DAMAGE as error:
                raise FormatError(
                    f"cannot unpack {self.archive}: {str(error) or type(error).__name__}. "
                    "If it is truncated or damaged, copy or download it again"
                ) from error

    def _unzip(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            members = [(_zip_name(member), member) for member in archive.infolist()]
            paths = [self._admit(name, member.file_size) for name, member in members]
            for (name, member), path in zip(members, paths, strict=True):
                if name.endswith("/"):
                    continue
                if member.compress_type not in limits.ZIP_METHODS:
                    raise FormatError(f"{self.archive} is not deflated as usual. Unpack it first")
                with archive.open(member) as content:
                    if stat.S_ISLNK(member.external_attr >> 16):
                        target = os.fsdecode(content.read(limits.ARCHIVE_HEADER_BYTES))
                        self._link(path, posixpath.join(posixpath.dirname(name), target))
                    else:
                        _copy(content, path, member.file_size)

    def _untar(self, file: IO[bytes]) -> None:
        """Walk the headers here: `tarfile.open` keeps extended ones of any size in memory."""
        head = file.read(8)
        file.seek(0)
        for magic, decompress in _DECOMPRESSORS.items():
            if head.startswith(magic):
                file = decompress(file)
        extended: dict[str, str] = {}
        while any(block := _exactly(file, tarfile.BLOCKSIZE)):
            member = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            if member.type in _EXTENDED_HEADERS:
                if not 0 <= member.size <= limits.ARCHIVE_HEADER_BYTES:
                    raise ValueError(f"a header claims {member.size:,} bytes")
                self._expand(member.size + tarfile.BLOCKSIZE)
                extended |= _extended_fields(member.type, _exactly(file, member.size))
            else:
                self._untar_member(file, member, extended)
                extended = {}
            _exactly(file, -member.size % tarfile.BLOCKSIZE)
        while chunk := file.read(_CHUNK_BYTES):  # the checksum comes last
            self._expand(len(chunk))

    def _untar_member(
        self, file: IO[bytes], member: tarfile.TarInfo, extended: dict[str, str]
    ) -> None:
        name, target = extended.get("path", member.name), extended.get("linkpath", member.linkname)
        member.size = int(extended.get("size", member.size)) if member.isfile() else 0
        path = self._admit(name, member.size)
        if member.type == tarfile.GNUTYPE_SPARSE or "sparse" in extended:
            raise FormatError(f"{self.archive} has the sparse file {name!r}. Unpack it first")
        if member.isfile():
            _copy(file, path, member.size)
        elif member.islnk():
            self._link(path, target)
        elif member.issym():
            self._link(path, posixpath.join(posixpath.dirname(name), target))

    def _link(self, path: Path, target: str) -> None:
        self.links[path] = self._path(posixpath.normpath(target))

    def _copy_links(self) -> None:
        for path, original in self.links.items():
            if original.is_file() and original != path:
                size = original.stat().st_size
                self._expand(size)
                with original.open("rb") as content:
                    _copy(content, path, size)

    def _admit(self, name: str, size: int) -> Path:
        self.members += 1
        if self.members > limits.ARCHIVE_MEMBERS:
            raise FormatError(f"{self.archive} has over {limits.ARCHIVE_MEMBERS:,} members")
        if size < 0:
            raise ValueError(f"{name!r} claims {size:,} bytes")
        path = self._path(name)
        self._expand(size + _ENTRY_BYTES * (len(path.parts) - len(self.folder.parts)))
        return path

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
        if name.count("/") > limits.PATH_DEPTH or len(name) > limits.PATH_BYTES:
            raise FormatError(f"{self.archive} has a path too long or too deep: {name[:80]!r}")
        return inside(self.folder, name, "archive member")


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")  # as Windows PowerShell writes


def _extended_fields(kind: bytes, data: bytes) -> dict[str, str]:
    if kind in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
        key = "path" if kind == tarfile.GNUTYPE_LONGNAME else "linkpath"
        return {key: os.fsdecode(data.partition(b"\0")[0])}
    records = re.findall(rb"(?m)^\d+ (?:GNU\.)?(path=|linkpath=|size=|sparse\.)(.*)", data)
    return {key[:-1].decode(): os.fsdecode(value) for key, value in records}


def _exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError("it ends too soon")
    return data


def _copy(content: IO[bytes], path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for left in range(size, 0, -_CHUNK_BYTES):
            file.write(_exactly(content, min(left, _CHUNK_BYTES)))
