"""Reading a program that may be for training, and may come without parameters."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.discovery import find_program, with_startup
from fluidjax.formats.files import PathLike
from fluidjax.formats.models import SavedModel, read_model
from fluidjax.formats.programs import read_program
from fluidjax.ir import Program
from fluidjax.ir.training import loss_names
from fluidjax.spelling import option


@dataclasses.dataclass(frozen=True)
class ProgramFiles:
    """A saved program, and what lies beside it.

    Attributes:
        problem: Why no parameters could be read, if none could.
        startup: The startup program that lies beside the program, if one does.
    """

    saved: SavedModel
    problem: str | None = None
    startup: Path | None = None

    @functools.cached_property
    def program(self) -> Program:
        return Program.of(self.saved)


def find(path: PathLike | ProgramFiles) -> ProgramFiles:
    """The model at `path`, or failing that, its program alone."""
    if isinstance(path, ProgramFiles):
        return path
    path, beside = with_startup(path)
    try:
        return ProgramFiles(read_model(path), None, beside)
    except FormatError as error:
        try:
            file = find_program(path)
            desc = read_program(file)
        except FormatError:
            raise error from None
        saved = SavedModel(desc, {}, f"{file.name} alone", str(file))
        return ProgramFiles(saved, str(error), beside)


def as_names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def find_loss(program: Program) -> str | None:
    losses = loss_names(program)
    return losses[0] if len(losses) == 1 else None


def require_at_least(least: int, **given: float | None) -> None:
    for name, value in given.items():
        if value is not None and not value >= least:
            raise FluidError(f"{option(name)} must be at least {least}, not {value}")
