"""One conversion: read the source, export it, check the output, and put it in place."""

import dataclasses
import tempfile
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from fluidjax.errors import FluidError
from fluidjax.formats.atomic import require_free
from fluidjax.formats.discovery import with_startup
from fluidjax.formats.files import PathLike, reporting
from fluidjax.formats.models import Layout
from fluidjax.ir import Program
from fluidjax.ir.passes.modes import without_readers
from fluidjax.ir.training import is_training
from fluidjax_converters import fluid_model
from fluidjax_converters.comparison import TOLERANCE, Difference
from fluidjax_converters.destination import publish
from fluidjax_converters.job import Job
from fluidjax_converters.reading import has_program, read_source, read_startup
from fluidjax_converters.sources import Source
from fluidjax_converters.weights import read_weights

Format = Literal["jax", "onnx", "stablehlo", "safetensors", "npz", "fluid"]


@dataclasses.dataclass(frozen=True)
class Conversion:
    """What was written, and how it compares with the source.

    Attributes:
        differences: One for each fetch, or one for all the weights. Empty without a check.
        notes: What the output's user should know, a sentence each.
    """

    to: str
    output: Path
    files: Sequence[Path]
    differences: Sequence[Difference]
    notes: Sequence[str]


def convert(
    source: PathLike | Program,
    to: str,
    output: PathLike,
    *,
    feeds: Sequence[str] | None = None,
    fetches: Sequence[str] | None = None,
    weights: PathLike | Mapping[str, Any] | None = None,
    startup: PathLike | Program | None = None,
    inputs: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    check: bool = True,
    tolerance: float = TOLERANCE,
    force: bool = False,
    layout: Layout = "separate",
    mlir: PathLike | None = None,
    max_length: int = 256,
    x64: bool = False,
) -> Conversion:
    """Convert a model, a training program or a checkpoint. docs/converting.md has the formats.

    Args:
        to: "jax", "onnx", "stablehlo", "safetensors", "npz" or "fluid".
        feeds: The variables to feed, if not the program's own.
        fetches: The variables to return, likewise.
        weights: Values in place of the saved ones: safetensors, npz, a checkpoint or a mapping.
        startup: The startup program, for the variables of a training program that are not saved.
        inputs: A feed for the check. What it lacks is generated.
        input_shapes: The shapes of generated inputs, and of those that an export has to fix.
        check: Whether to run or read the output, and compare it with the source.
        tolerance: The largest error allowed, as a fraction of the fetch's largest value.
        force: Whether to replace files that exist.
        layout: For "fluid": "separate", "combined" or "pdmodel".
        mlir: For "stablehlo": where to write its readable text too.
        max_length: For "stablehlo": the most rows in one sequence of a ragged input.
        x64: For "stablehlo": whether to keep 64-bit types even if the model does not need them.

    Raises:
        FluidError: If the source cannot be converted, or the check fails. Nothing is written.
    """
    if to not in typing.get_args(Format):
        raise FluidError(f"the format must be one of {typing.get_args(Format)}, not {to!r}")
    if mlir is not None and to != "stablehlo":
        raise FluidError("only --to stablehlo has MLIR to write")
    if max_length < 1 or not tolerance >= 0:
        raise FluidError("--max-length must be positive, and --tolerance must not be negative")
    paths = {"output": Path(output).expanduser()}
    if mlir:
        paths["mlir"] = Path(mlir).expanduser()
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise FluidError(f"{output} cannot hold both the artifact and its MLIR")

    def require_room() -> None:
        for path in paths.values():
            require_free(path, is_folder=to in ("jax", "fluid"), force=force)

    require_room()
    with reporting("write", output), tempfile.TemporaryDirectory(prefix="fluidjax-") as folder:
        job = Job(to, Path(folder, "output"), inputs or {}, input_shapes or {}, check, tolerance)
        feeds, fetches = ([x] if isinstance(x, str) else x for x in (feeds, fetches))
        source, beside = (source, None) if isinstance(source, Program) else with_startup(source)
        if to in ("jax", "onnx", "stablehlo"):
            program, params = read_source(source, weights, partial=bool(startup or beside))
            first = startup or (beside if is_training(program) else None)
            program, start = without_readers(program), read_startup(first) if first else None
            target = "source" if to == "jax" else "portable"
            ready = Source(program, params, feeds, fetches, start, target)
            if to == "jax":
                job.write_jax(ready)
            elif to == "onnx":
                data = Path(folder, f"{paths['output'].name}.data")
                job.write_onnx(ready, data)
                if data.exists():
                    paths[data.name] = paths["output"].with_name(data.name)
            else:
                job.write_stablehlo(ready, max_length, x64, mlir is not None)
        elif isinstance(source, Program) or weights or feeds or fetches or has_program(source):
            program, params = read_source(source, weights)
            job.write_program(program, fluid_model.pruned(program, feeds, fetches), params, layout)
        else:
            job.write_weights(read_weights(Path(source)), layout)
        job.require_agreement()
        require_room()
        if to == "fluid":
            fluid_model.check_no_other_model(paths["output"], job.draft)
        files = publish({Path(folder, name): path for name, path in paths.items()})
    return Conversion(to, paths["output"], files, job.differences, job.notes)
