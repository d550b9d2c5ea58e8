"""A weighted mean, kept in Python."""

from typing import Any

from fluidjax.fluid.metrics import Accuracy

__all__ = ["WeightedAverage"]


class WeightedAverage:
    """The mean of the numbers or arrays added since the last `reset`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._mean = Accuracy()

    def add(self, value: Any, weight: Any) -> None:
        self._mean.update(value, weight)

    def eval(self) -> Any:
        if not self._mean.weight:
            raise ValueError("there is no average before the first value is added")
        return self._mean.eval()
