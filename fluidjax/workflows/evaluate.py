"""`fluidjax.evaluate`: how well a model does on labelled data."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from fluidjax.errors import FeedError, FluidError
from fluidjax.formats.files import PathLike
from fluidjax.ir import Graph
from fluidjax.runtime.model import Model, load
from fluidjax.spelling import option
from fluidjax.values import instances
from fluidjax.workflows.inputs import options, sources
from fluidjax.workflows.inputs.description import describe
from fluidjax.workflows.inputs.labelled import read_labelled
from fluidjax.workflows.inputs.options import FOR_IMAGES, FOR_TABLES, Reading
from fluidjax.workflows.loading import require_at_least
from fluidjax.workflows.metrics import ClassTally, ErrorTally, class_rows
from fluidjax.workflows.training.data import as_fed, in_order, labels_in
from fluidjax.workflows.training.outputs import Scale, scale_of
from fluidjax.workflows.training.sets import classes_of


def evaluate(
    model: PathLike | Model,
    data: Any,
    *,
    label: str = "label",
    task: str | None = None,
    batch_size: int | None = None,
    on_batch: Callable[[int, int | None], object] = lambda done, total: None,
    **reading: Unpack[Reading],
) -> dict[str, Any]:
    """The report of `fluidjax evaluate --json`, on the model's first output.

    Args:
        data: A folder with a folder of images for each class, a CSV file, arrays by name, a .npz,
            or a feed of slot files.
        label: The name of the labels' column, array or slot.
        task: "classes" or "values", if the width of the output misleads.
        on_batch: Is given how many instances are done, and of how many if that is known.
    """
    require_at_least(1, batch_size=batch_size)
    model, reading = model if isinstance(model, Model) else load(model), options.given(reading)
    program, feeds, name = model.program, model.feed_names, model.fetch_names[0]
    description, graph = describe(program, reading), Graph(program.global_block())
    is_probability = scale_of(graph, graph.latest[name]) == Scale.PROBABILITIES
    of_classes = _is_of_classes(model, task, is_probability)
    given = sources.listed(data)
    if sources.kind_of(given, reading) == "arrays":
        options.refuse(reading, FOR_IMAGES + FOR_TABLES, "arrays, which are fed as they are")
        data = sources.only(given)
    else:
        read = read_labelled(
            given, program, feeds, description, reading, label, measured=not of_classes
        )
        width = classes_of(program, name) if of_classes else None
        classes = description.labels_for(width) if width else description.labels
        data = read.inputs | {label: read.numbered(classes)}
    by_class, by_error, done = ClassTally(), ErrorTally(), 0
    batches = in_order(data, program, feeds, label, batch_size)
    with contextlib.closing(batches.epoch(0)) as epoch:
        for batch, _ in epoch:
            labels = labels_in(batch, label)
            output = model.run(as_fed(program, feeds, batch))[0]
            if not of_classes:
                by_error.add(output, labels)
            elif rows := class_rows(output, labels, logits=not is_probability):
                by_class.add(*rows)
            else:
                raise FeedError(
                    f"{label!r} is not one class for each row of {name!r}. "
                    f"To compare them as numbers, pass {option('task', 'values')}"
                )
            done += instances.size_of(labels) or 0
            on_batch(done, batches.count)
    if not done:
        raise FeedError("the data holds no instances")
    if not of_classes:
        return {"instances": done, **by_error.report()}
    return {
        "instances": done,
        **_with_labels(by_class.report(), description.labels_for(by_class.classes)),
    }


def _is_of_classes(model: Model, task: str | None, is_probability: bool) -> bool:
    if task not in (None, "classes", "values"):
        raise FluidError(f"{option('task', task)} is neither classes nor values")
    name, declared = model.fetch_names[0], model.program.global_block().vars
    dtype, shape = declared[name].numpy_dtype, declared[name].shape
    if task != "values" and dtype is not None and dtype.kind in "biu":
        raise FluidError(f"{name!r} holds {dtype}. Name its scores with {option('fetches')}")
    return task == "classes" if task else is_probability or shape[1:] not in ((), (1,))


def _with_labels(report: Mapping[str, Any], labels: Any) -> dict[str, Any]:
    classes = [row | {"label": labels and labels[row["class"]]} for row in report["classes"]]
    return {**report, "classes": classes}
