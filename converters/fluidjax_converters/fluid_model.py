"""`--to fluid`: a model in another layout, or cut down to some feeds and fetches."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.files import has_file
from fluidjax.formats.models import Layout, write_model
from fluidjax.formats.programs import read_program
from fluidjax.formats.variables import saved_variables
from fluidjax.ir import Program
from fluidjax.ir.passes.modes import between, for_inference, without_readers
from fluidjax.ir.training import is_training


def pruned(program: Program, feeds: Sequence[str] | None, fetches: Sequence[str] | None) -> Program:
    """The program between these variables. A training program becomes one for inference."""
    if feeds is None and fetches is None:
        return program
    if not (fetches := fetches or program.fetch_names):
        raise FluidError("the program has no fetch op, so name the variables to fetch")
    program = without_readers(program)
    return between(for_inference(program) if is_training(program) else program, feeds, fetches)


def export(program: Program, params: Mapping[str, Any], folder: Path, layout: Layout) -> None:
    path = folder / "model" if layout == "pdmodel" else folder
    info, companions = program.variable_info, program.companions
    write_model(path, program.to_proto(), params, layout=layout, info=info, companions=companions)


def check_no_other_model(output: Path, draft: Path) -> None:
    """Files of another layout that stayed behind could be loaded in place of the new ones."""
    rivals = ["__model__", "__params__", *(path.name for path in output.glob("*.pdmodel"))]
    rivals += ["__params__.info", "model.pdiparams.info"]
    if has_file(draft, "__params__"):
        rivals += saved_variables(read_program(draft / "__model__"))
    for name in rivals:
        if has_file(output, name) and not has_file(draft, name):
            raise FormatError(
                f"{output / name} is of another layout or model. Remove it, or write elsewhere"
            )
