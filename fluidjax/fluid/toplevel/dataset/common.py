"""Paddle's cache folder."""

import contextlib
import glob
import hashlib
import http.client
import importlib
import os
import pickle
import sys
import tarfile
import urllib.request
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from fluidjax.errors import FluidError, FormatError
from fluidjax.fluid.data_feeder import Reader, in_groups
from fluidjax.formats.atomic import atomic_file

__all__ = ["DATA_HOME", "cluster_files_reader", "download", "md5file", "split"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")
_TIMEOUT_SECONDS = 30
_DAMAGE = OSError, EOFError, ValueError, KeyError, tarfile.TarError, zipfile.BadZipFile, zlib.error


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
    except _DAMAGE as error:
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


def optional(module: str, advice: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise FluidError(advice) from None


def split(
    reader: Reader, line_count: int, suffix: str = "%05d.pickle", dumper: Any = pickle.dump
) -> None:
    """Write the samples into numbered files, `line_count` in each."""
    for number, samples in enumerate(in_groups(reader(), line_count, drop_last=False)):
        with atomic_file(suffix % number) as file:
            dumper(samples, file)


def cluster_files_reader(
    files_pattern: str, trainer_count: int, trainer_id: int, loader: Any = pickle.load
) -> Reader:
    """The samples in one trainer's share of the files that `split` wrote."""

    def reader() -> Iterator[Any]:
        for path in sorted(glob.glob(files_pattern))[trainer_id::trainer_count]:
            with open(path, "rb") as file:
                yield from loader(file)

    return reader
