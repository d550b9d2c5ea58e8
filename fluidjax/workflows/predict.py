"""`fluidjax.predict`: a model's answer for each image, row or instance."""

import contextlib
import io
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fluidjax.errors import FeedError, FluidError
from fluidjax.formats.atomic import atomic_file, atomic_folder, require_free
from fluidjax.formats.files import PathLike
from fluidjax.runtime.model import Model, load
from fluidjax.spelling import option
from fluidjax.workflows.answers import files, outputs
from fluidjax.workflows.answers.readers import Classes, Reader, Record, Task
from fluidjax.workflows.answers.tasks import choose_reader
from fluidjax.workflows.inputs import options, sources
from fluidjax.workflows.inputs.description import Description, describe
from fluidjax.workflows.inputs.image_feeds import ImageFeeder, stacked
from fluidjax.workflows.inputs.options import ImageOptions, Reading
from fluidjax.workflows.loading import require_at_least

RECORD_FILES = (".csv", ".jsonl")


def predict(
    model: PathLike | Model,
    inputs: Any,
    *,
    task: str | None = None,
    top: int | None = None,
    threshold: float | None = None,
    batch_size: int | None = None,
    skip_bad: bool = False,
    **reading: Unpack[Reading],
) -> "Predictions":
    """A model's answers, as `fluidjax run` gives them. docs/predicting.md has the options.

    Args:
        inputs: One or a list of: image files, folders of them, binary files, Pillow images or
            uint8 RGB arrays. Or CSV files, arrays by name, or a feed of slot files.
        task: "classes", "boxes", "masks" or "values", if the model does not show which.
        skip_bad: Whether an input that cannot be read gets an `error` for an answer.
    """
    require_at_least(1, top=top, batch_size=batch_size)
    model, reading = model if isinstance(model, Model) else load(model), options.given(reading)
    given = sources.listed(inputs)
    kind = sources.kind_of(given, reading)
    # Arrays need none of the files beside the model, so a damaged one does not stop them.
    is_plain = kind == "arrays" and task == Task.VALUES and not reading
    description = Description() if is_plain else describe(model.program, reading)
    chosen = {"top": top, "threshold": threshold}
    description = description.but(**{name: x for name, x in chosen.items() if x is not None})
    task = task or (Task.CLASSES if top else None)
    reader = choose_reader(model, description, task, of_images=kind == "images")
    spatial = reader.task in (Task.BOXES, Task.MASKS)
    if threshold is not None and not spatial:
        raise FluidError(f"{option('threshold')} is for boxes and masks, not for {reader.task}")
    source = sources.open_source(
        model, given, description, reading, batch_size or (1 if spatial else None), skip_bad
    )
    return Predictions(model, source, reader, skip_bad)


def preprocess(
    model: PathLike | Model, image: Any, **reading: Unpack[ImageOptions]
) -> dict[str, np.ndarray]:
    """The feed that `predict` makes of one image, as a batch of one."""
    model, given = model if isinstance(model, Model) else load(model), options.given(reading)
    feeder = ImageFeeder(model.program, model.feed_names, describe(model.program, given), given)
    (prepared,) = feeder.prepare_all(sources.listed([image]))
    if isinstance(prepared, FeedError):
        raise prepared
    return stacked([prepared])


def winners(model: Model, results: outputs.Outputs, most: int) -> list[Record]:
    """The best classes for the first instances, if `results` are those of a classifier."""
    with contextlib.suppress(FluidError):
        reader = choose_reader(model, describe(model.program, {}), None, of_images=False)
        if isinstance(reader, Classes) and np.ndim(scores := results[reader.name]):
            keys = [{"row": row + 1} for row in range(min(len(scores), most))]
            answers = reader.read({reader.name: scores[:most]}, sources.Batch({}, keys))
            return [key | answer for key, answer in zip(keys, answers, strict=True)]
    return []


class Predictions:
    """A dict for each input, in order, computed while it is iterated over. It can be read once.

    Attributes:
        total: How many there will be, if that is known.
        task: What the outputs are read as.
    """

    def __init__(
        self, model: Model, source: sources.Source, reader: Reader, skip_bad: bool
    ) -> None:
        self._model, self._source, self._reader, self._skip_bad = model, source, reader, skip_bad
        self.total, self.task, self._is_read = source.total, reader.task, False

    def _outputs(self) -> Generator[tuple[sources.Batch, outputs.Outputs], None, None]:
        if self._is_read:
            raise FluidError("these predictions have been read. Keep them in a list to read twice")
        self._is_read, is_empty = True, True
        with self._source.read_ahead() as batches:
            for batch in batches:
                for error in (key["error"] for key in batch.keys if "error" in key):
                    warnings.warn(f"skipped {error}", stacklevel=2)
                is_bad = bool(batch.keys) and not batch.size
                is_empty &= is_bad
                yield batch, {} if is_bad else outputs.outputs_of(self._model, batch.feed)
        if is_empty:
            raise FeedError("the data holds no instances" + " that can be read" * self._skip_bad)

    def __iter__(self) -> Generator[Record, None, None]:
        with contextlib.closing(self._outputs()) as results:
            for batch, fetched in results:
                answers = self._reader.read(fetched, batch)
                yield from (key if "error" in key else key | next(answers) for key in batch.keys)

    def arrays(
        self, on_batch: Callable[[int, int | None], object] = lambda done, total: None
    ) -> dict[str, Any]:
        """The model's own outputs for all the inputs, by name, joined in memory."""
        if self._skip_bad:
            raise FluidError(f"arrays would not show which inputs {option('skip_bad')} left out")

        def each() -> Iterator[tuple[outputs.Outputs, int]]:
            done = 0
            for batch, fetched in results:
                yield fetched, batch.size
                on_batch(done := done + batch.size, self.total)

        with contextlib.closing(self._outputs()) as results:
            return outputs.joined(self._model, each())

    def save(
        self,
        output: PathLike | None = None,
        *,
        draw: PathLike | None = None,
        force: bool = False,
        on_record: Callable[[Record], object] = lambda record: None,
    ) -> None:
        """Write a .csv or a .jsonl, and pictures in the folder `draw`: all of it, or nothing."""
        path, folder = (x if x is None else Path(x).expanduser() for x in (output, draw))
        if path and path.suffix.lower() not in RECORD_FILES:
            raise FluidError(f"answers are written to a .csv or a .jsonl, not to {path}")
        if path and self._source.reads(path):
            raise FluidError(f"{path} is an input, which the outputs would replace")
        if folder and not (self._source.images and self.task != Task.VALUES):
            raise FluidError(f"{option('draw')} needs images, and classes, boxes or masks for them")
        for each in filter(None, [path, folder]):
            require_free(each, force=force, is_folder=each is folder)
        with contextlib.ExitStack() as commits:
            file = commits.enter_context(atomic_file(path)) if path else None
            records: Iterable[Record] = commits.enter_context(contextlib.closing(iter(self)))
            if folder:
                records = self._drawn(records, folder, commits)
            records = _shown(records, on_record)
            if path and file:
                self._write(records, path, file)
                require_free(path, force=force)  # the run may have been long
            for _ in records:
                pass

    def _drawn(
        self, records: Iterable[Record], folder: Path, commits: contextlib.ExitStack
    ) -> Iterator[Record]:
        from fluidjax.workflows.answers import pictures

        images = self._source.images
        names = pictures.file_names(images, folder)
        draft = commits.enter_context(atomic_folder(folder))
        for record, image, name in zip(records, images, names, strict=True):
            if "error" not in record:
                pictures.save(record, image, draft / name)
            yield record

    def _write(self, records: Iterable[Record], path: Path, file: Any) -> None:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            if path.suffix.lower() == ".csv":
                files.write_csv(records, text, with_errors=self._skip_bad)
            else:
                files.write_json_lines(records, text)
        finally:
            text.detach()


def _shown(records: Iterable[Record], show: Callable[[Record], object]) -> Iterator[Record]:
    for record in records:
        show(record)
        yield record
