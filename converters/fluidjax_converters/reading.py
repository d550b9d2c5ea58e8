"""Reading what is to be converted: a program, and its weights from one place or two."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fluidjax.errors import FormatError
from fluidjax.formats.archives import is_archive, unpacked
from fluidjax.formats.discovery import find_program
from fluidjax.formats.files import Content, PathLike, content_of, listing
from fluidjax.formats.models import read_model
from fluidjax.formats.programs import read_program
from fluidjax.formats.variables import check_variables, needed_names, saved_variables
from fluidjax.ir import Program
from fluidjax.ir.passes.modes import without_readers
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
        program.random_seed = source.random_seed
    else:
        saved = read_model(source, partial=partial or weights is not None)
        program, params = Program(saved.desc), dict(saved.params)
    return program, params if weights is None else params | _suited(weights, program)


def _suited(weights: Weights, program: Program) -> dict[str, Any]:
    desc = program.to_proto()
    origin = "the weights" if isinstance(weights, Mapping) else weights
    given = weights if isinstance(weights, Mapping) else read_weights(Path(weights), desc)
    declared = saved_variables(desc)
    known = as_declared(program, {name: x for name, x in given.items() if name in declared})
    lacking = (needed_names(desc) & declared.keys()) - known.keys()
    # With names on both sides that do not match, some weights would be left out by mistake.
    if not known or (lacking and len(known) < len(given)):
        unknown = listing(repr(name) for name in given if name not in declared) or "nothing"
        raise FormatError(
            f"{origin} does not suit the program: it has {unknown}, "
            f"but lacks {listing(map(repr, sorted(lacking or declared)))}"
        )
    check_variables(desc, known, origin)
    return known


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
