"""`paddle.metric`."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import layers, metrics, missing
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.toplevel import tensor

__getattr__ = missing.explainer(__name__, "paddle.metric")


def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
    name: str | None = None,
) -> Variable:
    return layers.accuracy(input, label, k, correct, total)


class Metric(abc.ABC):
    """`compute` appends ops, `update` takes what they gave, and `accumulate` sums it up."""

    def compute(self, *args: Any) -> Any:
        return args

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def accumulate(self) -> Any: ...

    @abc.abstractmethod
    def reset(self) -> None: ...

    @abc.abstractmethod
    def name(self) -> Any: ...


class Accuracy(Metric):
    total: np.ndarray
    count: np.ndarray

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self._name = topk, name or "acc"
        self.reset()

    def compute(self, pred: Variable, label: Variable, *args: Any) -> Variable:
        """Whether each of the likeliest classes is the label, which may be one-hot."""
        if len(label.shape) == 1:
            label = tensor.unsqueeze(label, 1)
        elif label.shape[-1] != 1:
            label = tensor.argmax(label, -1, keepdim=True)
        likeliest = tensor.argsort(pred, descending=True)[..., : max(self.topk)]
        return layers.cast(tensor.equal(likeliest, layers.cast(label, "int64")), "float32")

    def update(self, correct: Any, *args: Any) -> Any:
        rows = np.reshape(correct, (-1, np.shape(correct)[-1]))
        hits = np.array([rows[:, :k].sum(dtype=float) for k in self.topk])
        self.total, self.count = self.total + hits, self.count + len(rows)
        return self._shares(hits, len(rows))

    def accumulate(self) -> Any:
        return self._shares(self.total, self.count)

    def _shares(self, hits: np.ndarray, count: Any) -> Any:
        return (hits / np.maximum(count, 1)).squeeze().tolist()

    def reset(self) -> None:
        self.total, self.count = np.zeros((2, len(self.topk)))

    def name(self) -> list[str]:
        return [f"{self._name}_top{k}" for k in self.topk] if max(self.topk) > 1 else [self._name]


class _OfFluid(metrics.MetricBase, Metric):
    def accumulate(self) -> Any:
        return self.eval()

    def name(self) -> str:
        return self._name


class Precision(metrics.Precision, _OfFluid):
    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def update(self, preds: Any, labels: Any) -> None:
        """A half counts as 1, where Fluid rounds it to 0."""
        super().update(np.floor(np.asarray(preds) + 0.5), labels)


class Recall(metrics.Recall, _OfFluid):
    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)


class Auc(metrics.Auc, _OfFluid):
    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        super().__init__(name, curve, num_thresholds)
