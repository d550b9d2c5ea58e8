"""LSTMs and GRUs that are one op, for a whole sequence or for one step."""

import warnings
from typing import Any

from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.initializer import Initializer
from fluidjax.fluid.layers import nn, tensor
from fluidjax.fluid.layers.builder import Layer

__all__ = ["dynamic_gru", "dynamic_lstm", "dynamic_lstmp", "gru_unit", "lstm", "lstm_unit"]


def _check_width(layer: Layer, what: str, x: Variable | None, width: int) -> None:
    if x is not None and x.shape and x.shape[-1] not in (width, -1):
        raise ValueError(
            f"the {what} of {layer.name} must be {width} wide, but {x.name!r} is {list(x.shape)}"
        )


def _lstm_bias(layer: Layer, attr: Any, width: int, peepholes: bool, dtype: Any) -> Any:
    """A bias for each gate, followed by the three peephole weights."""
    if attr is False:
        raise ValueError(f"{layer.name} needs a bias, so bias_attr cannot be False")
    return layer.create_parameter(attr, [1, (7 if peepholes else 4) * width], dtype, is_bias=True)


def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, ...]:
    """The hidden and cell states along sequences projected to `size`, 4 times their width."""
    layer, width = Layer("lstm", name), size // 4
    _check_width(layer, "input", input, 4 * width)
    _check_width(layer, "h_0", h_0, width)
    _check_width(layer, "c_0", c_0, width)
    return layer.ops_from(
        "Hidden Cell BatchGate BatchCellPreAct",
        locals(),
        Weight=layer.create_parameter(param_attr, [width, 4 * width], dtype),
        Bias=_lstm_bias(layer, bias_attr, width, use_peepholes, dtype),
    )[:2]


def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Variable, ...]:
    """As `dynamic_lstm`, with the hidden state projected to `proj_size`."""
    layer, width = Layer("lstmp", name), size // 4
    _check_width(layer, "input", input, 4 * width)
    _check_width(layer, "h_0", h_0, proj_size)
    _check_width(layer, "c_0", c_0, width)
    if min(cell_clip or 0, proj_clip or 0) < 0:
        raise ValueError(f"the cell_clip and proj_clip of {layer.name} cannot be negative")
    # Fluid declares a third variable, which it never uses. The later ones are numbered after it.
    projection, cell, _ = (layer.temporary(dtype) for _ in range(3))
    return layer.ops_from(
        "Projection Cell BatchHidden BatchGate BatchCellPreAct",
        locals(),
        Weight=layer.create_parameter(param_attr, [proj_size, 4 * width], dtype),
        ProjWeight=layer.create_parameter(param_attr, [width, proj_size], dtype),
        Bias=_lstm_bias(layer, bias_attr, width, use_peepholes, dtype),
        Projection=projection,
        Cell=cell,
    )[:2]


def _gru_parameters(
    layer: Layer, input: Variable, width: int, param_attr: Any, bias_attr: Any
) -> dict[str, Any]:
    _check_width(layer, "input", input, 3 * width)
    return {
        "Weight": layer.create_parameter(param_attr, [width, 3 * width], input.dtype),
        "Bias": layer.create_parameter(bias_attr, [1, 3 * width], input.dtype, is_bias=True),
    }


def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """The states, `size` wide, along sequences already projected to 3 times that."""
    layer = Layer("gru")
    _check_width(layer, "h_0", h_0, size)
    return layer.ops_from(
        "Hidden BatchGate BatchResetHiddenPrev BatchHidden",
        locals(),
        **_gru_parameters(layer, input, size, param_attr, bias_attr),
        activation=candidate_activation,
    )[0]


def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, ...]:
    """One step of a GRU a third as wide as `size`: the new state, the reset old one, the gates."""
    if (activation, gate_activation) != ("tanh", "sigmoid"):
        # Weights trained by Fluid were trained with these, whatever the script asked for.
        warnings.warn("gru_unit always uses tanh and sigmoid, as in Fluid 1.8.5", stacklevel=2)
    layer = Layer("gru_unit")
    return layer.ops(
        "gru_unit",
        "Gate ResetHiddenPrev Hidden",
        Input=input,
        HiddenPrev=hidden,
        **_gru_parameters(layer, input, size // 3, param_attr, bias_attr),
        origin_mode=origin_mode,
    )[::-1]


def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """One step of an LSTM, its projection included: the new hidden and cell states."""
    layer = Layer("lstm_unit", name)
    for x in (x_t, hidden_t_prev, cell_t_prev):
        if len(x.shape) != 2:
            raise ValueError(f"lstm_unit takes matrices, but {x.name!r} is {list(x.shape)}")
    _check_width(layer, "hidden state", hidden_t_prev, width := cell_t_prev.shape[1])
    joined = tensor.concat([x_t, hidden_t_prev], axis=1)
    gates = nn.fc(joined, 4 * width, param_attr=param_attr, bias_attr=bias_attr)
    return layer.ops("lstm_unit", "C H", X=gates, C_prev=cell_t_prev, forget_bias=forget_bias)[::-1]


def lstm(
    input: Variable,
    init_h: Variable,
    init_c: Variable,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Initializer | None = None,
    seed: int = -1,
) -> tuple[Variable, ...]:
    """Stacked LSTMs with cuDNN's flat weights: all outputs, and the last hidden and cell states."""
    layer, directions = Layer("cudnn_lstm", name), 2 if is_bidirec else 1
    widths = [input.shape[-1]] + [directions * hidden_size] * (num_layers - 1)
    # Each gate has a matrix and a bias for the input, and the same for the state.
    size = directions * sum(4 * hidden_size * (width + hidden_size + 2) for width in widths)
    return layer.ops_from(
        "Out last_h last_c",
        locals(),
        W=layer.create_parameter(None, [size], input.dtype, False, default_initializer),
        Cache=layer.create_variable(VarType.RAW, persistable=True, stop_gradient=True),
        input_size=widths[0],
    )
