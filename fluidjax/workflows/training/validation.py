"""Measuring a model on held-out data while it trains."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.ir import Operator, Program
from fluidjax.ir.passes import modes
from fluidjax.runtime.model import Model
from fluidjax.values import instances
from fluidjax.workflows.metrics import ClassTally, class_rows
from fluidjax.workflows.training.data import Data, as_fed
from fluidjax.workflows.training.outputs import classifying_op, scores_and_labels
from fluidjax.workflows.training.task import TrainingTask

Result = dict[str, Any]


class Validation:
    """The loss in test mode; and if it compares scores with classes, the accuracy and the AUC."""

    def __init__(
        self, task: TrainingTask, data: Data, load: Callable[[Program, dict[str, Any]], Model]
    ) -> None:
        self.data, self._label, testing = data, task.label, modes.for_inference(task.program)
        self._op = classifying_op(modes.between(testing, None, [task.loss]))
        compared = scores_and_labels(self._op) if self._op else []
        self._model = load(modes.between(testing, None, [task.loss, *compared]), {})

    def measure(self, variables: Mapping[str, Any]) -> Result:
        model, tally, total, count = self._model, ClassTally(), 0.0, 0
        declared = {variable.name for variable in model.program.list_vars()}
        model.params.update((name, x) for name, x in variables.items() if name in declared)
        try:
            with contextlib.closing(self.data.epoch(0)) as batches:
                for batch, _ in batches:
                    feed = as_fed(model.program, model.feed_names, batch, self._label)
                    loss, *compared = model.run(feed)
                    size = instances.size_of(next(iter(feed.values()))) or 1
                    total, count = total + float(np.mean(loss)) * size, count + size
                    if self._op:
                        _tally(tally, self._op, *compared)
            if not count:
                raise FluidError("it holds no instances")
        except FluidError as error:
            error.args = (f"the validation data: {error}",)
            raise
        finally:
            model.params.clear()
        report = tally.report() if tally.classes else {}
        scores = {name: report.get(name) for name in ("accuracy", "roc_auc")}
        return {"instances": count, "loss": total / count, **scores}


def best_of(results: Sequence[Result]) -> Result | None:
    """The most accurate, and of those the one with the lowest loss."""

    def rank(result: Result) -> tuple[float, float]:
        is_finite = result["loss"] is not None and np.isfinite(result["loss"])
        return -(result["accuracy"] or 0), result["loss"] if is_finite else np.inf

    return min(results, key=rank, default=None)


def _tally(tally: ClassTally, op: Operator, scores: np.ndarray, labels: np.ndarray) -> None:
    is_logits = "Logits" in op.inputs or op.type.endswith("_logits")
    if op.type.endswith("_logits"):  # each output is a question of its own
        scores, labels = scores.reshape(-1, 1), labels.reshape(-1, 1)
    elif scores.ndim > 2:
        scores = np.moveaxis(scores, op.attrs.get("axis", -1), -1)
        scores = scores.reshape(-1, scores.shape[-1])
    if rows := class_rows(scores, labels, logits=is_logits):
        counts = rows[1] != op.attrs.get("ignore_index", -100)
        tally.add(rows[0][counts], rows[1][counts])
