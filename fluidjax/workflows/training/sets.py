"""What a run trains on and what it is validated on, whatever files they come from."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Program
from fluidjax.ir.passes import modes
from fluidjax.ir.training import optimizer_ops
from fluidjax.spelling import option
from fluidjax.values import instances
from fluidjax.workflows.inputs import sources
from fluidjax.workflows.inputs.columns import pick
from fluidjax.workflows.inputs.description import Description, describe
from fluidjax.workflows.inputs.labelled import Labelled, read_labelled
from fluidjax.workflows.inputs.options import FOR_IMAGES, FOR_TABLES, Reading, refuse
from fluidjax.workflows.training.data import arrays_in
from fluidjax.workflows.training.options import FineTuneOptions, Loss

SPLIT = 0.2


@dataclasses.dataclass(frozen=True)
class Sets:
    """Each set is values by name, or a feed of slot files.

    Attributes:
        description: What the trained model's files should say, if not what the old one's do.
    """

    training: Any
    validation: Any
    description: Description | None
    new_head: bool


def choose(
    program: Program,
    options: FineTuneOptions,
    data: Any,
    validation: Any,
    fraction: float | None,
    new_head: bool | None,
    seed: int,
    reading: Reading,
) -> Sets:
    """Classes from folders or a table get a new head, and a part held out, by default."""
    if fraction is not None and not 0 <= fraction < 1:
        raise FluidError(f"{option('validation_split')} is a fraction below 1, not {fraction}")
    if fraction and validation is not None:
        raise FluidError(f"give {option('validation')} or {option('validation_split')}, not both")
    from_files, label = _is_labelled_files(data, reading), options.label
    replaces = new_head
    if replaces is None:
        is_classes = options.loss in (None, Loss.CROSS_ENTROPY)
        replaces = from_files and is_classes and not optimizer_ops(program)
    own = program.global_block().vars.get(label)  # a training program takes its labels itself
    measured = options.loss in (Loss.MSE, Loss.MAE) or bool(own and own.numpy_dtype == "float32")
    sets = _read(program, data, validation, reading, label, new_head=replaces, measured=measured)
    if new_head is None and not replaces and options.loss == Loss.CROSS_ENTROPY:
        _require_old_classes(program, options.target, sets.training, label)
    if fraction is None and validation is None and replaces and isinstance(sets.training, Mapping):
        fraction = SPLIT
    return _split(sets, label, fraction, seed) if fraction else sets


def _is_labelled_files(data: Any, reading: Reading) -> bool:
    return sources.kind_of(sources.listed(data), reading) != "arrays"


def _read(
    program: Program,
    data: Any,
    validation: Any,
    reading: Reading,
    label: str,
    *,
    new_head: bool,
    measured: bool,
) -> Sets:
    """If the labels are `measured`, they are numbers and not classes."""
    feeds = [name for name in modes.input_names(program) if name != label]
    from_files = _is_labelled_files(data, reading)
    if not from_files:
        refuse(reading, FOR_IMAGES + FOR_TABLES, "arrays, which are fed as they are")
    is_changed = from_files or new_head or bool(reading)
    is_needed = is_changed or (validation is not None and _is_labelled_files(validation, reading))
    description = describe(program, reading) if is_needed else None
    if description and new_head and "labels" not in reading:
        description = description.but(labels=None)
    elif description and not new_head and (width := classes_of(program, None)):
        description = description.but(labels=description.labels_for(width))

    def read(given: Any) -> Any:
        nonlocal description
        if not _is_labelled_files(given, reading):
            return arrays_in(sources.only(sources.listed(given)), [*feeds, label])
        assert description is not None
        found = read_labelled(
            sources.listed(given), program, feeds, description, reading, label, measured=measured
        )
        if given is data:
            description = description.but(columns=found.columns or description.columns)
            if new_head and description.labels is None:
                description = description.but(labels=_new_classes(found, label))
        return found.inputs | {label: found.numbered(description.labels)}

    training = read(data)
    held_out = None if validation is None else read(validation)
    return Sets(training, held_out, description if is_changed else None, new_head)


def classes_of(program: Program, output: str | None) -> int | None:
    """How many classes an output is declared to have."""
    name = output or next(iter(program.fetch_names), "")
    variable = program.global_block().vars.get(name)
    is_row = variable is not None and len(variable.shape) == 2 and variable.shape[1] > 0
    return max(variable.shape[1], 2) if variable and is_row else None


def _new_classes(found: Labelled, label: str) -> list[str]:
    classes = found.classes()
    fractions = [name for name in classes if re.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?", name)]
    is_numbers = all(re.fullmatch(r"[-+\d.,eE]+", name) for name in classes)
    if (fractions and is_numbers) or 2 * len(classes) > len(found.labels):
        raise FeedError(
            f"{found.origin} has {len(classes):,} different labels for {len(found.labels):,} "
            f"examples, such as {(fractions or classes)[0]!r}. If they are measurements and not "
            f"classes, pass {option('loss', 'mse')}"
        )
    if twins := [name for name in classes if name != name.lower() and name.lower() in classes]:
        raise FeedError(
            f"{found.origin} has both {twins[0]!r} and {twins[0].lower()!r}. Choose one"
        )
    return classes


def _split(sets: Sets, label: str, fraction: float, seed: int) -> Sets:
    """Hold out that fraction of the instances; if they have classes, of each class."""
    if not isinstance(values := sets.training, Mapping):
        raise FluidError(f"slot files cannot be split. Give some as {option('validation')}")
    count, labels = instances.count(values), values.get(label)
    order = np.random.RandomState(seed).permutation(count)  # a generator that NumPy has frozen
    groups = [order]
    if isinstance(labels, np.ndarray) and labels.size == count and labels.dtype.kind in "biu":
        order = order[np.argsort(labels.ravel()[order], kind="stable")]
        starts = np.flatnonzero(np.diff(labels.ravel()[order])) + 1
        if sets.new_head or len(starts) < fraction * count:  # not ids, or whole measurements
            groups = np.split(order, starts)
    is_held = np.zeros(count, bool)
    for group in groups:
        is_held[group[: min(max(round(fraction * len(group)), 1), len(group) - 1)]] = True
    if not is_held.any():
        raise FeedError(
            f"there are too few examples to hold any out. Pass {option('validation_split', 0)}"
        )
    training, validation = (
        {name: pick(value, np.flatnonzero(chosen)) for name, value in values.items()}
        for chosen in (~is_held, is_held)
    )
    return dataclasses.replace(sets, training=training, validation=validation)


def _require_old_classes(program: Program, target: str | None, data: Any, label: str) -> None:
    """Labels that stop well short of the model's classes were meant for a new head."""
    labels, classes = (
        data.get(label) if isinstance(data, Mapping) else None,
        classes_of(program, target),
    )
    if not (
        classes and isinstance(labels, np.ndarray) and labels.dtype.kind in "iu" and labels.size
    ):
        return
    used = int(labels.max()) + 1
    if 1 < used < classes and (used / classes) ** labels.size < 1e-6:
        raise FluidError(
            f"the labels end at {used - 1}, but the model has {classes} classes. If they are new "
            f"classes, pass {option('new_head', True)}; if some of the model's own, "
            f"{option('new_head', False)}"
        )
