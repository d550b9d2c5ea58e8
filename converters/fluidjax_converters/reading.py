"""Reading what is to be converted: a program, and its weights from one place or two."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fluidjax.errors import FormatError
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.checkpoints import Checkpoint, read_checkpoint
from fluidjax.formats.discovery import find_program
from fluidjax.formats.files import Content, PathLike, content_of
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.models import read_model
from fluidjax.formats.programs import read_program
from fluidjax.formats.variables import check_matched, check_variables, needed_names, saved_variables
from fluidjax.ir import Program
from fluidjax.ir.passes.modes import for_inference, without_readers
from fluidjax.runtime.state import as_declared
from fluidjax_converters.weights import format_of, read_weights

Weights = PathLike | Mapping[str, Any]


def read_source(
    source: PathLike | Program, weights: Weights | None = None, *, partial: bool = False
) -> tuple[Program, dict[str, Any]]:
    """The program, and its variables with `weights` in place of those that it was saved with.

    With `weights`, or if `partial`, the saved variables may be incomplete.
    """
    params: dict[str, Any] = {}
    if isinstance(source, Program):
        program = Program(source.to_proto())
        program.random_seed, program.variable_info = source.random_seed, source.variable_info
    else:
        saved = read_model(source, partial=partial or weights is not None)
        program, params = Program.of(saved), dict(saved.params)
    return program, params if weights is None else params | _suited(weights, program)


def _suited(weights: Weights, program: Program) -> dict[str, Any]:
    desc = program.to_proto()
    origin = "the weights" if isinstance(weights, Mapping) else weights
    is_mapping, declared = isinstance(weights, Mapping), saved_variables(desc)
    given = (
        Checkpoint(dict(weights)) if isinstance(weights, Mapping) else _read(Path(weights), desc)
    )
    known = as_declared(program, {name: x for name, x in given.values.items() if name in declared})
    lacking = (needed_names(for_inference(program).to_proto()) & declared.keys()) - known.keys()
    unknown = {*given.values, *given.unread} - declared.keys()
    check_matched(origin, unknown, lacking, strict=is_mapping or not known)
    if not known and declared:
        raise FormatError(f"{origin} holds no weights")
    check_variables(desc, known, origin)
    return known


def _read(path: Path, desc: ProgramDesc) -> Checkpoint:
    is_ours = format_of(path.expanduser())
    return Checkpoint(read_weights(path)) if is_ours else read_checkpoint(path, desc)


def read_startup(startup: PathLike | Program) -> Program:
    if not isinstance(startup, Program):
        startup = Program(read_program(find_program(Path(startup).expanduser())))
    return without_readers(startup)


def has_program(path: PathLike) -> bool:
    """Whether `path` is a model, rather than weights alone."""
    path = Path(path).expanduser()
    if format_of(path) or path.suffix in (".pdparams", ".pdopt"):
        return False
    try:
        with unpacked(path) if is_archive(path) else contextlib.nullcontext(path) as folder:
            return content_of(find_program(folder)) not in (Content.TENSORS, Content.PICKLE)
    except FormatError as error:
        return "several programs" in str(error)
