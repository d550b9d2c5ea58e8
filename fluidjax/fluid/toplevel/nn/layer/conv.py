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

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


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
        self._data_format = data_format or ("NCL", "NCHW", "NCDHW")[self._rank - 1]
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
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        window = self._stride, padding, self._dilation, self._groups
        return convolve(x, self.weight, self.bias, *window, self._data_format)


class Conv1D(_Convolution):
    _rank = 1


class Conv2D(_Convolution):
    _rank = 2


class Conv3D(_Convolution):
    _rank = 3


class _Transposed(_Convolution):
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
        data_format: str | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, "zeros", weight_attr, bias_attr, data_format)
        self.output_padding = output_padding

    def _filters(self, attr: Any) -> Any:
        shape = [self._in_channels, self._out_channels // self._groups, *self._kernel_size]
        return self.create_parameter(shape, attr)

    def forward(self, x: Variable, output_size: Sizes | None = None) -> Variable:
        extra = self.output_padding if output_size is None else 0
        convolve: Any = (F.conv1d_transpose, F.conv2d_transpose, F.conv3d_transpose)[self._rank - 1]
        given = x, self.weight, self.bias, self._stride, self._padding, extra
        options = {"dilation": self._dilation, "groups": self._groups, "output_size": output_size}
        out: Variable = convolve(*given, data_format=self._data_format, **options)
        return out


class Conv1DTranspose(_Transposed):
    """Unlike the others, it takes `groups` before `dilation`."""

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, output_padding
        super().__init__(*sizes, dilation, groups, *args, **kwargs)


class Conv2DTranspose(_Transposed):
    _rank = 2


class Conv3DTranspose(_Transposed):
    _rank = 3
