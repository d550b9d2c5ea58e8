"""Paddle's cache folder."""

import contextlib
import hashlib
import http.client
import os
import sys
import tarfile
import urllib.request
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.atomic import atomic_file

__all__ = ["DATA_HOME", "download", "md5file"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")
_TIMEOUT_SECONDS = 30


def md5file(fname: str) -> str:
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def download(url: str, module_name: str, md5sum: str, save_name: str | None = None) -> str:
    """The path of a file in the cache, which is fetched if it is missing or damaged."""
    path = Path(DATA_HOME, module_name, save_name or url.rpartition("/")[2])
    if not path.exists():
        _fetch(url, path, md5sum, "is missing")
    elif md5sum and md5file(str(path)) != md5sum:
        _fetch(url, path, md5sum, "has another checksum than the published file")
    return str(path)


def _fetch(url: str, path: Path, md5sum: str, fault: str) -> None:
    print(f"{path} {fault}. Downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read()
        if md5sum and hashlib.md5(data).hexdigest() != md5sum:
            raise OSError("what arrived has the wrong checksum")
        path.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, http.client.HTTPException) as error:
        raise FluidError(
            f"{path} {fault}, and {url} cannot be downloaded: {error}. "
            "Get that file some other way, and save it there"
        ) from None
    with atomic_file(path) as file:
        file.write(data)


@contextlib.contextmanager
def parsing(path: str) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, tarfile.TarError, zlib.error) as error:
        raise FormatError(f"{path} is damaged ({error}). Delete it to download it anew.") from None


def members(path: str, wanted: Callable[[str], Any]) -> Iterator[tuple[str, bytes]]:
    """The names and contents of an archive's wanted files, in its order. Nothing is unpacked."""
    found = False
    with parsing(path), tarfile.open(path) as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if member.isfile() and wanted(name) and (file := archive.extractfile(member)):
                found = True
                yield name, file.read()
        if not found:
            raise ValueError("it has none of the dataset's files")


def vocabulary(counts: Counter[Any], cutoff: int) -> dict[Any, int]:
    """Ids for the words seen more than `cutoff` times, commonest first, and last for "<unk>"."""
    kept = sorted((w for w in counts if counts[w] > cutoff), key=os.fsencode)
    return {w: i for i, w in enumerate([*sorted(kept, key=lambda w: -counts[w]), "<unk>"])}
