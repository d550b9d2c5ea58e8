"""Stacked GRUs and LSTMs over padded sequences, in one direction or both."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layers import nn, tensor
from fluidjax.fluid.layers.control_flow import StaticRNN
from fluidjax.fluid.layers.control_flow.blocks import appending_to, parent_of
from fluidjax.fluid.layers.rnn.cells import blend, reverse_time, swap_batch_and_time, time_mask
from fluidjax.fluid.layers.rnn.units import Activation, BasicGRUUnit, BasicLSTMUnit, suffixed

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm"]


@dataclasses.dataclass
class _Stack:
    """Layers of units. `initial` has an entry, perhaps None, for each state of a unit."""

    initial: list[Any]
    width: int
    depth: int
    dropout: float | None
    dropout_implementation: str

    def units(
        self, make: Callable[..., Any], name: str, both: bool, param_attr: Any, bias_attr: Any
    ) -> list[list[Any]]:
        """The units of each direction, named as in Fluid."""

        def unit(scope: str, tag: str, level: int) -> Any:
            attrs = (
                suffixed(param_attr, f"_{tag}_w_{level}"),
                suffixed(bias_attr, f"_{tag}_b_{level}"),
            )
            return make(f"{scope}_layers_{level}", *attrs)

        directions = [(name, "fw"), (f"{name}_reverse", "bw")][: 1 + both]
        return [[unit(*names, level) for level in range(self.depth)] for names in directions]

    def run(
        self, units: list[list[Any]], x: Variable, lengths: Variable | None, batch_first: bool
    ) -> tuple[Variable, ...]:
        x = swap_batch_and_time(x) if batch_first else x
        mask = [] if lengths is None else [time_mask(lengths, x, "float32")]
        shape = [self.depth, len(units), -1, self.width]
        initial = [state and nn.reshape(state, shape) for state in self.initial]
        out, *last = self._one_way(units[0], initial, 0, x, *mask)
        if len(units) == 2:
            back, *others = self._one_way(units[1], initial, 1, *reverse_time([x, *mask]))
            out = tensor.concat([out, reverse_time(back)], axis=2)
            last = [
                self._joined(pair, 1, 2 * self.depth) for pair in zip(last, others, strict=True)
            ]
        return swap_batch_and_time(out) if batch_first else out, *last

    def _joined(self, states: Sequence[Variable], axis: int, count: int) -> Variable:
        return nn.reshape(tensor.concat(states, axis), [count, -1, self.width])

    def _one_way(
        self, units: list[Any], initial: list[Any], direction: int, x: Variable, *mask: Variable
    ) -> list[Variable]:
        loop = StaticRNN()
        with loop.step():
            item, *real = map(loop.step_input, [x, *mask])
            for level, unit in enumerate(units):
                with appending_to(parent_of(item.block)):
                    firsts = [state and state[level, direction] for state in initial]
                before = [loop.memory(first, [-1, self.width], x) for first in firsts]
                after = listed(unit(item, *before))
                if real:
                    after = [blend(real[0], *pair) for pair in zip(after, before, strict=True)]
                for pair in zip(before, after, strict=True):
                    loop.update_memory(*pair)
                loop.output(*after)
                item = after[0]
                if self.dropout:
                    how = self.dropout_implementation
                    item = nn.dropout(item, self.dropout, dropout_implementation=how)
            loop.output(item)
        *histories, out = loop.outputs
        last, kinds = [history[-1] for history in histories], len(initial)
        return [out, *(self._joined(last[kind::kinds], 0, self.depth) for kind in range(kinds))]


def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    dtype: Any = "float32",
    name: str = "basic_gru",
) -> tuple[Variable, ...]:
    """The top layer's outputs, and the last state of each layer and direction."""

    def make(scope: str, weight: Any, bias: Any) -> BasicGRUUnit:
        return BasicGRUUnit(scope, hidden_size, weight, bias, gate_activation, activation, dtype)

    stack = _Stack([init_hidden], hidden_size, num_layers, dropout_prob, "downgrade_in_infer")
    units = stack.units(make, name, bidirectional, param_attr, bias_attr)
    return stack.run(units, input, sequence_length, batch_first)


def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    forget_bias: float = 1.0,
    dtype: Any = "float32",
    name: str = "basic_lstm",
) -> tuple[Variable, ...]:
    """The top layer's outputs, and the last hidden and cell states of each layer and direction."""

    def make(scope: str, weight: Any, bias: Any) -> BasicLSTMUnit:
        options = gate_activation, activation, forget_bias, dtype
        return BasicLSTMUnit(scope, hidden_size, weight, bias, *options)

    initial = [init_hidden, init_cell]
    stack = _Stack(initial, hidden_size, num_layers, dropout_prob, "upscale_in_train")
    units = stack.units(make, name, bidirectional, param_attr, bias_attr)
    return stack.run(units, input, sequence_length, batch_first)
