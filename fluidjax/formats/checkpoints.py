"""Checkpoints: variables saved without a program, in any of Paddle's layouts."""

import os
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.atomic import atomic_folder, finish_saves
from fluidjax.formats.discovery import program_beside, readable, refuse_foreign
from fluidjax.formats.files import (
    Content,
    PathLike,
    content_of,
    has_file,
    inside,
    listing,
    reporting,
    shown,
    visible,
    with_suffix,
)
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.programs import read_program, serialize_program
from fluidjax.formats.states import Checkpoint as Checkpoint
from fluidjax.formats.states import read_state_file, write_state
from fluidjax.formats.tensors import Stored, read_combined_file, read_variable_file
from fluidjax.formats.variables import (
    check_variables,
    read_declared_combined,
    read_declared_files,
    saved_variables,
    write_variables,
)

_SUFFIXES = (".pdparams", ".pdiparams", ".pdopt")


def read_checkpoint(path: PathLike, desc: ProgramDesc | None = None) -> Checkpoint:
    """Read the checkpoint at `path`: a folder, a file, a prefix or an archive.

    A prefix or a folder gives .pdparams and .pdopt together; a file gives that file alone.

    Args:
        desc: The program that the values are for. They are then checked against it, and the keys
            of a Paddle 2 state dict become its names. Variables that the checkpoint lacks are
            left out. A combined file stores no names, so it needs `desc`, or a program beside it.
    """
    path = Path(os.path.expanduser(path))
    with reporting("read", path):
        if not is_archive(path):
            return _read(path, desc)
        with unpacked(path) as folder:
            entries = visible(folder)
            wrapped = len(entries) == 1 and entries[0].is_dir() and desc is None
            return _read(entries[0] if wrapped else folder, desc)


def load_variables(
    folder: PathLike, names: Iterable[str], filename: str | None = None, *, in_pieces: bool = False
) -> dict[str, Stored]:
    """Read `names` from their own files, or from a combined file that holds exactly those."""
    folder, names = Path(folder), sorted(set(names))
    finish_saves(folder)
    if filename is None:
        if folder.is_dir() and not any(has_file(folder, name) for name in names):
            _refuse_other_layouts(folder, names)
        return {
            name: read_variable_file(inside(folder, name), in_pieces=in_pieces) for name in names
        }
    tensors = read_combined_file(folder / filename, in_pieces=in_pieces)
    if len(tensors) != len(names):
        raise FormatError(
            f"{folder / filename} holds {len(tensors)} tensors, but {len(names)} were asked for. "
            "A combined file stores no names, so it loads only into the variables it came from"
        )
    return dict(zip(names, tensors, strict=True))


def _refuse_other_layouts(folder: Path, names: list[str]) -> None:
    for path in visible(folder):
        if (content := content_of(path)) is Content.TENSORS and _is_combined(path):
            advice = f"is a combined file. Give filename={path.name!r} to load it"
        elif content is Content.PICKLE and path.suffix == ".pdparams":
            advice = "is a pickled checkpoint, which fluid.load reads"
        else:
            continue
        raise FormatError(
            f"{folder} has no file for {listing(map(repr, names))}, but {path.name} {advice}"
        )


def _is_combined(path: Path) -> bool:
    try:
        return len(read_combined_file(path)) > 1
    except FormatError:
        return False


def variable_files(folder: PathLike, besides: Container[str] = ()) -> list[str]:
    """The names that have a file of tensors in `folder` or below it."""
    return [
        name
        for name, path in _files_below(Path(folder), readable).items()
        if name not in besides and content_of(path) in (Content.TENSORS, Content.LFS_POINTER)
    ]


def save_variables(
    folder: PathLike, values: Mapping[str, Any], filename: str | None = None
) -> None:
    """Save one file per variable, or the combined file `filename`, whole or not at all."""
    with atomic_folder(folder) as draft:
        write_variables(draft, values, filename)


def save_state(
    prefix: PathLike,
    params: Mapping[str, Any],
    optimizer_state: Mapping[str, Any] | None = None,
    desc: ProgramDesc | None = None,
    *,
    parameter_names: Mapping[str, str] | None = None,
) -> None:
    """Save `prefix.pdparams`, and `.pdopt` and `.pdmodel` if given: all of them or none."""
    name = os.path.basename(prefix)
    if name in ("", ".", ".."):
        raise FormatError(
            f"{prefix} names a folder. Give a prefix, such as {Path(prefix, 'model')}"
        )
    with atomic_folder(Path(prefix).parent) as draft:
        with (draft / f"{name}.pdparams").open("wb") as file:
            write_state(file, params, parameter_names)
        if optimizer_state is not None:
            with (draft / f"{name}.pdopt").open("wb") as file:
                write_state(file, optimizer_state)
        if desc is not None:
            (draft / f"{name}.pdmodel").write_bytes(serialize_program(desc))


def check_no_rival(desc: ProgramDesc, values: dict[str, Stored], rivals: list[Path]) -> None:
    """Saving twice, in two layouts, leaves two sets of parameters, and one may be stale."""
    for path in rivals:
        try:
            rival = _read_file(path, desc).values
        except FormatError:
            continue
        if not all(_same(value, rival[name]) for name, value in values.items() if name in rival):
            raise FormatError(
                f"{path.parent} holds two different sets of parameters: {path.name}, and one "
                "file per variable. Remove the stale set"
            )


def _same(a: Stored, b: Stored) -> bool:
    return [x.tobytes() for x in jax.tree.leaves(a)] == [x.tobytes() for x in jax.tree.leaves(b)]


def _read(path: Path, desc: ProgramDesc | None) -> Checkpoint:
    finish_saves(path.parent)
    if path.is_file() and path.suffix != ".pdmodel":
        return _read_file(path, desc)
    if checkpoint := _read_prefix(Path(str(path).removesuffix(".pdmodel")), desc):
        return checkpoint
    if not path.is_dir():
        raise FormatError(f"there is no checkpoint at {shown(path)}, nor at {shown(path)}.pdparams")
    folder = path
    for _ in range(limits.FOLDER_DEPTH + 1):
        if checkpoint := _read_folder(folder, desc):
            return checkpoint
        below = [entry for entry in visible(folder) if entry.is_dir()]
        if len(below) != 1:
            break
        folder = below[0]
    refuse_foreign(folder)
    held = listing(entry.name for entry in visible(folder)) or "nothing"
    suited = "" if desc is None else " for this program"
    raise FormatError(f"{folder} holds no checkpoint{suited}, only {held}")


def _read_prefix(prefix: Path, desc: ProgramDesc | None) -> Checkpoint | None:
    pickled, combined, optimizer = (with_suffix(prefix, suffix) for suffix in _SUFFIXES)
    params = pickled if pickled.is_file() else combined
    if not params.is_file():
        return None
    parts = [_read_file(path, desc) for path in (optimizer, params) if path.is_file()]
    return Checkpoint(
        {name: value for part in parts for name, value in part.values.items()},
        {key: name for part in parts for key, name in part.parameter_names.items()},
        {name: extra for part in parts for name, extra in part.extras.items()},
    )


def _read_folder(folder: Path, desc: ProgramDesc | None) -> Checkpoint | None:
    finish_saves(folder)
    files = [path for path in visible(folder) if path.is_file()]
    usual = [path for path in files if path.name in ("__params__", "params")]
    prefixed = [path for path in files if path.suffix in _SUFFIXES[:2]]
    if desc is not None and (values := read_declared_files(folder, desc)):
        check_no_rival(desc, values, usual + prefixed)
        rivals = {path.name for path in usual + prefixed}
        return Checkpoint(values, unread=tuple(variable_files(folder, values.keys() | rivals)))
    prefixes = sorted({path.with_suffix("") for path in prefixed})
    if len(prefixes) > 1:
        names = listing(prefix.name for prefix in prefixes)
        raise FormatError(f"{folder} holds several checkpoints: {names}. Give the path of one")
    if prefixes:
        return _read_prefix(prefixes[0], desc)
    streams = [path for path in files if content_of(path) is Content.TENSORS]
    if len(usual) == 1 and set(streams) <= set(usual):
        return _read_file(usual[0], desc)
    if len(streams) == 1 and (desc is not None or not _is_one_variable(streams[0])):
        return _read_file(streams[0], desc)
    if desc is None and (values := _read_every_file(folder)):
        return Checkpoint(values)
    return None


def _files_below(folder: Path, entries_of: Callable[[Path], list[Path]]) -> dict[str, Path]:
    """Each file, by the name of the variable that it would hold."""
    paths, level = [], [folder]
    for _ in range(limits.PATH_DEPTH):
        entries = [entry for below in level for entry in entries_of(below)]
        paths += [entry for entry in entries if entry.is_file()]
        level = [entry for entry in entries if entry.is_dir() and not entry.is_symlink()]
    return {_name_of(path.relative_to(folder)): path for path in paths}


def _read_every_file(folder: Path) -> dict[str, Stored]:
    """With no program to name the variables, every file of tensors is one."""
    paths = _files_below(folder, visible)
    if any(path.suffix in _SUFFIXES or path.name == "__params__" for path in paths.values()):
        return {}
    return {name: read_variable_file(paths[name]) for name in variable_files(folder)}


def _name_of(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="surrogateescape")


def _is_one_variable(path: Path) -> bool:
    try:
        read_variable_file(path)
    except FormatError:
        return False
    return True


def _read_file(path: Path, desc: ProgramDesc | None) -> Checkpoint:
    if content_of(path) is not Content.TENSORS:
        state = read_state_file(path)
        return state if desc is None else _in_program_names(state, desc, path)
    if desc is None and (program := program_beside(path)):
        desc = read_program(program)
    if desc is not None and path.name in saved_variables(desc):
        values = {path.name: read_variable_file(path)}
        check_variables(desc, values, path)
        return Checkpoint(values)
    if desc is not None:
        return Checkpoint(read_declared_combined(path, desc))
    if path.suffix not in _SUFFIXES and path.name != "__params__" and _is_one_variable(path):
        return Checkpoint({path.name: read_variable_file(path)})
    count = len(read_combined_file(path))
    raise FormatError(
        f"{path} is a combined file of {count} tensors, which stores no names. "
        "Give the program that it was saved from"
    )


def _in_program_names(state: Checkpoint, desc: ProgramDesc, path: Path) -> Checkpoint:
    declared = saved_variables(desc)
    values: dict[str, Stored] = {}
    for key, value in state.values.items():
        name = key if key in declared else state.parameter_names.get(key, key)
        if name in values and not _same(values[name], value):
            raise FormatError(
                f"{path} holds several values for {name!r}, one of them under {key!r}. "
                "Save the state dict that you want on its own"
            )
        values[name] = value
    check_variables(desc, values, path)
    return Checkpoint(values, state.parameter_names, state.extras)
