"""Finding a model's files from whatever path a user has."""

import os
from collections.abc import Iterator
from pathlib import Path

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.atomic import finish_saves
from fluidjax.formats.files import (
    Content,
    PathLike,
    content_of,
    listing,
    shown,
    visible,
    with_suffix,
)

_PARAMS_SUFFIXES = (".pdiparams.info", ".pdiparams", ".pdparams", ".pdopt")
_FOREIGN = (Content.LITE, Content.TENSORRT, Content.ONNX, Content.BEFORE_FLUID)
PROGRAM_SUFFIXES = (".pdmodel", ".json")  # of a program that shares a prefix with its parameters


def find_program(path: Path, filename: str | None = None) -> Path:
    """The program file that `path` means: itself, its prefix's, or the only one in its folder."""
    finish_saves(path.parent)
    if filename is not None:
        finish_saves(path)
        named = path / filename
        return named if named.exists() else _search(path, filename) or named
    if path.is_file():
        for suffix in _PARAMS_SUFFIXES:
            if path.name.endswith(suffix):
                return _by_prefix(Path(str(path).removesuffix(suffix))) or path
        return path
    if path.is_dir() and (program := _search(path)):
        return program
    if program := _by_prefix(path):
        return program
    if not path.is_dir():
        raise FormatError(
            f"{shown(path)} does not exist, and nor does {shown(path)}.pdmodel or .json"
        )
    refuse_foreign(path)
    held = listing(entry.name for entry in visible(path)) or "nothing"
    raise FormatError(
        f"{path} holds no program (__model__, .pdmodel or .json), only {held}. A checkpoint has "
        "parameters alone: a model comes from save_inference_model or jit.save"
    )


def with_startup(path: PathLike) -> tuple[Path, Path | None]:
    """Fluid's own tools save a training program as `main_program` beside `startup_program`."""
    path = Path(os.path.expanduser(path))
    if os.path.isfile(path / "main_program") and not os.path.exists(path / "__model__"):
        path /= "main_program"
    startup = path.parent / "startup_program"
    return path, startup if path.name == "main_program" and startup.is_file() else None


def find_combined(program: Path, variable_names: set[str]) -> list[Path]:
    """The files that may hold all the parameters of `program`; only one, if its name says so."""
    files = [
        path
        for path in visible(program.parent)
        if path.is_file() and path != program and path.name not in variable_names
    ]
    prefix = program.stem if program.suffix in PROGRAM_SUFFIXES else program.name
    for name in (f"{prefix}.pdiparams", program.name.replace("model", "params")):
        if program.with_name(name) in files:
            return [program.with_name(name)]
    if (checkpoint := program.with_name(f"{prefix}.pdparams")) in files:
        return [checkpoint]
    # Parameters that bear another program's prefix are that program's.
    files = [path for path in files if not _has_own_program(path)]
    usual = [p for p in files if p.name in ("__params__", "params") or p.suffix == ".pdiparams"]
    return usual or [path for path in files if content_of(path) is Content.TENSORS]


def program_beside(params: Path) -> Path | None:
    """The program that the combined file `params` belongs to, if that is clear."""
    programs = _programs_in(params.parent)
    paired = [program for program in programs if find_combined(program, set()) == [params]]
    return paired[0] if len(paired) == 1 else None


def _has_own_program(path: Path) -> bool:
    return path.suffix in _PARAMS_SUFFIXES and _by_prefix(path.with_suffix("")) is not None


def _by_prefix(prefix: Path) -> Path | None:
    legacy, pir = with_suffix(prefix, ".pdmodel"), with_suffix(prefix, ".json")
    if legacy.is_file():
        return legacy
    return pir if _is_pir(pir) else None


def _is_pir(path: Path) -> bool:
    """Other JSON lies beside models too. One that is damaged is known by its parameters."""
    if path.suffix != ".json" or path.with_suffix(".pdmodel").is_file() or not path.is_file():
        return False
    return path.with_suffix(".pdiparams").is_file() or content_of(path) is Content.PIR


def refuse_foreign(folder: Path) -> None:
    """Where a folder holds nothing that we read, say so if it holds another engine's model."""
    for level in _levels(folder):
        for path in (path for below in level for path in readable(below)):
            if (content := content_of(path)) in _FOREIGN:
                raise FormatError(f"{path} {content.value}")


def _levels(folder: Path) -> Iterator[list[Path]]:
    """`folder`, then the folders in it, and so on."""
    level, searched = [folder], 0
    for _ in range(limits.FOLDER_DEPTH + 1):
        searched += len(level)
        if searched > limits.FOLDERS_SEARCHED:
            raise FormatError(f"{folder} has too many folders to search. Give the model's own")
        yield level
        level = [entry for below in level for entry in readable(below) if entry.is_dir()]


def _search(folder: Path, filename: str | None = None) -> Path | None:
    for level in _levels(folder):
        programs = [program for below in level for program in _programs_in(below, filename)]
        if len(programs) > 1:
            names = listing(program.relative_to(folder) for program in programs)
            raise FormatError(f"{folder} holds several programs: {names}. Give the path of one")
        if programs:
            return programs[0]
    return None


def _programs_in(folder: Path, filename: str | None = None) -> list[Path]:
    """Usual names count whatever they hold, so that a damaged program is reported as such."""
    finish_saves(folder)
    files = [path for path in readable(folder) if path.is_file()]
    if filename is not None:
        return [path for path in files if path.name == filename]
    if usual := [p for p in files if p.name == "__model__" or p.suffix == ".pdmodel" or _is_pir(p)]:
        return usual
    contents = {path: content_of(path) for path in files}
    return [path for path in files if contents[path] in (Content.PROGRAM, Content.PIR)] or [
        path for path in files if contents[path] is Content.EARLY_PROGRAM or path.name == "model"
    ]


def readable(folder: Path) -> list[Path]:
    try:
        return visible(folder)
    except FormatError:  # such as lost+found
        return []
