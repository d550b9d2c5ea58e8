"""Cells, and `rnn`, which runs one along padded sequences."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import nn, sequence_lod, tensor
from fluidjax.fluid.layers.control_flow import StaticRNN
from fluidjax.fluid.layers.rnn.units import Activation, BasicGRUUnit, BasicLSTMUnit
from fluidjax.fluid.layers.utils import (
    assert_same_structure,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "rnn"]


@dataclasses.dataclass
class _Shape:
    """A list of sizes, as one leaf of a nest."""

    dims: list[int]


def _shapes(nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: _shapes(child) for key, child in nest.items()}
    if not any(map(is_sequence, nest)):
        return _Shape(list(nest) if nest[0] == -1 else [-1, *nest])
    children = [_shapes(child) for child in nest]
    return nest._make(children) if hasattr(nest, "_make") else type(nest)(children)


class RNNCell:
    """A step from inputs and states to outputs and new states, each a variable or a nest."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define `call`")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    @property
    def state_shape(self) -> Any:
        """The shapes of the states for one sequence."""
        raise NotImplementedError(f"{type(self).__name__} needs `state_shape`, or initial states")

    @property
    def state_dtype(self) -> Any:
        """One dtype for all the states, or a nest of them."""
        return "float32"

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = "float32",
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Constant states, for as many sequences as `batch_ref` has."""
        shapes = _shapes(self.state_shape if shape is None else shape)
        dtypes = flatten(self.state_dtype if dtype is None else dtype)
        dtypes *= len(flatten(shapes)) if len(dtypes) == 1 else 1
        fill = functools.partial(tensor.fill_constant_batch_size_like, flatten(batch_ref)[0])
        return map_structure(
            lambda shape, dtype: fill(shape.dims, dtype, init_value, batch_dim_idx),
            shapes,
            pack_sequence_as(shapes, dtypes),
        )


class GRUCell(RNNCell):
    """A GRU, whose output is its state."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: Any = "float32",
        name: str = "GRUCell",
    ) -> None:
        self.hidden_size = hidden_size
        self.gru_unit = BasicGRUUnit(
            name, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype
        )

    def call(self, inputs: Variable, states: Variable) -> tuple[Any, Any]:  # type: ignore[override]
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> Any:
        return [self.hidden_size]


class LSTMCell(RNNCell):
    """An LSTM, whose states are `[hidden, cell]`."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
        name: str = "LSTMCell",
    ) -> None:
        self.hidden_size = hidden_size
        self.lstm_unit = BasicLSTMUnit(
            name,
            hidden_size,
            param_attr,
            bias_attr,
            gate_activation,
            activation,
            forget_bias,
            dtype,
        )

    def call(self, inputs: Variable, states: Any) -> tuple[Any, Any]:  # type: ignore[override]
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> Any:
        return [[self.hidden_size], [self.hidden_size]]


def swap_batch_and_time(nest: Any) -> Any:
    return map_structure(lambda x: nn.transpose(x, [1, 0, *range(2, len(x.shape))]), nest)


def reverse_time(nest: Any) -> Any:
    return map_structure(lambda x: tensor.reverse(x, axis=[0]), nest)


def time_mask(lengths: Variable, steps: Variable, dtype: Any) -> Variable:
    """1 where a time-major batch like `steps` has real items, and 0 in its padding."""
    mask = sequence_lod.sequence_mask(lengths, maxlen=nn.shape(steps)[0], dtype=dtype)
    return nn.transpose(mask, [1, 0])


def blend(mask: Variable, if_one: Variable, if_zero: Variable) -> Variable:
    """Rows of one tensor or the other, as `mask` says."""
    return nn.elementwise_mul(if_one, mask, axis=0) - nn.elementwise_mul(if_zero, mask - 1, axis=0)


def _scanned(step: Callable[..., Any], inputs: Any, initial: Any, mask: Any) -> tuple[Any, Any]:
    loop = StaticRNN()
    with loop.step():
        items, states = map_structure(loop.step_input, inputs), map_structure(loop.memory, initial)
        outputs, after = step(items, states, lambda: loop.step_input(*mask))
        map_structure(loop.update_memory, states, after)
        loop.output(*flatten([outputs, after]))
    outputs, history = pack_sequence_as([outputs, after], loop.outputs)
    return outputs, map_structure(lambda x: x[-1], history)


def _unrolled(step: Callable[..., Any], inputs: Any, states: Any, mask: Any) -> tuple[Any, Any]:
    steps, reals = [], iter(nn.unstack(*mask) if mask else ())
    for items in zip(*map(nn.unstack, flatten(inputs)), strict=True):
        outputs, states = step(pack_sequence_as(inputs, items), states, reals.__next__)
        steps.append(outputs)
    return map_structure(lambda *items: nn.stack(items), *steps), states


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """A cell's outputs at every step, and its states at the end of each sequence."""
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(time_major))
    for state in flatten(initial_states):
        state.stop_gradient = False
    inputs, mask = inputs if time_major else swap_batch_and_time(inputs), []
    if sequence_length is not None:
        mask = [time_mask(sequence_length, flatten(inputs)[0], flatten(initial_states)[0].dtype)]
    if is_reverse:
        inputs, mask = reverse_time([inputs, mask])

    def step(items: Any, states: Any, real: Callable[[], Variable]) -> tuple[Any, Any]:
        outputs, after = cell.call(items, map_structure(lambda x: x, states), **kwargs)
        assert_same_structure(states, after)
        if mask:
            after = map_structure(functools.partial(blend, real()), after, states)
        return outputs, after

    scan = _unrolled if mode.tracer else _scanned
    outputs, final_states = scan(step, inputs, initial_states, mask)
    outputs = reverse_time(outputs) if is_reverse else outputs
    return outputs if time_major else swap_batch_and_time(outputs), final_states
