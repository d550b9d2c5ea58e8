"""A run that gives a model a new head, and trains that alone or with the rest."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fluidjax.errors import FeedError, FluidError, FormatError
from fluidjax.formats.models import SavedModel
from fluidjax.ir import Graph, Program
from fluidjax.ir.passes.modes import trainable_names
from fluidjax.ir.training import optimizer_ops
from fluidjax.runtime.model import Model
from fluidjax.spelling import option
from fluidjax.values.ragged import values_of
from fluidjax.workflows import cuts, loading
from fluidjax.workflows.inputs.columns import Spool
from fluidjax.workflows.inputs.labelled import MOST_CLASSES
from fluidjax.workflows.metrics import Moments
from fluidjax.workflows.training.data import as_fed, checksum_of_arrays, in_order, labels_in
from fluidjax.workflows.training.head import FEATURES, Head, backbone
from fluidjax.workflows.training.options import FineTuneOptions, Layers, Loss
from fluidjax.workflows.training.sets import Sets
from fluidjax.workflows.training.task import TrainingTask

# The fewest steps and the fewest epochs, unless either is given.
_LENGTH = {Layers.HEAD: (1000, 2), Layers.ALL: (120, 10)}
_MOST_EPOCHS, _RATE_OF_ALL = 100, 1e-4


class Retraining:
    """Runs the old layers over the data once, to fit the new head to what they give.

    If only the head is trained, those features are kept, and stand in for the data.

    Attributes:
        found: The model to fine-tune, with its `options` and its `sets`.
    """

    def __init__(
        self,
        found: loading.ProgramFiles,
        options: FineTuneOptions,
        sets: Sets,
        cut: str | None,
        layers: str,
        load: Callable[[Program, dict[str, Any]], Model],
        on_read: Callable[[int, int | None], object],
    ) -> None:
        _check(found, options, layers)
        self._layers, self._cut = layers, cut or _usual_cut(found.program, options.target)
        body, saved, label = backbone(found.program, self._cut), found.saved, options.label
        params = {n: x for n, x in saved.params.items() if n in body.global_block().vars}
        extract = _Extractor(load(body, params), label, on_read, keep=layers == Layers.HEAD)
        features = extract(sets.training)
        assert sets.description is not None
        classes = _count_classes(features[label], sets.description.labels)
        head = Head.new(body, extract.mean, extract.variance, classes)
        whole, new = head.on(body), {**head.constants, **head.weights}
        # The old `.info` would tell Paddle of parameters that are gone.
        self._whole = dataclasses.replace(
            saved, desc=whole.to_proto(), params=params | new, info=None, companions={}
        )
        self._checksum = checksum_of_arrays(params)
        self.options = dataclasses.replace(options, loss=Loss.CROSS_ENTROPY, target=None)
        if layers == Layers.HEAD:
            held_out = None if sets.validation is None else extract(sets.validation)
            self.sets = dataclasses.replace(sets, training=features, validation=held_out)
            trained = SavedModel(head.alone().to_proto(), {**new}, saved.layout, saved.source)
            fixed = list(head.constants)
        else:
            self.sets, trained = sets, dataclasses.replace(self._whole, info=saved.info)
            # Batch norm keeps its statistics, which a few examples would measure badly.
            learnt = trainable_names(Graph(whole.global_block()), params)
            fixed = [*head.constants, *(name for name in params if name not in learnt)]
        self.found = loading.ProgramFiles(trained)
        self.options = dataclasses.replace(self.options, freeze=[*options.freeze, *fixed])
        self.learning_rate = _RATE_OF_ALL if layers == Layers.ALL else None

    def epochs(self, batches_per_epoch: int | None) -> int:
        steps, epochs = _LENGTH[Layers(self._layers)]
        return min(max(math.ceil(steps / (batches_per_epoch or steps)), epochs), _MOST_EPOCHS)

    def finish(self, task: TrainingTask) -> TrainingTask:
        """The task, exporting the whole model."""
        ours = {"cut": self._cut, "layers": self._layers, "model_checksum": self._checksum}
        model, settings = Program(self._whole.desc), {**ours, **task.settings}
        return dataclasses.replace(task, model=model, origin=self._whole, settings=settings)


def _check(found: loading.ProgramFiles, options: FineTuneOptions, layers: str) -> None:
    if found.problem:
        raise FormatError(found.problem)
    if optimizer_ops(found.program) or not found.program.fetch_names:
        raise FluidError("a new head goes on an inference model, and this is a training program")
    if layers not in list(Layers):
        raise FluidError(f"{option('layers', layers)} is none of {', '.join(Layers)}")
    if options.loss not in (None, Loss.CROSS_ENTROPY) or options.from_logits is not None:
        raise FluidError("a new head is a softmax, whose loss is the cross-entropy")
    if options.freeze and layers == Layers.HEAD:
        raise FluidError(f"{option('freeze')} has no use without {option('layers', 'all')}")


def _usual_cut(program: Program, target: str | None) -> str:
    output = target or program.fetch_names[0]
    if cut := cuts.head_input(Graph(program.global_block()), program.feed_names, output):
        return cut
    raise FluidError(
        f"{output!r} does not end in one last layer. Name the variable that the new head takes "
        f"with {option('cut')}: `fluidjax inspect --variables` lists them"
    )


def _count_classes(labels: np.ndarray, names: Any) -> int:
    if labels.dtype.kind not in "biu" or labels.min() < 0 or labels.max() >= MOST_CLASSES:
        raise FeedError(
            f"a new head needs labels that number its classes from 0, below {MOST_CLASSES:,}"
        )
    if labels.min() == labels.max():
        raise FeedError("all the examples are of one class, so there is nothing to tell apart")
    if names and labels.max() >= len(names):
        raise FeedError(
            f"there is a label {labels.max()}, but {option('labels')} names {len(names)}"
        )
    return len(names) if names else int(labels.max()) + 1


class _Extractor:
    """Gives a set's features and labels.

    Attributes:
        mean: Of each feature in the last set, as is `variance`.
    """

    def __init__(
        self, model: Model, label: str, on_read: Callable[[int, int | None], object], *, keep: bool
    ) -> None:
        self._model, self._label, self._on_read, self._keep = model, label, on_read, keep

    def __call__(self, data: Any) -> dict[str, Any]:
        model, label, spool, labels = self._model, self._label, Spool(), list[np.ndarray]()
        batches, moments = in_order(data, model.program, model.feed_names, label), Moments()
        with contextlib.closing(batches.epoch(0)) as epoch:
            for batch, _ in epoch:
                [features] = model.run(as_fed(model.program, model.feed_names, batch))
                labels.append(
                    classes := np.asarray(values_of(labels_in(batch, label))).reshape(-1, 1)
                )
                if len(features) != len(classes):
                    raise FeedError(
                        f"{model.fetch_names[0]!r} has {len(features)} rows for {len(classes)} "
                        f"labels. A new head needs one class for each row of its {option('cut')}"
                    )
                if not np.isfinite(features).all():
                    raise FeedError(f"{model.fetch_names[0]!r} is not finite for some examples")
                moments.add(rows := features.reshape(len(features), -1))
                if self._keep:
                    spool.append(rows)
                self._on_read(moments.count, batches.count)
        if not moments.count:
            raise FeedError("the data holds no instances")
        self.mean, self.variance = moments.mean, moments.variance
        return {FEATURES: spool, label: np.concatenate(labels)}
