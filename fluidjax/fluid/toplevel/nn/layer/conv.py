"""Convolutions that keep their filters."""

import math
from typing import Any, ClassVar

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Normal
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.utils import Sizes, convert_to_list
from fluidjax.fluid.toplevel.nn import functional as F
from fluidjax.fluid.toplevel.nn.layer.containers import Layer

__all__ = ["Conv1D", "Conv2D", "Conv2DTranspose"]


class _Convolution(Layer):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        one_of("padding_mode", padding_mode, "zeros", "reflect", "replicate", "circular")
        if in_channels % groups:
            raise BuildError(f"{in_channels} channels cannot be dealt into {groups} groups")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = convert_to_list(kernel_size, self._rank, "kernel_size")
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._padding_mode = padding_mode
        self._data_format = data_format or ("NCL" if self._rank == 1 else "NCHW")
        self.weight = self._filters(weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def _filters(self, attr: Any) -> Any:
        shape = [self._out_channels, self._in_channels // self._groups, *self._kernel_size]
        he = Normal(0.0, math.sqrt(2 / (self._in_channels * math.prod(self._kernel_size))))
        return self.create_parameter(shape, attr, default_initializer=he)

    def forward(self, x: Variable) -> Variable:
        padding = self._padding
        if self._padding_mode != "zeros":
            sizes, padding = convert_to_list(padding, self._rank, "padding"), 0
            sides = [size for size in reversed(sizes) for _ in range(2)]
            x = F.pad(x, sides, self._padding_mode, data_format=self._data_format)
        convolve = F.conv1d if self._rank == 1 else F.conv2d
        window = self._stride, padding, self._dilation, self._groups
        return convolve(x, self.weight, self.bias, *window, self._data_format)


class Conv1D(_Convolution):
    _rank = 1


class Conv2D(_Convolution):
    _rank = 2


class Conv2DTranspose(_Convolution):
    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, "zeros", weight_attr, bias_attr, data_format)
        self.output_padding = output_padding

    def _filters(self, attr: Any) -> Any:
        shape = [self._in_channels, self._out_channels // self._groups, *self._kernel_size]
        return self.create_parameter(shape, attr)

    def forward(self, x: Variable, output_size: Sizes | None = None) -> Variable:
        extra = self.output_padding if output_size is None else 0
        window = self._stride, self._padding, extra, self._dilation, self._groups, output_size
        return F.conv2d_transpose(x, self.weight, self.bias, *window, self._data_format)
