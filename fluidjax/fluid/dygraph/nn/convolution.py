"""Layers that slide a window over images, volumes, sequences or trees."""

import math
from typing import Any, ClassVar

from fluidjax.fluid.dygraph.nn.base import OpLayer
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Normal
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.utils import Sizes, convert_to_list

__all__ = [
    "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Pool2D", "RowConv", "SequenceConv",
    "TreeConv",
]  # fmt: skip


class _Window(OpLayer):
    _rank: ClassVar[int]
    _type: str

    def _set_window(
        self,
        channels: int,
        filters: int,
        filter_size: Sizes,
        groups: int | None,
        use_cudnn: bool,
        **sizes: Sizes,
    ) -> list[int]:
        """Keep the settings under Fluid's names, which scripts that count operations read."""
        self._num_channels, self._num_filters, self._filter_size = channels, filters, filter_size
        self._groups, self._use_cudnn = groups or 1, use_cudnn
        if channels % self._groups:
            raise BuildError(f"{channels} channels cannot be dealt into {groups} groups")
        self._stride, self._padding, self._dilation = (
            convert_to_list(size, self._rank, name) for name, size in sizes.items()
        )
        return convert_to_list(filter_size, self._rank, "filter_size")

    def _convolve(self, input: Variable, **attrs: Any) -> Variable:
        attrs |= {"strides": self._stride, "paddings": self._padding, "dilations": self._dilation}
        attrs |= {"groups": self._groups, "use_cudnn": self._use_cudnn}
        return self._ops.op(self._type, "Output", Input=input, Filter=self.weight, **attrs)


class _Convolution(_Window):
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        window = self._set_window(
            num_channels, num_filters, filter_size, groups, use_cudnn, **sizes
        )
        one_per_group = num_channels == groups and num_filters % num_channels == 0
        is_depthwise = self._rank == 2 and one_per_group and not use_cudnn
        self._type = "depthwise_" * is_depthwise + f"conv{self._rank}d"
        he = Normal(0.0, math.sqrt(2 / (num_channels * math.prod(window))))
        shape = [num_filters, num_channels // self._groups, *window]
        self.weight = self._parameter(param_attr, shape, he)
        self.bias = self._bias(bias_attr, [num_filters])

    def forward(self, input: Variable) -> Variable:
        return self._finish(self._convolve(input), self.bias)


class Conv2D(_Convolution):
    """A convolution over NCHW images, then a bias and an activation."""

    _rank = 2


class Conv3D(_Convolution):
    """A convolution over NCDHW volumes, then a bias and an activation."""

    _rank = 3


class Conv2DTranspose(_Window):
    """The transpose of a convolution over images, then a bias and an activation."""

    _rank = 2

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        output_size: Sizes | None = None,
        padding: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        window = self._set_window(
            num_channels, num_filters, filter_size, groups, use_cudnn, **sizes
        )
        self._output_size = (
            [] if output_size is None else convert_to_list(output_size, 2, "output_size")
        )
        is_depthwise = num_channels == groups == num_filters and not use_cudnn
        self._type = "depthwise_" * is_depthwise + "conv2d_transpose"
        self.weight = self._parameter(
            param_attr, [num_channels, num_filters // self._groups, *window]
        )
        self.bias = self._bias(bias_attr, [num_filters])

    def forward(self, input: Variable) -> Variable:
        return self._finish(self._convolve(input, output_size=self._output_size), self.bias)


class Conv3DTranspose(_Window):
    """The transpose of a convolution over volumes.

    As in Fluid, its bias is added only if a `bias_attr` is given.
    """

    _rank, _type = 3, "conv3d_transpose"

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        padding: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        window = self._set_window(
            num_channels, num_filters, filter_size, groups, use_cudnn, **sizes
        )
        self._bias_attr = bias_attr
        self.weight = self._parameter(
            param_attr, [num_channels, num_filters // self._groups, *window]
        )
        self.bias = self._bias(bias_attr, [num_filters])

    def forward(self, input: Variable) -> Variable:
        return self._finish(self._convolve(input), self.bias if self._bias_attr else None)


class Pool2D(OpLayer):
    """The "max" or "avg" of each window of an image."""

    def __init__(
        self,
        pool_size: Sizes = -1,
        pool_type: str = "max",
        pool_stride: Sizes = 1,
        pool_padding: Sizes = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
    ) -> None:
        one_of("pool_type", pool_type, "max", "avg")
        if pool_size == -1 and not global_pooling:
            raise BuildError("pooling needs a pool_size, or global_pooling=True")
        super().__init__(None, "float32")
        self._attrs = {
            "pooling_type": pool_type,
            "ksize": convert_to_list(pool_size, 2, "pool_size"),
            "strides": convert_to_list(pool_stride, 2, "pool_stride"),
            "paddings": convert_to_list(pool_padding, 2, "pool_padding"),
            "global_pooling": global_pooling,
            "use_cudnn": use_cudnn,
            "ceil_mode": ceil_mode,
            "exclusive": exclusive,
        }

    def forward(self, input: Variable) -> Variable:
        return self._ops.op("pool2d", X=input, **self._attrs)


class SequenceConv(OpLayer):
    """A convolution along each sequence of a ragged input."""

    def __init__(
        self,
        name_scope: str,
        num_filters: int,
        filter_size: int = 3,
        filter_stride: int = 1,
        padding: Any = None,
        bias_attr: Any = None,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        super().__init__(act, "float32", name_scope)
        self._num_filters, self._param_attr, self._bias_attr = num_filters, param_attr, bias_attr
        self._context = {"contextStride": filter_stride, "contextStart": -(filter_size // 2)}
        self._context["contextLength"] = filter_size

    def _build_once(self, input: Variable) -> None:
        self._dtype, rows = input.dtype, self._context["contextLength"] * input.shape[1]
        self.weight = self._parameter(self._param_attr, [rows, self._num_filters])
        self.bias = self._bias(self._bias_attr, [self._num_filters])

    def forward(self, input: Variable) -> Variable:
        out = self._ops.op("sequence_conv", X=input, Filter=self.weight, **self._context)
        return self._finish(out, self.bias)


class RowConv(OpLayer):
    """For each feature, a weighted sum over a step and those that follow it."""

    def __init__(
        self,
        name_scope: str,
        future_context_size: int,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        super().__init__(act, "float32", name_scope)
        self._steps, self._param_attr = future_context_size + 1, param_attr

    def _build_once(self, input: Variable) -> None:
        self._dtype = input.dtype
        self.weight = self._parameter(self._param_attr, [self._steps, input.shape[1]])

    def forward(self, input: Variable) -> Variable:
        return self._finish(self._ops.op("row_conv", X=input, Filter=self.weight))


class TreeConv(OpLayer):
    """A convolution over each node and its descendants. It has a bias only given a `bias_attr`."""

    def __init__(
        self,
        feature_size: int,
        output_size: int,
        num_filters: int = 1,
        max_depth: int = 2,
        act: str | None = "tanh",
        param_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        self._max_depth = max_depth
        self.bias = self._bias(bias_attr or False, [num_filters])
        self.weight = self._parameter(param_attr, [feature_size, 3, output_size, num_filters])

    def forward(self, nodes_vector: Variable, edge_set: Variable) -> Variable:
        inputs = {"NodesVector": nodes_vector, "EdgeSet": edge_set, "Filter": self.weight}
        out = self._ops.op("tree_conv", max_depth=self._max_depth, **inputs)
        return self._finish(out, self.bias)
