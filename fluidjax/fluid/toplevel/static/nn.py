"""`paddle.static.nn`: the layers that make their own parameters, and control flow."""

# ruff: noqa: F401, F403
from typing import Any

from fluidjax.fluid import layers, missing
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.input import embedding
from fluidjax.fluid.layers import (
    StaticRNN,
    batch_norm,
    bilinear_tensor_product,
    case,
    cond,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    create_parameter,
    crf_decoding,
    data_norm,
    group_norm,
    instance_norm,
    layer_norm,
    multi_box_head,
    nce,
    py_func,
    row_conv,
    spectral_norm,
    switch_case,
    while_loop,
)
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.sequence_lod import *

__getattr__ = missing.explainer(__name__, "paddle.static.nn")


def fc(
    x: Any,
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Variable:
    return layers.fc(x, size, num_flatten_dims, weight_attr, bias_attr, activation, name)


def prelu(
    x: Variable,
    mode: str,
    param_attr: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    if mode == "channel":
        one_of("data_format", data_format, "NC", "NCL", "NCHW", "NCDHW")
    return layers.prelu(x, mode, param_attr, name)
