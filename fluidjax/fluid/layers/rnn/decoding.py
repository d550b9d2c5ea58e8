"""`dynamic_decode`: stepping a decoder until all its sequences have ended."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.layers import control_flow, nn, tensor
from fluidjax.fluid.layers.builder import frozen
from fluidjax.fluid.layers.control_flow import array_read, array_write, blocks
from fluidjax.fluid.layers.rnn.cells import blend, swap_batch_and_time
from fluidjax.fluid.layers.utils import map_structure

__all__ = ["Decoder", "dynamic_decode"]


class Decoder:
    """What `dynamic_decode` steps."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Variable]:
        """The first inputs and states, and which sequences have already ended."""
        raise NotImplementedError(f"{type(self).__name__} must define `initialize`")

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, the next states and inputs, and which sequences end here."""
        raise NotImplementedError(f"{type(self).__name__} must define `step`")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """The results, from the time-major outputs and the last states. Optional."""
        raise NotImplementedError


class _Overwritten:
    """A nest that a loop carries in place."""

    def __init__(self, first: Any, time: Variable) -> None:
        self._nest = first

    def read(self) -> Any:
        return map_structure(lambda x: x, self._nest)

    def write(self, nest: Any) -> None:
        map_structure(tensor.assign, nest, self._nest)


class _Recorded:
    """A nest that a loop carries in tensor arrays, so that gradients can go back through it."""

    def __init__(self, first: Any, time: Variable) -> None:
        self._time, self._arrays = time, map_structure(lambda x: array_write(x, time), first)

    def read(self) -> Any:
        return map_structure(lambda array: array_read(array, self._time), self._arrays)

    def write(self, nest: Any) -> None:
        map_structure(lambda x, array: array_write(x, self._time, array), nest, self._arrays)


class _Replaced(_Overwritten):
    """A nest that a Python loop carries."""

    def write(self, nest: Any) -> None:
        self._nest = nest


def _unless_ended(ended: Variable, old: Variable, new: Variable) -> Variable:
    if old.dtype == VarType.BOOL:
        numbers = [tensor.cast(x, "float32") for x in (old, new)]
        return tensor.cast(_unless_ended(ended, *numbers), "bool")
    return blend(frozen(tensor.cast(ended, old.dtype)), old, new)


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """A decoder's outputs and last states, and the lengths if asked for.

    As in Fluid, there are up to `max_step_num + 1` steps. With `impute_finished`, a sequence that
    has ended keeps its states. `is_test` saves memory, but allows no gradients.
    """
    first_inputs, first_states, ended = decoder.initialize(inits)
    time = tensor.fill_constant([1], "int64", 0)
    running = nn.logical_not(nn.reduce_all(frozen(ended)))
    limit = None if max_step_num is None else tensor.fill_constant([1], "int64", max_step_num)
    loop = control_flow.While(running, is_test)
    lengths = frozen(tensor.cast(tensor.zeros_like(ended), "int64"))
    carrier = _Replaced if mode.tracer else _Overwritten if is_test else _Recorded
    inputs, states = carrier(first_inputs, time), carrier(first_states, time)

    def turn(keep: Callable[[Any], Any]) -> Any:
        items, before = inputs.read(), states.read()
        outputs, after, next_items, ends = decoder.step(time, items, before, **kwargs)
        ends = nn.logical_or(ends, ended)
        longer = nn.elementwise_add(lengths, tensor.cast(nn.logical_not(ended), lengths.dtype))
        if impute_finished:
            after = map_structure(lambda *pair: _unless_ended(ended, *pair), before, after)
        kept = keep(outputs)
        control_flow.increment(time)
        inputs.write(next_items)
        states.write(after)
        tensor.assign(ends, ended)
        tensor.assign(longer, lengths)
        unfinished = nn.logical_not(nn.reduce_all(ended), running if limit is None else None)
        if limit is not None:
            nn.logical_and(unfinished, control_flow.less_equal(time, limit), running)
        return kept

    def in_arrays(outputs: Any) -> Any:
        with blocks.appending_to(blocks.parent_of(body)):
            arrays = map_structure(lambda x: control_flow.create_array(x.dtype), outputs)
        map_structure(lambda x, array: array_write(x, time, array), outputs, arrays)
        return arrays

    def stacked(array: Variable) -> Variable:
        return tensor.tensor_array_to_tensor(array, axis=0, use_stack=True)[0]

    if mode.tracer:
        steps = []
        while running:
            steps.append(turn(functools.partial(map_structure, tensor.assign)))
        outputs = map_structure(lambda *items: nn.stack(items), *steps)
    else:
        with loop.block() as body:
            arrays = turn(in_arrays)
        outputs = map_structure(stacked, arrays)
    last = states.read()
    with contextlib.suppress(NotImplementedError):
        outputs, last = decoder.finalize(outputs, last, lengths)
    outputs = outputs if output_time_major else swap_batch_and_time(outputs)
    return (outputs, last, lengths) if return_length else (outputs, last)
