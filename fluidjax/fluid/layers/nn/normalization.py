"""Layers that normalise activations or weights."""

import math
from collections.abc import Mapping
from typing import Any

from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Constant, Normal
from fluidjax.fluid.layers.builder import Layer, frozen, one_of
from fluidjax.fluid.param_attr import ParamAttr

__all__ = [
    "affine_channel", "batch_norm", "data_norm", "group_norm", "inplace_abn", "instance_norm",
    "l2_normalize", "layer_norm", "lrn", "spectral_norm",
]  # fmt: skip


def _channels(x: Variable, data_layout: str) -> list[int]:
    one_of("data_layout", data_layout, "NCHW", "NHWC")
    if len(x.shape) < 2:
        raise BuildError(f"{x.name!r} has the shape {x.shape}, and so no channels")
    return [x.shape[1 if data_layout == "NCHW" else -1]]


def _scale_and_bias(
    layer: Layer, shape: list[int], dtype: Any, param_attr: Any, bias_attr: Any
) -> dict[str, Any]:
    return {
        "Scale": layer.create_parameter(param_attr, shape, dtype, False, Constant(1.0)),
        "Bias": layer.create_parameter(bias_attr, shape, dtype, is_bias=True),
    }


def _statistics_dtype(x: Variable) -> VarType:
    return VarType.FP32 if x.dtype == VarType.FP16 else x.dtype


def _normalize_batch(
    layer: Layer,
    input: Variable,
    momentum: float | Variable,
    param_attr: Any,
    bias_attr: Any,
    in_place: bool,
    moving_mean_name: str | None,
    moving_variance_name: str | None,
    do_model_average_for_mean_and_var: bool,
    **arguments: Any,
) -> Variable:
    shape, dtype = _channels(input, arguments["data_layout"]), _statistics_dtype(input)
    arguments |= _scale_and_bias(layer, shape, dtype, param_attr, bias_attr)
    for slot, name, start in ("Mean", moving_mean_name, 0), ("Variance", moving_variance_name, 1):
        attr = ParamAttr(name, Constant(start), trainable=False)
        attr.do_model_average = do_model_average_for_mean_and_var
        moving = frozen(layer.create_parameter(attr, shape, dtype))
        arguments |= {slot: moving, f"{slot}Out": moving}
    arguments["MomentumTensor" if isinstance(momentum, Variable) else "momentum"] = momentum
    outputs, out = "SavedMean! SavedVariance! Y", input if in_place else None
    return layer.ops(layer.layer_type, outputs, X=input, Y=out, **arguments)[-1]


def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Normalise each channel over the batch, or in testing by its moving mean and variance."""
    arguments = dict(locals())
    layer = Layer("batch_norm", arguments.pop("name"), act=arguments.pop("act"))
    return layer.append_activation(_normalize_batch(layer, **arguments))


def inplace_abn(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
    act_alpha: float = 1.0,
) -> Variable:
    """`batch_norm` and an activation as one op, which overwrites its input."""
    arguments = dict(locals())
    one_of("act", act, None, "identity", "leaky_relu", "elu")
    arguments |= {"activation": arguments.pop("act"), "alpha": arguments.pop("act_alpha")}
    layer = Layer("inplace_abn", arguments.pop("name"))
    return _normalize_batch(layer, in_place=True, **arguments)


def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Variable:
    """Normalise each channel of each example."""
    layer, shape = Layer("instance_norm", name), _channels(input, "NCHW")
    affine = _scale_and_bias(layer, shape, _statistics_dtype(input), param_attr, bias_attr)
    outputs = "SavedMean! SavedVariance! Y"
    return layer.ops("instance_norm", outputs, X=input, epsilon=epsilon, **affine)[-1]


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Normalise over the axes from `begin_norm_axis` on."""
    layer, sizes = Layer("layer_norm", name, act=act), input.shape[begin_norm_axis:]
    attrs = param_attr if scale else False, bias_attr if shift else False
    shape = [max(math.prod(sizes), -1)]
    arguments = _scale_and_bias(layer, shape, input.dtype, *attrs)
    arguments |= {"epsilon": epsilon, "begin_norm_axis": begin_norm_axis}
    *_, out = layer.ops("layer_norm", "Mean! Variance! Y", X=input, **arguments)
    return layer.append_activation(out)


def _unnamed(layer: Layer, dtype: Any, *statistics: str) -> dict[str, Variable]:
    """Outputs that Fluid does not name after their layer."""
    return {slot: layer.create_variable(dtype=dtype, stop_gradient=True) for slot in statistics}


def group_norm(
    input: Variable,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Normalise each group of channels. There is a scale or a bias only if its attr is given."""
    layer, shape = Layer("group_norm", name, act=act), _channels(input, data_layout)
    arguments = _scale_and_bias(layer, shape, input.dtype, param_attr or False, bias_attr or False)
    arguments |= _unnamed(layer, input.dtype, "Mean", "Variance")
    arguments |= {"epsilon": epsilon, "groups": groups, "data_layout": data_layout}
    out = layer.create_variable(dtype=input.dtype)
    return layer.append_activation(layer.op("group_norm", "Y", X=input, Y=out, **arguments))


def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-05,
    param_attr: Mapping[str, float] | None = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """Normalise by running sums over all batches, whose first values `param_attr` may give."""
    layer, shape = Layer("data_norm", name, act=act), _channels(input, data_layout)
    given = param_attr if isinstance(param_attr, Mapping) else {}

    def parameter(suffix: str, start: float) -> Any:
        value = given.get(suffix.replace("square_sum", "square"), start)
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", Constant(value))
        return layer.create_parameter(attr, shape, input.dtype)

    learnt = {"scale_w": 1.0, "bias": 0.0} if enable_scale_and_shift else {}
    arguments = {slot: parameter(slot, start) for slot, start in learnt.items()}
    arguments["BatchSize"] = parameter("batch_size", 1e4)
    arguments["BatchSum"] = parameter("batch_sum", 0.0)
    arguments["BatchSquareSum"] = parameter("batch_square_sum", 1e4)
    arguments |= _unnamed(layer, input.dtype, "Means", "Scales")
    arguments |= {"epsilon": epsilon, "slot_dim": slot_dim if slot_dim > 0 else None}
    arguments |= {"sync_stats": sync_stats, "summary_decay_rate": summary_decay_rate}
    arguments["enable_scale_and_shift"] = enable_scale_and_shift
    out = input if in_place else layer.create_variable(dtype=input.dtype)
    return layer.append_activation(layer.op("data_norm", "Y", X=input, Y=out, **arguments))


def spectral_norm(
    weight: Variable,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    name: str | None = None,
) -> Variable:
    """`weight` divided by its largest singular value, as found by power iteration."""
    layer, rows = Layer("spectral_norm", name), weight.shape[dim]
    u, v = (
        frozen(layer.create_parameter(None, [size], weight.dtype, default_initializer=Normal()))
        for size in (rows, math.prod(weight.shape) // rows)
    )
    attrs = {"dim": dim, "power_iters": power_iters, "eps": eps}
    out = layer.create_variable(dtype=weight.dtype)
    return layer.op("spectral_norm", Weight=weight, U=u, V=v, Out=out, **attrs)


def l2_normalize(
    x: Variable, axis: int | None, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """`x` divided by its Euclidean norm along an axis."""
    axis = 0 if len(x.shape) == 1 else 1 if axis is None else axis
    return Layer("l2_normalize", name).op("norm", "Out Norm", X=x, axis=axis, epsilon=epsilon)


def lrn(
    input: Variable,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 0.0001,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Local response normalisation, over `n` neighbouring channels."""
    one_of("data_format", data_format, "NCHW", "NHWC")
    return Layer("lrn", name).ops_from("MidOut! Out", locals(), X=input)[-1]


def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """scale * x + bias, with one of each per channel."""
    layer = Layer("affine_channel", name, act=act)
    out = layer.op("affine_channel", X=x, Scale=scale, Bias=bias, data_layout=data_layout)
    return layer.append_activation(out)
