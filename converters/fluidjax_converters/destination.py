"""Putting an output in place: whole or not at all."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from fluidjax.formats.atomic import atomic_file, atomic_folder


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
