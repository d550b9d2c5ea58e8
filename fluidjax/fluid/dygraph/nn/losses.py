"""Losses as layers."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.dygraph.nn.base import OpLayer
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.loss import contrast_with_noise, noise_arguments
from fluidjax.fluid.layers.nn import arithmetic, shaping

__all__ = ["NCE", "BCELoss", "L1Loss", "MSELoss", "NLLLoss"]


class _Loss(OpLayer):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(None, "float32")
        one_of("reduction", reduction, "mean", "sum", "none")
        self.reduction = reduction

    def _reduced(self, losses: Variable) -> Variable:
        if self.reduction == "none":
            return losses
        return (arithmetic.reduce_sum if self.reduction == "sum" else arithmetic.reduce_mean)(
            losses
        )


class MSELoss(_Loss):
    """The squared differences: their "mean", their "sum", or "none" of these."""

    def forward(self, input: Variable, label: Variable) -> Variable:
        return self._reduced(arithmetic.elementwise_sub(input, label, act="square"))


class L1Loss(_Loss):
    """The absolute differences: their "mean", their "sum", or "none" of these."""

    def forward(self, input: Variable, label: Variable) -> Variable:
        return self._reduced(arithmetic.elementwise_sub(input, label, act="abs"))


class BCELoss(_Loss):
    """The binary cross entropy of probabilities, times any `weight`."""

    def __init__(self, weight: Variable | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weight

    def forward(self, input: Variable, label: Variable) -> Variable:
        losses = self._ops.op("bce_loss", X=input, Label=label)
        if self.weight is not None:
            losses = arithmetic.elementwise_mul(losses, self.weight)
        return self._reduced(losses)


class NLLLoss(_Loss):
    """Minus the log-probability, along axis 1, of each label. `weight` has one for each class."""

    def __init__(
        self, weight: Variable | None = None, reduction: str = "mean", ignore_index: int = -100
    ) -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index = weight, ignore_index

    def forward(self, input: Variable, label: Variable) -> Variable:
        places = list(input.shape[2:])
        # Fluid's op takes rows or images.
        is_reshaped = len(places) not in (0, 2)
        if is_reshaped:
            input, label = shaping.reshape(input, [0, 0, 1, -1]), shaping.reshape(label, [0, 1, -1])
        attrs = {"reduction": self.reduction, "ignore_index": self.ignore_index}
        inputs = {"X": input, "Label": label, "Weight": self.weight}
        out = self._ops.op("nll_loss", "Out Total_weight", **inputs, **attrs)
        return (
            shaping.reshape(out, [0, *places]) if is_reshaped and self.reduction == "none" else out
        )


class NCE(OpLayer):
    """Noise-contrastive estimation. It has a bias only if a `bias_attr` is given."""

    def __init__(
        self,
        num_total_classes: int,
        dim: int,
        sample_weight: Variable | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        num_neg_samples: int | None = None,
        sampler: str = "uniform",
        custom_dist: Sequence[float] | None = None,
        seed: int = 0,
        is_sparse: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(None, dtype)
        how = num_neg_samples, sampler, custom_dist, seed, is_sparse
        self._noise = noise_arguments(self._ops, int(num_total_classes), *how)
        self.weight = self._parameter(param_attr, [num_total_classes, dim])
        self.bias = self._bias(bias_attr or False, [num_total_classes, 1])

    def forward(
        self, input: Variable, label: Variable, sample_weight: Variable | None = None
    ) -> Variable:
        given = {"Input": input, "Label": label, "SampleWeight": sample_weight}
        weights = {"Weight": self.weight, "Bias": self.bias}
        return contrast_with_noise(self._ops, **given, **weights, **self._noise)
