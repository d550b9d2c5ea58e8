"""Saved models: a program and its parameters, in any of Paddle's layouts."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.atomic import atomic_folder
from fluidjax.formats.checkpoints import check_no_rival, read_checkpoint, variable_files
from fluidjax.formats.companions import read_companions
from fluidjax.formats.discovery import PROGRAM_SUFFIXES, find_combined, find_program
from fluidjax.formats.files import (
    Content,
    PathLike,
    content_of,
    has_file,
    inside,
    listing,
    reporting,
)
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.programs import read_program, serialize_program
from fluidjax.formats.tensors import Stored
from fluidjax.formats.variable_info import VariableInfo
from fluidjax.formats.variables import (
    check_matched,
    check_variables,
    create_file,
    missing_error,
    needed_names,
    read_declared_combined,
    read_declared_files,
    saved_variables,
    write_variables,
)
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.pieces import Piecewise

Layout = Literal["separate", "combined", "pdmodel"]


@dataclasses.dataclass(frozen=True, eq=False)
class SavedModel:
    """What a model's files hold.

    Attributes:
        desc: The program.
        params: Its persistable variables by name, as NumPy arrays.
        layout: How the files were laid out, in words.
        source: The path of the program file, which may lead into an archive.
        info: Which variables are trained, if a file says so.
        companions: The files of labels and preprocessing beside the program, by name.
    """

    desc: ProgramDesc = dataclasses.field(repr=False)
    params: dict[str, Stored] = dataclasses.field(repr=False)
    layout: str
    source: str
    info: VariableInfo | None = None
    companions: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)


def read_model(
    path: PathLike,
    model_filename: str | None = None,
    params_filename: str | None = None,
    *,
    partial: bool = False,
) -> SavedModel:
    """Read the model at `path`: a folder, a program file, a prefix or an archive.

    The layout is worked out from the content. Where a folder holds several models, choose with
    `model_filename` and `params_filename`. If `partial`, variables may be missing, but those that
    are there must be sound.
    """
    path = Path(os.path.expanduser(path))
    with reporting("read", path):
        if not is_archive(path):
            return _read(path, model_filename, params_filename, partial)
        with unpacked(path) as folder:
            model = _read(folder, model_filename, params_filename, partial)
    source = path / Path(model.source).relative_to(folder)
    return dataclasses.replace(model, layout=f"{model.layout}, in an archive", source=str(source))


def write_model(
    path: PathLike,
    desc: ProgramDesc,
    params: Mapping[str, Any],
    *,
    layout: Layout = "separate",
    model_filename: str | None = None,
    params_filename: str | None = None,
    info: VariableInfo | None = None,
    companions: Mapping[str, bytes] | None = None,
) -> None:
    """Save `desc` and those of `params` that it declares, whole or not at all.

    Args:
        path: A folder; for the "pdmodel" layout, the prefix of the two files.
        layout: "separate" is `__model__` and one file per variable, "combined" is `__model__`
            and `__params__`, and "pdmodel" is `path.pdmodel` and `path.pdiparams`.
        model_filename: A name in place of `__model__`.
        params_filename: A name in place of `__params__`. It implies a combined file.
        info: Is saved under the name of the parameters' file and `.info`, where Paddle looks.
        companions: Further files to write beside the program, by name.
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
    check_variables(desc, values, f"the model to be saved as {path}")
    info_name = f"{params_filename or '__params__'}.info"
    with atomic_folder(folder) as draft:
        for name, data in (companions or {}).items():
            with create_file(draft, name, "file name") as file:
                file.write(data)
        if info:
            info.frozen()  # Paddle would unpickle it, so hand on only what is harmless
            with create_file(draft, info_name, "file name") as file:
                file.write(info.data)
        with create_file(draft, model_filename or "__model__", "file name") as file:
            file.write(serialize_program(desc))
        if values:
            write_variables(draft, values, params_filename)
    if not info and has_file(folder, info_name) and info_name not in values:
        with reporting("remove", folder / info_name):  # it describes the model that was replaced
            inside(folder, info_name).unlink()


def _as_stored(value: Any) -> Any:
    return value if isinstance(value, Ragged | SparseRows | Piecewise) else np.asarray(value)


def _read(
    path: Path, model_filename: str | None, params_filename: str | None, partial: bool
) -> SavedModel:
    program = find_program(path, model_filename)
    desc = read_program(program)
    if not saved_variables(desc):
        params, held = dict[str, Stored](), "no parameters"
    elif params_filename is not None:
        folder = path if (path / params_filename).exists() else program.parent
        params, held = _read_combined(desc, program, [folder / params_filename], partial)
    else:
        separate = model_filename is not None
        params, held = _find_params(desc, program, prefer_separate=separate, partial=partial)
    info, companions = _find_info(program, params_filename), read_companions(program)
    return SavedModel(desc, params, f"{program.name} and {held}", str(program), info, companions)


def _usual_params(program: Path) -> str:
    return f"{program.stem}.pdiparams" if program.suffix in PROGRAM_SUFFIXES else "__params__"


def _find_info(program: Path, params_filename: str | None) -> VariableInfo | None:
    names = (params_filename, _usual_params(program), program.name.replace("model", "params"))
    found = (f"{name}.info" for name in names if name and has_file(program.parent, f"{name}.info"))
    return next((VariableInfo.read(inside(program.parent, name)) for name in found), None)


def _find_params(
    desc: ProgramDesc, program: Path, *, prefer_separate: bool, partial: bool
) -> tuple[dict[str, Stored], str]:
    folder = program.parent
    present = {name for name in saved_variables(desc) if has_file(folder, name)} - {program.name}
    missing = _missing(desc, present)
    combined = find_combined(program, present)
    named_pair = program.suffix in PROGRAM_SUFFIXES and any(
        p.stem == program.stem for p in combined
    )
    if combined and (named_pair or not present):
        return _read_combined(desc, program, combined, partial)
    if not missing:
        params = read_declared_files(folder, desc)
        if not prefer_separate:
            check_no_rival(desc, params, combined)
        return params, "one file per variable"
    if combined:
        with contextlib.suppress(FormatError):  # then they are stray files
            return _read_combined(desc, program, combined, partial)
    if partial:
        if present:
            strangers = [name for name in variable_files(folder, present) if "/" not in name]
            check_matched(folder, strangers, _trained(desc, missing))
        return read_declared_files(folder, desc), "some of its variables"
    for name in missing:
        inside(folder, name)
    if present:
        raise missing_error(folder, missing)
    expected = _usual_params(program)
    raise FormatError(
        f"{program} has no parameters beside it: neither a combined file such as {expected}, "
        f"nor the files {listing(missing)}. Copy them into {folder}"
    )


def _missing(desc: ProgramDesc, present: Iterable[str]) -> list[str]:
    return sorted((needed_names(desc) & saved_variables(desc).keys()) - set(present))


def _trained(desc: ProgramDesc, names: Iterable[str]) -> set[str]:
    """Those of `names` that an optimizer updates."""
    slots = (slot for block in desc.blocks for op in block.ops for slot in op.outputs)
    return {*names} & {n for slot in slots if slot.parameter == "ParamOut" for n in slot.arguments}


def _read_combined(
    desc: ProgramDesc, program: Path, candidates: list[Path], partial: bool
) -> tuple[dict[str, Stored], str]:
    if content_of(candidates[0]) is Content.PICKLE:
        return _read_pickled(desc, candidates[0], partial), f"the pickled {candidates[0].name}"
    fitting, errors = {}, []
    for path in candidates:
        try:
            fitting[path.name] = read_declared_combined(path, desc)
        except FormatError as error:
            errors.append(str(error))
    if not fitting:
        raise FormatError("\n".join(errors[:3]))
    if len(fitting) > 1:
        raise FormatError(
            f"several files could be the parameters of {program}: {listing(fitting)}. "
            "Move the others away, or choose with params_filename"
        )
    ((name, params),) = fitting.items()
    return params, f"the combined file {name}"


def _read_pickled(desc: ProgramDesc, path: Path, partial: bool) -> dict[str, Stored]:
    """`fluid.save` splits the variables between .pdparams and .pdopt."""
    values = read_checkpoint(str(path).removesuffix(".pdparams"), desc).values
    if missing := _missing(desc, values):
        if not partial:
            raise missing_error(path, missing)
        check_matched(path, values.keys() - saved_variables(desc).keys(), _trained(desc, missing))
    return {name: values[name] for name in saved_variables(desc) if name in values}
