"""Layers whose weights the caller brings, dropout, pooling and resizing."""

from typing import Any

from fluidjax.fluid import input as ids
from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer, apply, one_of
from fluidjax.fluid.layers.utils import convert_to_list
from fluidjax.fluid.toplevel import tensor
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "cosine_similarity", "dropout",
    "embedding", "interpolate", "label_smooth", "linear", "max_pool2d", "normalize", "one_hot",
    "pad", "upsample",
]  # fmt: skip

Name = str | None


def linear(x: Variable, weight: Variable, bias: Variable | None = None, name: Name = None) -> Any:
    product = tensor.matmul(x, weight)
    return product if bias is None else tensor.add(product, bias)


def embedding(
    x: Variable,
    weight: Variable,
    padding_idx: int | None = None,
    sparse: bool = False,
    name: Name = None,
) -> Variable:
    padding = -1 if padding_idx is None else padding_idx % weight.shape[0]
    return apply("lookup_table_v2", name, W=weight, Ids=x, padding_idx=padding, is_sparse=sparse)


def one_hot(x: Variable, num_classes: Any, name: Name = None) -> Variable:
    return ids.one_hot(x, num_classes)


def label_smooth(
    label: Variable, prior_dist: Variable | None = None, epsilon: float = 0.1, name: Name = None
) -> Variable:
    return layers.label_smooth(label, prior_dist, epsilon, label.dtype, name)


def dropout(
    x: Variable,
    p: float = 0.5,
    axis: None = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: Name = None,
) -> Variable:
    one_of("axis", axis, None)
    one_of("mode", mode, "upscale_in_train", "downscale_in_infer")
    return layers.dropout(x, p, not training, None, name, mode.replace("downscale", "downgrade"))


def normalize(
    x: Variable, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: Name = None
) -> Variable:
    return tensor.divide(x, tensor.clip(tensor.norm(x, p, axis, keepdim=True), epsilon))


def cosine_similarity(x1: Variable, x2: Variable, axis: int = 1, eps: float = 1e-8) -> Variable:
    both, first, second = (
        tensor.sum(tensor.multiply(*pair), axis) for pair in ((x1, x2), (x1, x1), (x2, x2))
    )
    return tensor.divide(both, tensor.sqrt(tensor.clip(first * second, eps * eps)))


def pad(
    x: Variable,
    pad: Any,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    """`pad` has a pair for each axis from the first, or for each of an image's from the last."""
    if mode == "constant" and len(pad) == 2 * len(x.shape):
        return layers.pad(x, pad, value, name)
    # The op pads volumes, so the axes that `x` lacks are added in front of its own.
    channels_last = data_format.endswith("C")
    added = list(range(2 - channels_last, 7 - channels_last - len(x.shape)))
    attrs: dict[str, Any] = {
        "paddings": [*pad, *[0] * 2 * len(added)],
        "mode": mode,
        "value": float(value),
    }
    volume = layers.unsqueeze(x, added) if added else x
    padded = new_op(
        "pad3d", {"X": volume}, data_format="NDHWC" if channels_last else "NCDHW", **attrs
    )
    return layers.squeeze(padded, added) if added else padded


def max_pool2d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    one_of("return_mask", return_mask, False)
    options: dict[str, Any] = {"ceil_mode": ceil_mode, "name": name, "data_format": data_format}
    return layers.pool2d(x, kernel_size, "max", stride or kernel_size, padding, **options)


def avg_pool2d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    one_of("divisor_override", divisor_override, None)
    options: dict[str, Any] = {
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "data_format": data_format,
    }
    return layers.pool2d(
        x, kernel_size, "avg", stride or kernel_size, padding, name=name, **options
    )


def adaptive_avg_pool2d(
    x: Variable, output_size: Any, data_format: str = "NCHW", name: Name = None
) -> Variable:
    attrs = {"ksize": convert_to_list(output_size, 2, "output_size"), "data_format": data_format}
    return apply("pool2d", name, X=x, pooling_type="avg", adaptive=True, **attrs)


def adaptive_max_pool2d(
    x: Variable, output_size: Any, return_mask: bool = False, name: Name = None
) -> Any:
    found = layers.adaptive_pool2d(x, output_size, "max", require_index=True, name=name)
    return found if return_mask else found[0]


def interpolate(
    x: Variable,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
    name: Name = None,
) -> Any:
    one_of("mode", mode := mode.lower(), "nearest", "bilinear", "bicubic")
    attrs: dict[str, Any] = {
        "align_corners": align_corners,
        "align_mode": align_mode,
        "data_layout": data_format,
    }
    inputs: dict[str, Any] = {"X": x}
    if size is None:
        attrs["scale"] = convert_to_list(scale_factor, 2, "scale_factor", float)
    else:
        inputs |= Layer("interpolate").integers(size, "sizes", "OutSize", "SizeTensor")
        attrs["out_h"], attrs["out_w"] = inputs.pop("sizes", (-1, -1))
    return new_op(f"{mode}_interp_v2", inputs, "Out", interp_method=mode, **attrs)


upsample = interpolate
