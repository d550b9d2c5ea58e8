"""Putting an output in place: whole or not at all, and over nothing unless that was asked for."""

import contextlib
import os
import shutil
from collections.abc import Mapping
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


def publish(paths: Mapping[Path, Path]) -> list[Path]:
    """Copy each draft, a file or a folder, to its path, and list the files. Others there stay.

    All are copied before any is committed, so a full disk cannot replace only some.
    """
    files = []
    with contextlib.ExitStack() as commits:
        for draft, path in paths.items():
            if draft.is_dir():
                folder = commits.enter_context(atomic_folder(path))
                for file in sorted(filter(Path.is_file, draft.rglob("*"))):
                    name = file.relative_to(draft)
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, folder / name)
                    files.append(path / name)
            else:
                target = commits.enter_context(atomic_file(path))
                with draft.open("rb") as content:
                    shutil.copyfileobj(content, target)
                target.flush()
                files.append(path)
    return files
