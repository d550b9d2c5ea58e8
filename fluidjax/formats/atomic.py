"""Saves that happen whole or not at all.

Everything is first written under a hidden name, and synced. One rename then commits it. A new
file or folder is renamed straight into place. An existing folder cannot be replaced, since it
may hold other things, or be a mount point or the working directory. There the rename marks the
hidden folder as committed, and its files then move out. If a kill interrupts that, the next
reader or writer completes it with `finish_saves`.
"""

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fluidjax.errors import FormatError
from fluidjax.formats.files import PathLike, reporting

if sys.platform != "win32":
    import fcntl

_DRAFT = ".fluidjax-draft-"
_COMMITTED = ".fluidjax-committed-v1-"


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` when the block ends without an error."""
    with reporting("write", path):
        if os.path.exists(path) and not os.path.isfile(path):  # never replace a pipe or a device
            with open(path, "wb") as special:
                yield special
            return
        target = Path(os.path.realpath(path))
        with _draft_in(target.parent) as draft:
            with draft.open("xb") as file:
                yield file
            _inherit_mode(draft, target)
            _sync(draft)
            os.replace(draft, target)
            _sync(target.parent)


@contextlib.contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Give an empty folder, whose files all enter `path` when the block ends without an error.

    They replace files of the same names. Whatever else `path` holds stays.
    """
    with reporting("write", path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_dir():
            raise FormatError(f"cannot write the folder {path}: a file has that name")
        with _draft_in(target if target.exists() else target.parent) as draft:
            draft.mkdir()
            yield draft
            for entry in draft.rglob("*"):
                _inherit_mode(entry, _destination(entry, draft, target))
                _sync(entry)
            _sync(draft)
            if not _rename_if_absent(draft, target):
                os.replace(draft, target / f"{_COMMITTED}{uuid.uuid4().hex}")
                _sync(target)
                try:
                    finish_saves(target)
                except KeyboardInterrupt:
                    finish_saves(target)
                    raise


def require_free(path: Path, *, force: bool, is_folder: bool = False) -> None:
    """Refuse an output that would replace something, unless that was asked for."""
    with reporting("write", path):
        if not os.path.lexists(path) or (is_folder and path.is_dir() and not any(path.iterdir())):
            return
        if path.is_dir() != is_folder:
            has, needs = ("file", "folder") if is_folder else ("folder", "file")
            raise FormatError(f"{path} is a {has}, but the output is a {needs}")
    if not force:
        raise FormatError(
            f"{path} already exists. Choose another path, or pass --force (force=True)"
        )


def finish_saves(folder: Path) -> None:
    """Complete any save into `folder` that was interrupted after it had been committed."""
    with reporting("complete an interrupted save in", folder):
        for committed in folder.glob(f"{_COMMITTED}*"):
            if committed.is_symlink():
                continue
            for parent, _, names in os.walk(committed):
                for name in names:
                    destination = _destination(Path(parent, name), committed, folder)
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    with contextlib.suppress(FileNotFoundError):  # another process was quicker
                        os.replace(Path(parent, name), destination)
            _sync(folder)
            shutil.rmtree(committed, ignore_errors=True)


def _destination(entry: Path, draft: Path, target: Path) -> Path:
    destination = target / entry.relative_to(draft)
    if not destination.parent.resolve().is_relative_to(target.resolve()):
        raise FormatError(f"cannot write {destination}: a link leads out of {target}")
    if entry.is_file() and destination.is_dir():
        raise FormatError(f"cannot write the file {destination}: a folder has that name")
    if entry.is_dir() and destination.is_file():
        raise FormatError(f"cannot write the folder {destination}: a file has that name")
    return destination


def _rename_if_absent(draft: Path, target: Path) -> bool:
    if target.exists():
        return False
    try:
        os.replace(draft, target)
    except OSError:
        if target.is_dir():  # another writer has just made it
            return False
        raise
    _sync(target.parent)
    return True


@contextlib.contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    finish_saves(folder)
    draft = folder / f"{_DRAFT}{uuid.uuid4().hex}"
    with _writing_in(folder):
        try:
            yield draft
        finally:
            _remove(draft)


@contextlib.contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """Writers share a lock on the folder. One who finds no other clears the drafts of the dead."""
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for abandoned in folder.glob(f"{_DRAFT}*"):
                _remove(abandoned)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _inherit_mode(new: Path, old: Path) -> None:
    if old.is_file():
        with contextlib.suppress(OSError):
            shutil.copymode(old, new)


def _sync(path: Path) -> None:
    if not path.is_dir():
        with path.open("ab" if sys.platform == "win32" else "rb") as file:
            os.fsync(file.fileno())
        return
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
