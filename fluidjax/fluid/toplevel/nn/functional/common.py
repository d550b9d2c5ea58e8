"""Layers whose weights the caller brings, dropout, padding and resizing."""

from typing import Any

import numpy as np

from fluidjax.fluid import input as ids
from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import gather_tree, sequence_mask, temporal_shift, unfold
from fluidjax.fluid.layers.builder import Layer, apply, one_of
from fluidjax.fluid.layers.utils import convert_to_list
from fluidjax.fluid.toplevel import tensor
from fluidjax.fluid.toplevel.nn.functional.pooling import adaptive_avg_pool2d
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "affine_grid", "cosine_similarity", "dropout", "dropout2d", "embedding", "gather_tree",
    "grid_sample", "interpolate", "label_smooth", "linear", "one_hot", "pad", "pixel_shuffle",
    "sequence_mask", "temporal_shift", "unfold", "upsample",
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
    axis: Any = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: Name = None,
) -> Any:
    """With `axis`, the mask varies along those axes alone."""
    one_of("mode", mode, "upscale_in_train", "downscale_in_infer")
    mode = mode.replace("downscale", "downgrade")
    if axis is None:
        return layers.dropout(x, p, not training, None, name, mode)
    attrs: dict[str, Any] = {"is_test": not training, "dropout_implementation": mode}
    axes = np.ravel(axis).tolist()
    out, _ = new_op("dropout_nd", {"X": x}, "Out Mask", axis=axes, dropout_prob=float(p), **attrs)
    return out


def dropout2d(
    x: Variable, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: Name = None
) -> Any:
    return dropout(x, p, [0, data_format.index("C")], training)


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
    one_of("mode", mode := mode.lower(), "nearest", "bilinear", "bicubic", "area")
    if mode == "area":
        return adaptive_avg_pool2d(x, size, data_format)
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


def pixel_shuffle(
    x: Variable, upscale_factor: int, data_format: str = "NCHW", name: Name = None
) -> Any:
    return new_op("pixel_shuffle", {"X": x}, upscale_factor=upscale_factor, data_format=data_format)


def affine_grid(
    theta: Variable, out_shape: Any, align_corners: bool = True, name: Name = None
) -> Any:
    inputs, sizes = {"Theta": theta}, None
    if isinstance(out_shape, Variable):
        inputs["OutputShape"] = out_shape
    else:
        sizes = list(out_shape)
    return new_op("affine_grid", inputs, "Output", output_shape=sizes, align_corners=align_corners)


def grid_sample(
    x: Variable,
    grid: Variable,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: Name = None,
) -> Any:
    attrs: dict[str, Any] = {"padding_mode": padding_mode, "align_corners": align_corners}
    return new_op("grid_sampler", {"X": x, "Grid": grid}, "Output", mode=mode, **attrs)
