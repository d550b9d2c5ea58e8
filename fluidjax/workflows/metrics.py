"""How well outputs match labels, tallied a batch at a time."""

import collections
import math
from typing import Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.values.ragged import values_of
from fluidjax.workflows.inputs.columns import Spool

_NUMBERS_AT_ONCE = 2**16
_SMALLEST = 1e-30  # as in the loss that is trained


def class_rows(scores: Any, labels: Any, *, logits: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Log-probabilities [N, C] and classes [N], or None unless each row of scores has one class.

    A lone score is that of the second of two classes. An image's classes are its channels.
    """
    scores, labels = np.asarray(values_of(scores), float), np.asarray(values_of(labels))
    scores = np.moveaxis(scores, 1, -1) if scores.ndim > 3 else scores
    scores = scores.reshape(-1, scores.shape[-1] if scores.ndim > 1 else 1)
    if labels.ndim == 2 and labels.shape == scores.shape and labels.shape[1] > 1:
        is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()
        labels = labels.argmax(1) if is_one_hot else labels
    if labels.size != len(scores) or (labels != np.round(labels)).any():
        return None
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores) if logits else 1 - scores, scores])
    if logits:
        scores = scores - scores.max(1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(1, keepdims=True))
    else:
        scores = np.log(scores.clip(_SMALLEST))
    return scores, labels.ravel().astype(np.int64)


class ClassTally:
    """The AUC needs every score, so those wait on disk."""

    def __init__(self) -> None:
        self._pairs, self._in_top_five, self._loss = collections.Counter[tuple[int, int]](), 0, 0.0
        self._scores, self._labels, self.classes = Spool(), Spool(), 0

    def add(self, scores: np.ndarray, labels: np.ndarray) -> None:
        self.classes = scores.shape[1]
        if (outside := labels[(labels < 0) | (labels >= self.classes)]).size:
            raise FeedError(f"there is a label {outside[0]}, for a model of {self.classes} classes")
        if np.isnan(scores).any():
            raise FeedError("the model's scores hold NaN")
        right = np.take_along_axis(scores, labels[:, None], 1)
        earlier = np.arange(self.classes) < labels[:, None]
        ahead = (scores > right) | ((scores == right) & earlier)
        self._pairs.update(zip(labels.tolist(), scores.argmax(1).tolist(), strict=True))
        self._in_top_five += int((ahead.sum(1) < 5).sum())
        self._loss -= float(right.sum())
        self._scores.append(scores)
        self._labels.append(labels)

    def report(self) -> dict[str, Any]:
        counts, chosen, right = np.zeros((3, self.classes), np.int64)
        for (label, predicted), count in self._pairs.items():
            counts[label] += count
            chosen[predicted] += count
            right[label] += count * (label == predicted)
        total, areas = int(counts.sum()), self._areas(counts)
        # Two classes have one curve.
        known = [area for area in areas[self.classes == 2 :] if area is not None]
        classes = [
            {
                "class": number,
                "count": int(counts[number]),
                "precision": _ratio(right[number], chosen[number]),
                "recall": _ratio(right[number], counts[number]),
                "roc_auc": areas[number],
            }
            for number in np.flatnonzero(counts + chosen).tolist()
        ]
        mistakes = sorted((-n, pair) for pair, n in self._pairs.items() if pair[0] != pair[1])
        return {
            "accuracy": _ratio(right.sum(), total),
            "top5_accuracy": _ratio(self._in_top_five, total) if self.classes > 5 else None,
            "roc_auc": _ratio(math.fsum(known), len(known)),
            "loss": _ratio(self._loss, total),
            "classes": classes,
            "mistakes": [{"class": a, "predicted": b, "count": -n} for n, (a, b) in mistakes],
        }

    def _areas(self, counts: np.ndarray) -> list[float | None]:
        """For each class, how often one of its instances outscores another. A tie counts half."""
        total, step = len(self._labels), max(_NUMBERS_AT_ONCE // max(self.classes, 1), 256)

        def chunks() -> Any:
            for first in range(0, total, step):
                indices = np.arange(first, min(first + step, total))
                yield self._scores[indices], self._labels[indices]

        own = {number: np.empty(counts[number]) for number in np.flatnonzero(counts).tolist()}
        left, wins = counts.copy(), np.zeros(self.classes)
        for scores, labels in chunks():
            for number in np.unique(labels).tolist():
                found = scores[labels == number, number]
                own[number][left[number] - len(found) : left[number]] = found
                left[number] -= len(found)
        for ranked in own.values():
            ranked.sort()
        for scores, labels in chunks():
            for number, ranked in own.items():
                others = scores[labels != number, number]
                below = (np.searchsorted(ranked, others, side).sum() for side in ("left", "right"))
                wins[number] += len(ranked) * len(others) - sum(below) / 2
        return [_ratio(won, n * (total - n)) for won, n in zip(wins, counts.tolist(), strict=True)]


class Moments:
    """The mean and the variance of each column, over all the rows so far."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.variance: Any = 0.0

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(0, float) - self.mean
        earlier = (1 - share) * (self.variance + share * shift**2)
        self.mean, self.variance = self.mean + share * shift, earlier + share * rows.var(0, float)


class ErrorTally:
    """For outputs that are measurements."""

    def __init__(self) -> None:
        self._labels, self._squared, self._absolute = Moments(), 0.0, 0.0

    def add(self, outputs: Any, labels: Any) -> None:
        outputs, labels = (np.asarray(values_of(x), float) for x in (outputs, labels))
        if outputs.size != labels.size or len(outputs) != len(labels):
            shapes = f"{list(labels.shape)}, and the output {list(outputs.shape)}"
            raise FeedError(f"the labels have the shape {shapes}")
        self._labels.add(labels := labels.reshape(len(labels), -1))
        errors = outputs.reshape(labels.shape) - labels
        self._squared += float(np.square(errors).mean(1).sum())
        self._absolute += float(np.abs(errors).mean(1).sum())

    def report(self) -> dict[str, Any]:
        mse, mae = self._squared / self._labels.count, self._absolute / self._labels.count
        unexplained = _ratio(mse, np.mean(self._labels.variance))
        return {"mse": mse, "mae": mae, "r2": None if unexplained is None else 1 - unexplained}


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
