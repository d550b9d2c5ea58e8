"""Layers that pool regions of interest to a fixed size."""

from collections.abc import Sequence

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.layers.utils import convert_to_list

__all__ = ["deformable_roi_pooling", "prroi_pool", "psroi_pool", "roi_align", "roi_pool"]


def roi_pool(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Variable | None = None,
) -> Variable:
    """The maximum in each bin of each region."""
    return Layer("roi_pool").ops_from("Out Argmax:int32", locals(), X=input)[0]


def roi_align(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Variable | None = None,
) -> Variable:
    """The mean of interpolated samples in each bin of each region."""
    return Layer("roi_align", name).ops_from("Out", locals(), X=input)[0]


def psroi_pool(
    input: Variable,
    rois: Variable,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    name: str | None = None,
) -> Variable:
    """The mean in each bin of each region, over channels that belong to that bin."""
    return Layer("psroi_pool", name).ops_from("Out", locals(), X=input)[0]


def prroi_pool(
    input: Variable,
    rois: Variable,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    batch_roi_nums: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The exact mean of the interpolated image over each bin of each region."""
    return Layer("prroi_pool", name).ops_from("Out", locals(), X=input)[0]


def deformable_roi_pooling(
    input: Variable,
    rois: Variable,
    trans: Variable,
    no_trans: bool = False,
    spatial_scale: float = 1.0,
    group_size: int | Sequence[int] = (1, 1),
    pooled_height: int = 1,
    pooled_width: int = 1,
    part_size: int | Sequence[int] | None = None,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
    position_sensitive: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean of samples in each bin of each region, with the bins moved by `trans`."""
    group_size = convert_to_list(group_size, 2, "group_size")
    part_size = convert_to_list(part_size or (pooled_height, pooled_width), 2, "part_size")
    width = input.shape[1] // (pooled_height * pooled_width if position_sensitive else 1)
    layer = Layer("deformable_psroi_pooling", name)
    return layer.ops_from("Output TopCount:int32", locals(), output_dim=width)[0]
