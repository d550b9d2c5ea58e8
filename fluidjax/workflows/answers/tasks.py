"""Choosing how a model's outputs are read, from its files and its last ops."""

from fluidjax.errors import FluidError
from fluidjax.ir import Graph, OpNode, Program
from fluidjax.runtime import detections
from fluidjax.runtime.model import Model
from fluidjax.spelling import option
from fluidjax.workflows.answers.readers import Boxes, Classes, Masks, Reader, Task, Values
from fluidjax.workflows.inputs.description import Description
from fluidjax.workflows.inputs.image_feeds import image_input, is_channels_last
from fluidjax.workflows.training.outputs import Scale, is_float, scale_of


def choose_reader(
    model: Model, description: Description, task: str | None, *, of_images: bool
) -> Reader:
    """For the `task`, or else for the one that the model's files or its last ops show."""
    if task not in (None, *Task):
        raise FluidError(f"{option('task', task)} is none of {', '.join(Task)}")
    if task in (Task.BOXES, Task.MASKS) and not of_images:
        raise FluidError(f"{option('task', task)} needs images")
    program, names = model.program, model.fetch_names
    suppressions = {name: _suppression(program, name) for name in names}
    name = next((name for name in names if suppressions[name]), names[0])
    if name not in program.fetch_names:  # the files describe the model's own outputs
        description = description.but(task=None, labels_from=None)
    task = task or _evident_task(model, name, description, suppressions[name], of_images)
    image = image_input(program, model.feed_names)
    if task == Task.BOXES:
        op, unit = suppressions[name], "photo"
        if len(model.feed_names) == 1:
            unit = "fractions" if op and op.attrs.get("normalized", True) else "input"
        return Boxes(name, _with_background(description, op), unit)
    if task == Task.MASKS:
        return Masks(name, description, bool(image and is_channels_last(image.shape)))
    counted = [n for n in detections.counters(program, names) if suppressions.get(n)]
    if task == Task.CLASSES:
        return Classes(name, description, Values(description, counted, without=name))
    return Values(description, counted)


def _evident_task(
    model: Model, name: str, description: Description, op: OpNode | None, of_images: bool
) -> Task:
    graph = Graph(model.program.global_block())
    if (variable := graph.latest[name].variable) is None or not variable.holds_data:
        return Task.VALUES
    shape, said = variable.shape, description.task
    if op or (said == Task.BOXES and (not shape or shape[1:] == (6,))):
        return Task.BOXES if of_images else Task.VALUES
    is_whole = variable.numpy_dtype is not None and variable.numpy_dtype.kind in "biu"
    scale = scale_of(graph, graph.latest[name])
    is_scores = not is_whole and scale in (Scale.PROBABILITIES, Scale.LOG_PROBABILITIES)
    is_labelled = bool(description.labels and description.labels_from)
    sizes = [size for size in shape[1:] if size != 1]
    if len(shape) > 2 and len(sizes) > 1:
        is_mask = said == Task.MASKS or is_whole or (len(shape) == 4 and (is_scores or is_labelled))
        return Task.MASKS if of_images and is_mask else Task.VALUES
    if is_whole or variable.lod_level or not shape:
        return Task.VALUES
    if not sizes:
        return Task.CLASSES if is_labelled and is_scores else Task.VALUES
    is_named = is_labelled or len(description.labels or ()) == sizes[0]
    return Task.CLASSES if is_scores or is_named or said == Task.CLASSES else Task.VALUES


def _suppression(program: Program, name: str) -> OpNode | None:
    """The op that chose the boxes in the variable `name`, if it holds detections."""
    graph = Graph(program.global_block())
    if (node := graph.latest[name]).variable and node.variable.shape[1:] not in ((), (6,)):
        return None
    while (op := node.producer) is not None:
        if "keep_top_k" in op.attrs:
            return op if node in op.outputs.get("Out", ()) else None
        # Paddle 2's detectors go on to cut the rows up, clip them and join them again.
        if not (sources := [each for each in op.reads() if each.producer and is_float(each)]):
            return None
        node = sources[0]
    return None


def _with_background(description: Description, op: OpNode | None) -> Description:
    """Lists of names often leave out the background, which an SSD counts as its class 0."""
    scores = op and next(iter(op.inputs.get("Scores", ())), None)
    if not (op and scores and scores.variable and (labels := description.labels)):
        return description
    classes = scores.variable.shape[1:2]
    if op.attrs.get("background_label", 0) == 0 and classes == (len(labels) + 1,):
        return description.but(labels=["background", *labels])
    is_preset = description.labels_from is None
    return description.but(labels=None) if is_preset and classes != (len(labels),) else description
