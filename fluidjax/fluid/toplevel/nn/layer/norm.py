"""Fluid's layers that normalise, with the arguments of Paddle 2."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.dygraph.nn import normalization as fluid
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.param_attr import ParamAttr
from fluidjax.fluid.toplevel.nn.functional.norm import instance_norm
from fluidjax.fluid.toplevel.nn.layer.containers import Layer

__all__ = [
    "BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "InstanceNorm1D",
    "InstanceNorm2D", "InstanceNorm3D", "LayerNorm",
]  # fmt: skip

Name = str | None


def _or_fixed(attr: Any) -> Any:
    """Given False, these layers still make the parameter, which keeps its first value."""
    return ParamAttr(trainable=False) if attr is False else attr or ParamAttr()


class BatchNorm(fluid.BatchNorm, Layer):
    pass


class _BatchNorm(BatchNorm):
    """Uses the moving statistics after `eval`, in a program too."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: Name = None,
    ) -> None:
        layout = "NCHW" if data_format.startswith("NC") else "NHWC"
        attrs = _or_fixed(weight_attr), _or_fixed(bias_attr)
        super().__init__(num_features, None, False, momentum, epsilon, *attrs, data_layout=layout)
        self._asked = use_global_stats

    def forward(self, input: Variable) -> Variable:
        self._is_test, self._use_global_stats = not self.training, bool(self._asked)
        self._trainable_statistics = self._asked is False
        return super().forward(input)


class BatchNorm1D(_BatchNorm):
    pass


class BatchNorm2D(_BatchNorm):
    pass


class BatchNorm3D(_BatchNorm):
    pass


class _InstanceNorm(Layer):
    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: Name = None,
    ) -> None:
        super().__init__()
        self._options: dict[str, Any] = {"eps": epsilon, "data_format": data_format}
        self.scale = self.create_parameter([num_features], weight_attr, None, False, Constant(1))
        self.bias = self.create_parameter([num_features], bias_attr, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        return instance_norm(input, weight=self.scale, bias=self.bias, **self._options)


class InstanceNorm1D(_InstanceNorm):
    pass


class InstanceNorm2D(_InstanceNorm):
    pass


class InstanceNorm3D(_InstanceNorm):
    pass


class LayerNorm(fluid.LayerNorm, Layer):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: Name = None,
    ) -> None:
        super().__init__(normalized_shape, True, True, epsilon, weight_attr, bias_attr)


class GroupNorm(fluid.GroupNorm, Layer):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: Name = None,
    ) -> None:
        attrs = _or_fixed(weight_attr), _or_fixed(bias_attr)
        super().__init__(num_channels, num_groups, epsilon, *attrs, None, data_format)
