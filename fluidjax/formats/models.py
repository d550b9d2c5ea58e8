"""Saved models: a program and its parameters, in any of Paddle's layouts."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.atomic import atomic_folder, finish_saves
from fluidjax.formats.discovery import find_combined, find_program
from fluidjax.formats.files import PathLike, inside, listing, reporting
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.kinds import Kind
from fluidjax.formats.programs import read_program
from fluidjax.formats.tensors import Stored, read_combined_file, read_variable_file
from fluidjax.formats.variables import (
    check_stored,
    missing_error,
    needed_names,
    saved_variables,
    write_variables,
)
from fluidjax.values import Ragged, SparseRows

Layout = Literal["separate", "combined", "pdmodel"]


@dataclasses.dataclass(frozen=True, eq=False)
class SavedModel:
    """What a model's files hold.

    Attributes:
        desc: The program.
        params: Its persistable variables by name, as NumPy arrays.
        layout: How the files were laid out, in words.
        source: The path of the program file, which may lead into an archive.
    """

    desc: ProgramDesc = dataclasses.field(repr=False)
    params: dict[str, Stored] = dataclasses.field(repr=False)
    layout: str
    source: str


def read_model(
    path: PathLike, model_filename: str | None = None, params_filename: str | None = None
) -> SavedModel:
    """Read the model at `path`: a folder, a program file, a prefix or an archive.

    The layout is worked out from the content. Where a folder holds several models, choose with
    `model_filename` and `params_filename`.
    """
    path = Path(os.path.expanduser(path))
    with reporting("read", path):
        if not is_archive(path):
            return _read(path, model_filename, params_filename)
        with unpacked(path) as folder:
            model = _read(folder, model_filename, params_filename)
    source = path / Path(model.source).relative_to(folder)
    return SavedModel(model.desc, model.params, f"{model.layout}, in an archive", str(source))


def write_model(
    path: PathLike,
    desc: ProgramDesc,
    params: Mapping[str, Any],
    *,
    layout: Layout = "separate",
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> None:
    """Save `desc` and those of `params` that it declares, whole or not at all.

    Args:
        path: A folder; for the "pdmodel" layout, the prefix of the two files.
        layout: "separate" is `__model__` and one file per variable, "combined" is `__model__`
            and `__params__`, and "pdmodel" is `path.pdmodel` and `path.pdiparams`.
        model_filename: A name in place of `__model__`.
        params_filename: A name in place of `__params__`. It implies a combined file.
    """
    folder = Path(os.path.expanduser(path))
    if layout == "pdmodel":
        folder, prefix = folder.parent, folder.name.removesuffix(".pdmodel")
        model_filename, params_filename = f"{prefix}.pdmodel", f"{prefix}.pdiparams"
    elif layout == "combined":
        params_filename = params_filename or "__params__"
    elif layout != "separate":
        raise FormatError(f"the layout must be separate, combined or pdmodel, not {layout!r}")
    variables = saved_variables(desc)
    required = needed_names(desc) if params_filename is None else variables
    if missing := [name for name in variables if name in required and name not in params]:
        raise missing_error(f"the model to be saved as {path}", missing)
    values = {name: _as_stored(params[name]) for name in variables if name in params}
    for name, value in values.items():
        check_stored(variables[name], value, f"the model to be saved as {path}")
    program = inside(folder, model_filename or "__model__", "file name").relative_to(folder)
    with atomic_folder(folder) as draft:
        (draft / program).parent.mkdir(parents=True, exist_ok=True)
        (draft / program).write_bytes(desc.SerializeToString())
        if values:
            write_variables(draft, values, params_filename)


def _as_stored(value: Any) -> Stored:
    return value if isinstance(value, Ragged | SparseRows) else np.asarray(value)


def _read(path: Path, model_filename: str | None, params_filename: str | None) -> SavedModel:
    if model_filename is None:
        program = find_program(path)
    else:
        finish_saves(path)
        program = path / model_filename
    desc = read_program(program)
    if params_filename is not None:
        folder = path if (path / params_filename).exists() else program.parent
        params, layout = _read_combined(desc, program, [folder / params_filename])
    else:
        params, layout = _find_params(desc, program, fluid_rules=model_filename is not None)
    return SavedModel(desc, params, layout, str(program))


def _find_params(
    desc: ProgramDesc, program: Path, *, fluid_rules: bool
) -> tuple[dict[str, Stored], str]:
    variables, folder = saved_variables(desc), program.parent
    present = [name for name in variables if _has_file(folder, name) and name != program.name]
    needed = needed_names(desc)
    missing = sorted((needed & variables.keys()) - set(present))
    combined = find_combined(program, set(present)) if variables else []
    named_pair = program.suffix == ".pdmodel" and combined and combined[0].stem == program.stem
    if combined and (named_pair or not present):
        return _read_combined(desc, program, combined)
    if missing:
        if combined:
            try:
                return _read_combined(desc, program, combined)
            except FormatError:
                pass  # those were stray files, and the layout is one file per variable
        for name in missing:
            inside(folder, name)
        if present:
            raise missing_error(folder, missing)
        expected = f"{program.stem}.pdiparams" if program.suffix == ".pdmodel" else "__params__"
        raise FormatError(
            f"{program} has no parameters beside it: neither a combined file such as {expected}, "
            f"nor the files {listing(missing)}. Copy them into {folder}"
        )
    params = {}
    for name in present:
        sparse = variables[name].type.type == Kind.SELECTED_ROWS
        params[name] = read_variable_file(inside(folder, name), sparse=sparse)
        check_stored(variables[name], params[name], folder / name)
    if combined and not fluid_rules:
        _check_no_rival(desc, params, combined)
    held = "one file per variable" if params else "no parameters"
    return params, f"{program.name} and {held}"


def _has_file(folder: Path, name: str) -> bool:
    try:
        return os.path.isfile(inside(folder, name))
    except FormatError:  # such a name does no harm in a combined file
        return False


def _check_no_rival(desc: ProgramDesc, params: dict[str, Stored], combined: list[Path]) -> None:
    """Saving twice, in two layouts, leaves two sets of parameters, and one is stale."""
    for path in combined:
        try:
            rival = _named_tensors(desc, path)
        except FormatError:
            continue
        if not all(_same(value, params[name]) for name, value in rival.items() if name in params):
            raise FormatError(
                f"{path.parent} holds two different sets of parameters: {path.name}, and one "
                "file per variable. Remove the stale set"
            )


def _same(a: Stored, b: Stored) -> bool:
    return [x.tobytes() for x in jax.tree.leaves(a)] == [x.tobytes() for x in jax.tree.leaves(b)]


def _read_combined(
    desc: ProgramDesc, program: Path, candidates: list[Path]
) -> tuple[dict[str, Stored], str]:
    fitting, errors = {}, []
    for path in candidates:
        try:
            fitting[path.name] = _named_tensors(desc, path)
        except FormatError as error:
            errors.append(error)
    if not fitting:
        raise FormatError("\n".join(map(str, errors[:3])))
    if len(fitting) > 1:
        raise FormatError(
            f"several files could be the parameters of {program}: {listing(fitting)}. "
            "Move the others away, or choose with params_filename"
        )
    ((name, params),) = fitting.items()
    return params, f"{program.name} and the combined file {name}"


def _named_tensors(desc: ProgramDesc, path: Path) -> dict[str, Stored]:
    variables = saved_variables(desc)
    if not variables:
        return {}
    tensors = read_combined_file(path)
    if len(tensors) != len(variables):
        raise FormatError(
            f"{path} holds {len(tensors)} tensors, but the program has {len(variables)} "
            "parameters. The file is truncated, or belongs to another model"
        )
    params: dict[str, Stored] = dict(zip(variables, tensors, strict=True))
    for name, value in params.items():
        check_stored(variables[name], value, path)
    return params
