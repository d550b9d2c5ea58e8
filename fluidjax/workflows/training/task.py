"""Setting up what a run trains, from a saved program and the options."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.discovery import PROGRAM_SUFFIXES
from fluidjax.formats.files import PathLike
from fluidjax.formats.models import Layout, SavedModel, read_model, write_model
from fluidjax.formats.programs import read_program
from fluidjax.formats.variables import saved_variables
from fluidjax.ir import Program
from fluidjax.ir.passes import modes
from fluidjax.ir.training import learning_rate_names, optimizer_ops
from fluidjax.runtime.state import as_declared
from fluidjax.runtime.train_step import Source, TrainStep
from fluidjax.spelling import option
from fluidjax.workflows import loading
from fluidjax.workflows.training.options import FineTuneOptions, Loss


@dataclasses.dataclass(frozen=True)
class TrainingTask:
    """The program to train, where its state starts, and the model that comes of it.

    Attributes:
        program: The forward pass, the backward pass and the updates.
        label: The input that was added for the loss, if one was.
        sources: What a new run's variables come from; later ones win.
        model: The inference program that is saved at the end.
        origin: The files that the task was made from, whose layout the model keeps.
        settings: What a checkpoint depends on, fit for JSON.
        companions: The files of labels and preprocessing that go beside the model.
    """

    program: Program
    loss: str
    feed_names: Sequence[str]
    label: str | None
    sources: Sequence[Source]
    model: Program
    origin: SavedModel
    settings: Mapping[str, Any]
    companions: Mapping[str, bytes]

    @property
    def notes(self) -> list[str]:
        note = f"The model's output is the loss. Choose others with {option('fetches')}."
        return [note] if self.model.fetch_names == [self.loss] else []

    def variables(
        self, sources: Sequence[Source], seed: int, skip: Sequence[str]
    ) -> dict[str, Any]:
        with jax.enable_x64(True):
            return (
                TrainStep(self.program, [self.loss]).init(*sources, seed=seed, skip=skip).variables
            )

    def learning_rates(self, rate: float) -> dict[str, Any]:
        """The values that set the optimizers' rate to `rate`."""
        block, names = self.program.global_block(), learning_rate_names(self.program)
        written = {n for b in self.program.blocks for op in b.ops for n in op.output_arg_names}
        if len(names) != 1 or names & written:
            raise FluidError(
                f"{option('learning_rate')} needs a program with one constant rate; this one has "
                + ("a schedule" if names & written else f"{len(names)}")
            )
        variable = block.vars[names.pop()]
        return {variable.name: np.full(variable.shape, rate, variable.numpy_dtype)}

    def save_model(self, folder: Path, variables: Mapping[str, Any]) -> None:
        params = as_declared(self.model, {**self.origin.params, **variables})
        desc, source = self.model.to_proto(), Path(self.origin.source)
        layout: Layout = "combined" if "combined" in self.origin.layout else "separate"
        if source.suffix in PROGRAM_SUFFIXES:
            folder, layout = folder / source.stem, "pdmodel"
        write_model(
            folder, desc, params, layout=layout, info=self.origin.info, companions=self.companions
        )


def make_task(
    found: loading.ProgramFiles,
    options: FineTuneOptions,
    batch: Mapping[str, Any],
    *,
    startup: PathLike | None = None,
    init: PathLike | None = None,
    fetches: Sequence[str] | None = None,
) -> TrainingTask:
    """Train the program that was `found` as it is, or as `options` says if it has no optimizer.

    Args:
        batch: An example of the data.
        startup: A startup program, to use in place of any parameters that were found.
        init: A checkpoint, whose values replace all others.
        fetches: The outputs of the model that is saved.
    """
    saved, sources = found.saved, list[Source]()
    original = modes.without_readers(found.program)
    if first := startup or found.startup:
        sources.append(modes.without_readers(Program(read_program(Path(first).expanduser()))))
    elif found.problem and not init:
        raise FormatError(f"{found.problem}, or give {option('startup')} or {option('init')}")
    if found.startup and not startup and found.problem:
        # The startup program stands in for what was not saved, but never for what is damaged.
        sources.append(read_model(saved.source, partial=True).params)
    elif not startup:
        sources.append(saved.params)
    if init:
        sources.append(init)
    losses = ", ".join(Loss)
    if optimizer_ops(original):
        program, loss, label = original, _own_loss(original, options), None
    elif options.loss is None:
        raise FluidError(
            f"{saved.source} has no optimizer. To fine-tune it, choose a {option('loss')}: {losses}"
        )
    else:
        from fluidjax.workflows.training import objective  # the facade is slow to import

        if options.loss not in [*Loss, *original.global_block().vars]:
            raise FluidError(f"{option('loss', options.loss)} is no variable, nor one of {losses}")
        program, optimizer_state, loss = objective.for_fine_tuning(original, options, batch)
        label = options.label if options.loss in list(Loss) else None
        sources.insert(0, optimizer_state)
    declared = saved_variables(program.to_proto())  # fine-tuning leaves out the other outputs
    sources = [
        {n: x for n, x in s.items() if n in declared} if s is saved.params else s for s in sources
    ]
    feed_names = TrainStep(program, [loss]).feed_names
    if program is original or not original.fetch_names:
        fetches = fetches or [loss if program is original else options.target or str(options.loss)]
    model = modes.between(modes.for_inference(original), None, fetches) if fetches else original
    checksum = zlib.crc32(saved.desc.SerializeToString(deterministic=True))
    settings = {"program": f"{checksum:08x}", **options.chosen()}
    files = saved.companions if model is original else {}
    return TrainingTask(program, loss, feed_names, label, sources, model, saved, settings, files)


def _own_loss(program: Program, options: FineTuneOptions) -> str:
    unwanted = [option(name) for name in options.chosen() if name != "loss"]
    if options.loss in list(Loss) and options.loss not in program.global_block().vars:
        unwanted.append(option("loss", options.loss))
    if unwanted:
        raise FluidError(f"the program has its own loss and optimizer, so {unwanted[0]} has no use")
    if loss := options.loss or loading.find_loss(program):
        return loss
    raise FluidError(f"the program has no single loss. Name the one to watch with {option('loss')}")
