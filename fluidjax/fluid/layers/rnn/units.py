"""GRU and LSTM steps made of plain layers. Each makes its parameters when it is first called."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from fluidjax.fluid import unique_name
from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.framework import Parameter, Variable
from fluidjax.fluid.layers import nn, tensor
from fluidjax.fluid.param_attr import ParamAttr

Activation: TypeAlias = Callable[[Variable], Variable]


def suffixed(attr: Any, suffix: str) -> Any:
    """A ParamAttr like `attr`, with a longer name if it has one."""
    attr = copy.copy(ParamAttr._to_attr(attr))
    if attr and attr.name is not None:
        attr.name += suffix
    return attr


class _Unit(Layer):
    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: Any = "float32",
    ) -> None:
        unique_name.generate(name_scope)  # Fluid takes a number here, which later names show.
        super().__init__(f"{name_scope}/{type(self).__name__}", dtype)
        self._width = hidden_size
        self._param_attr, self._bias_attr = param_attr, bias_attr
        self._gate, self._activation = gate_activation or nn.sigmoid, activation or nn.tanh
        self._weights: list[Parameter] = []
        self._biases: list[Parameter] = []

    def _build(self, input: Variable, gates: dict[str, int]) -> None:
        """Make, once, a projection for each suffix of `gates`, to that many times the width."""
        if self._weights:
            return
        rows, make = input.shape[-1] + self._width, self._helper.create_parameter
        if rows < self._width:
            raise ValueError(f"{self.full_name()} needs to know the width of {input.name!r}")
        widths = [(suffix, count * self._width) for suffix, count in gates.items()]
        weight, bias, dtype = self._param_attr, self._bias_attr, self._dtype
        self._weights = [make(suffixed(weight, suffix), [rows, n], dtype) for suffix, n in widths]
        self._biases = [make(suffixed(bias, suffix), [n], dtype, True) for suffix, n in widths]
        for kind, parameters in ("weight", self._weights), ("bias", self._biases):
            for suffix, parameter in zip(gates, parameters, strict=True):
                self.add_parameter(f"{suffix}_{kind}", parameter)

    def _project(self, index: int, input: Variable, state: Variable) -> Variable:
        product = nn.matmul(tensor.concat([input, state], 1), self._weights[index])
        bias = self._biases[index]
        return product if bias is None else nn.elementwise_add(product, bias)


class BasicGRUUnit(_Unit):
    """A GRU step: `unit(input, hidden)` is the next hidden state."""

    def forward(self, input: Variable, pre_hidden: Variable) -> Variable:
        self._build(input, {"_gate": 2, "_candidate": 1})
        reset, keep = nn.split(self._gate(self._project(0, input, pre_hidden)), 2, dim=1)
        candidate = self._activation(self._project(1, input, reset * pre_hidden))
        return keep * pre_hidden + (1 - keep) * candidate


class BasicLSTMUnit(_Unit):
    """An LSTM step: `unit(input, hidden, cell)` is the next hidden and cell states.

    As in Fluid, the activations are sigmoid and tanh whatever is asked for.
    """

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype=dtype)
        if gate_activation not in (None, nn.sigmoid) or activation not in (None, nn.tanh):
            warnings.warn("an LSTM cell always uses sigmoid and tanh, as in Fluid", stacklevel=2)
        self._forget_bias = tensor.fill_constant([1], dtype, forget_bias)
        self._forget_bias.stop_gradient = False

    def forward(
        self, input: Variable, pre_hidden: Variable, pre_cell: Variable
    ) -> tuple[Variable, Variable]:
        self._build(input, {"": 4})
        admit, candidate, forget, emit = nn.split(self._project(0, input, pre_hidden), 4, dim=-1)
        kept = nn.elementwise_mul(
            pre_cell, self._gate(nn.elementwise_add(forget, self._forget_bias))
        )
        cell = nn.elementwise_add(kept, nn.elementwise_mul(self._gate(admit), nn.tanh(candidate)))
        return nn.tanh(cell) * self._gate(emit), cell
