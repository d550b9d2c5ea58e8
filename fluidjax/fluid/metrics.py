"""Metrics that add up fetched values over many batches."""

import copy
from typing import Any

import numpy as np

from fluidjax.fluid.layers.metric_op import require_roc
from fluidjax.fluid.metric_states import DetectionMAP

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "DetectionMAP",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]


def _numbers(name: str, value: Any) -> Any:
    if np.asarray(value).dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a number or an array of them, not {value!r}")
    return value if np.isscalar(value) else np.asarray(value)


def _ratio(part: Any, whole: Any) -> Any:
    return part / whole if whole else 0.0


class MetricBase:
    """`update` takes a batch, and `eval` gives the value so far. Public attributes are state."""

    def __init__(self, name: str | None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        for name, value in self._state().items():
            if isinstance(value, np.ndarray | np.generic):
                setattr(self, name, np.zeros_like(value))
            else:
                setattr(self, name, type(value)() if isinstance(value, int | float) else None)

    def get_config(self) -> dict[str, Any]:
        return {"name": self._name, "states": copy.deepcopy(self._state())}

    def update(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def eval(self) -> Any:
        raise NotImplementedError


class CompositeMetric(MetricBase):
    """Several metrics of the same predictions and labels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        if not isinstance(metric, MetricBase):
            raise ValueError(f"expected a metric, not {metric!r}")
        self._metrics.append(metric)

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def update(self, preds: Any, labels: Any) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


def _positives(preds: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    preds, labels = np.ravel(_numbers("preds", preds)), np.ravel(_numbers("labels", labels))
    if preds.size != labels.size:
        raise ValueError(f"there are {preds.size} predictions for {labels.size} labels")
    return np.rint(preds) == 1, labels == 1


class Precision(MetricBase):
    """Of the predictions that round to 1, the share whose label is 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: Any, labels: Any) -> None:
        predicted, actual = _positives(preds, labels)
        self.tp += int((predicted & actual).sum())
        self.fp += int((predicted & ~actual).sum())

    def eval(self) -> Any:
        return _ratio(self.tp, self.tp + self.fp)


class Recall(MetricBase):
    """Of the labels that are 1, the share whose prediction rounds to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        predicted, actual = _positives(preds, labels)
        self.tp += int((predicted & actual).sum())
        self.fn += int((~predicted & actual).sum())

    def eval(self) -> Any:
        return _ratio(self.tp, self.tp + self.fn)


class Accuracy(MetricBase):
    """The mean of the batches' accuracies, weighted by their sizes."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value: Any = 0.0
        self.weight: Any = 0.0

    def update(self, value: Any, weight: Any) -> None:
        value, weight = _numbers("value", value), _numbers("weight", weight)
        if np.size(weight) != 1 or weight < 0:
            raise ValueError(f"weight must be one number, and not negative: {weight}")
        self.value, self.weight = self.value + value * weight, self.weight + weight

    def eval(self) -> Any:
        if not self.weight:
            raise ValueError("there is no accuracy before the first update")
        return self.value / self.weight


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1, from the three counts that `layers.chunk_eval` gives."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:
        counts = num_infer_chunks, num_label_chunks, num_correct_chunks
        inferred, labelled, correct = (_numbers("a count", count) for count in counts)
        self.num_infer_chunks = self.num_infer_chunks + inferred
        self.num_label_chunks = self.num_label_chunks + labelled
        self.num_correct_chunks = self.num_correct_chunks + correct

    def eval(self) -> tuple[Any, Any, Any]:
        counts = self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks
        inferred, labelled, correct = (np.asarray(count).item() for count in counts)
        precision, recall = _ratio(correct, inferred), _ratio(correct, labelled)
        f1 = _ratio(2 * precision * recall, precision + recall)
        return precision, recall, f1


class EditDistance(MetricBase):
    """The mean distance, and the share of sequences with any, from `layers.edit_distance`."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.total_distance, self.seq_num, self.instance_error = 0.0, 0, 0

    def update(self, distances: Any, seq_num: Any) -> None:
        distances, seq_num = _numbers("distances", distances), _numbers("seq_num", seq_num)
        self.total_distance = self.total_distance + np.sum(distances)
        self.seq_num = self.seq_num + seq_num
        self.instance_error = self.instance_error + seq_num - np.sum(distances == 0)

    def eval(self) -> tuple[Any, Any]:
        if not self.seq_num:
            raise ValueError("there is no edit distance before the first update")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num


class Auc(MetricBase):
    """The area under the ROC curve, with scores counted in `num_thresholds + 1` bins."""

    def __init__(self, name: str | None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        require_roc(curve)
        self._num_thresholds = num_thresholds
        self.reset()

    def reset(self) -> None:
        self._stat_neg, self._stat_pos = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Any, labels: Any) -> None:
        """`preds` has a row for each label, with the probability of class 1 in column 1."""
        scores = np.asarray(_numbers("preds", preds), np.float64)[:, 1]
        positive = np.ravel(_numbers("labels", labels)) != 0
        if scores.shape != positive.shape or not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("preds must have a row of probabilities for each label")
        bins = (scores * self._num_thresholds).astype(int)
        np.add.at(self._stat_pos, bins[positive], 1)
        np.add.at(self._stat_neg, bins[~positive], 1)

    def eval(self) -> float:
        # A positive outranks the negatives of lower bins, and half of those in its own.
        outranked = np.cumsum(self._stat_neg) - self._stat_neg / 2
        return float(
            _ratio(self._stat_pos @ outranked, self._stat_pos.sum() * self._stat_neg.sum())
        )
