"""Putting an output in place: whole or not at all, and over nothing unless that was asked for."""

import os
import shutil
from pathlib import Path

from fluidjax.errors import FormatError
from fluidjax.formats.atomic import atomic_file, atomic_folder
from fluidjax.formats.files import reporting


def require_free(path: Path, *, is_folder: bool, force: bool) -> None:
    with reporting("write", path):
        if not os.path.lexists(path) or (is_folder and path.is_dir() and not any(path.iterdir())):
            return
        if path.is_dir() != is_folder:
            has, needs = ("file", "folder") if is_folder else ("folder", "file")
            raise FormatError(f"{path} is a {has}, but the output is a {needs}")
    if not force:
        raise FormatError(f"{path} already exists. Choose another path, or pass --force")


def publish(draft: Path, path: Path) -> list[Path]:
    """Copy a file or a folder to `path`, and list the files. Others in that folder stay."""
    if not draft.is_dir():
        with atomic_file(path) as target, draft.open("rb") as content:
            shutil.copyfileobj(content, target)
        return [path]
    with atomic_folder(path) as folder:
        shutil.copytree(draft, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return sorted(path / file.relative_to(draft) for file in draft.rglob("*") if file.is_file())
