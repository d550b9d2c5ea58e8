"""Small networks made of layers."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.utils import Sizes

__all__ = [
    "glu",
    "img_conv_group",
    "scaled_dot_product_attention",
    "sequence_conv_pool",
    "simple_img_conv_pool",
]


def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    pool_size: Sizes,
    pool_stride: Sizes,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Sizes = 1,
    conv_padding: Any = 0,
    conv_dilation: Sizes = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    """A convolution, then pooling."""
    window = filter_size, conv_stride, conv_padding, conv_dilation, conv_groups
    x = layers.conv2d(input, num_filters, *window, param_attr, bias_attr, use_cudnn, act)
    return layers.pool2d(
        x, pool_size, pool_type, pool_stride, pool_padding, global_pooling, use_cudnn
    )


def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: Sizes,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0.0,
    pool_stride: Sizes = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """A block of VGG: convolutions, perhaps with batch norm and dropout, then pooling."""

    def per_layer(setting: Any) -> Sequence[Any]:
        values = setting if isinstance(setting, list | tuple) else [setting] * len(conv_num_filter)
        if len(values) != len(conv_num_filter):
            raise BuildError(f"{setting} should have one entry for each of {conv_num_filter}")
        return values

    settings = conv_num_filter, conv_filter_size, conv_padding, param_attr
    regularisation = conv_with_batchnorm, conv_batchnorm_drop_rate
    x = input
    for filters, size, padding, attr, normalised, rate in zip(
        *map(per_layer, (*settings, *regularisation)), strict=True
    ):
        act = None if normalised else conv_act
        x = layers.conv2d(x, filters, size, 1, padding, 1, None, attr, None, use_cudnn, act)
        if normalised:
            x = layers.batch_norm(x, conv_act)
            x = layers.dropout(x, rate) if rate > 1e-5 else x
    return layers.pool2d(x, pool_size, pool_type, pool_stride, use_cudnn=use_cudnn)


def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Variable:
    """A convolution along each sequence, then pooling over it."""
    options = {"param_attr": param_attr, "bias_attr": bias_attr, "act": act}
    features = layers.sequence_conv(input, num_filters, filter_size, **options)
    return layers.sequence_pool(features, pool_type)


def glu(input: Variable, dim: int = -1) -> Variable:
    """The first half along an axis, gated by the sigmoid of the second."""
    values, gates = layers.split(input, 2, dim)
    return layers.elementwise_mul(values, layers.sigmoid(gates))


def scaled_dot_product_attention(
    queries: Variable,
    keys: Variable,
    values: Variable,
    num_heads: int = 1,
    dropout_rate: float = 0.0,
) -> Variable:
    """Attention over [batch, time, width] inputs. With several heads, each is projected first."""
    inputs = [queries, keys, values]
    if any(len(x.shape) != 3 or x.shape[-1] % num_heads for x in inputs):
        shapes = [x.shape for x in inputs]
        raise BuildError(f"{shapes} must be [batch, time, width], in {num_heads} equal heads")

    def by_head(x: Variable) -> Variable:
        batch, time, width = x.shape
        heads = layers.reshape(x, [batch, time, num_heads, width // num_heads])
        return layers.transpose(heads, [0, 2, 1, 3])

    if num_heads > 1:
        inputs = [by_head(x) for x in [layers.fc(x, x.shape[-1], 2) for x in inputs]]
    q, k, v = inputs
    scores = layers.matmul(layers.scale(q, k.shape[-1] ** -0.5), k, transpose_y=True)
    rows = layers.reshape(scores, [-1, scores.shape[-1]], act="softmax")
    weights = layers.reshape(rows, scores.shape)
    mixed = layers.matmul(layers.dropout(weights, dropout_rate) if dropout_rate else weights, v)
    if num_heads == 1:
        return mixed
    mixed = layers.transpose(mixed, [0, 2, 1, 3])
    return layers.reshape(mixed, [*mixed.shape[:2], values.shape[-1]])
