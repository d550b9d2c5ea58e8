"""Layers that normalise activations or weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.nn.base import OpLayer
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.enums import numpy_dtype
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Constant, Normal
from fluidjax.fluid.layers.builder import frozen, one_of
from fluidjax.fluid.param_attr import ParamAttr

__all__ = ["BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "SpectralNorm"]


class BatchNorm(OpLayer):
    """Normalises each channel over the batch while `training`, else by its moving statistics.

    `is_test` counts only in a program.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(act, np.promote_types(numpy_dtype(dtype), np.float32))
        self.weight = self._parameter(param_attr, [num_channels], Constant(1.0))
        self.bias = self._bias(bias_attr, [num_channels])
        if use_global_stats and getattr(param_attr, "learning_rate", 1) == 0:
            self.weight.stop_gradient = self.bias.stop_gradient = True

        def statistic(name: str | None, start: float) -> Variable:
            attr = ParamAttr(name, Constant(start), trainable=False)
            attr.do_model_average = do_model_average_for_mean_and_var
            return frozen(self._parameter(attr, [num_channels]))

        self._mean = statistic(moving_mean_name, 0)
        self._variance = statistic(moving_variance_name, 1)
        self._is_test, self._momentum, self._epsilon = is_test, momentum, epsilon
        self._data_layout, self._use_global_stats = data_layout, use_global_stats
        self._trainable_statistics = trainable_statistics

    def forward(self, input: Variable) -> Variable:
        mean, variance = self._mean, self._variance
        *_, out = self._ops.ops(
            "batch_norm",
            "SavedMean! SavedVariance! Y",
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            Mean=mean,
            Variance=variance,
            MeanOut=mean,
            VarianceOut=variance,
            momentum=self._momentum,
            epsilon=self._epsilon,
            is_test=not self.training if mode.tracer else self._is_test,
            data_layout=self._data_layout,
            use_global_stats=self._use_global_stats,
            trainable_statistics=self._trainable_statistics,
        )
        return self._finish(out)


class InstanceNorm(OpLayer):
    """Normalises each channel of each example."""

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(None, dtype)
        self._epsilon = epsilon
        self.scale = self._parameter(param_attr, [num_channels], Constant(1.0))
        self.bias = self._bias(bias_attr, [num_channels])

    def forward(self, input: Variable) -> Variable:
        arguments = {"X": input, "Scale": self.scale, "Bias": self.bias, "epsilon": self._epsilon}
        return self._ops.ops("instance_norm", "SavedMean! SavedVariance! Y", **arguments)[-1]


class LayerNorm(OpLayer):
    """Normalises over the last axes, which have the sizes `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        self._normalized_shape, self._epsilon = np.ravel(normalized_shape).tolist(), epsilon
        shape = [math.prod(self._normalized_shape)]
        self.weight = self._parameter(param_attr if scale else False, shape, Constant(1.0))
        self.bias = self._bias(bias_attr if shift else False, shape)

    def forward(self, input: Variable) -> Variable:
        shape, last = list(input.shape), self._normalized_shape
        if shape[-len(last) :] != last:
            raise BuildError(f"{self._full_name} needs a shape that ends in {last}, not {shape}")
        arguments = {"X": input, "Scale": self.weight, "Bias": self.bias, "epsilon": self._epsilon}
        arguments["begin_norm_axis"] = len(shape) - len(last)
        return self._finish(self._ops.ops("layer_norm", "Mean! Variance! Y", **arguments)[-1])


class GroupNorm(OpLayer):
    """Normalises each group of channels. It has a scale or a bias only if that attr is given."""

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        one_of("data_layout", data_layout, "NCHW", "NHWC")
        self._attrs = {"epsilon": epsilon, "groups": groups, "data_layout": data_layout}
        self.weight = self._parameter(param_attr or False, [channels], Constant(1.0))
        self.bias = self._bias(bias_attr or False, [channels])

    def forward(self, input: Variable) -> Variable:
        arguments = {"X": input, "Scale": self.weight, "Bias": self.bias, **self._attrs}
        return self._finish(self._ops.ops("group_norm", "Mean! Variance! Y", **arguments)[-1])


class SpectralNorm(OpLayer):
    """Divides a weight by its largest singular value, as power iteration finds it."""

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(None, dtype)
        self._attrs, rows = {"dim": dim, "power_iters": power_iters, "eps": eps}, weight_shape[dim]
        self.weight_u = frozen(self._parameter(None, [rows], Normal()))
        self.weight_v = frozen(self._parameter(None, [math.prod(weight_shape) // rows], Normal()))

    def forward(self, weight: Variable) -> Variable:
        vectors = {"U": self.weight_u, "V": self.weight_v}
        return self._ops.op("spectral_norm", Weight=weight, **vectors, **self._attrs)
