"""Learning rates that change with the step, which all schedules of a program count together."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph import learning_rate_scheduler as schedulers
from fluidjax.fluid.framework import Variable, default_main_program
from fluidjax.fluid.layers.builder import apply
from fluidjax.fluid.layers.control_flow import Switch
from fluidjax.fluid.layers.nn import autoincreased_step_counter
from fluidjax.fluid.layers.tensor import assign, cast, create_global_var, fill_constant

__all__ = [
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

Arguments = ParamSpec("Arguments")


def _schedule(
    scheduler: Callable[..., Any],
) -> Callable[[Callable[Arguments, Variable]], Callable[Arguments, Any]]:
    """In dygraph mode, return `scheduler` of the same arguments.

    Otherwise give the ops the role of a schedule, so that a clone for testing leaves them out.
    """

    def decorate(function: Callable[Arguments, Variable]) -> Callable[Arguments, Any]:
        @functools.wraps(function)
        def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            if mode.tracer:
                return scheduler(**inspect.signature(function).bind(*args, **kwargs).arguments)
            with default_main_program()._lr_schedule_guard():
                return function(*args, **kwargs)

        return guarded

    return decorate


def _decay_step_counter(begin: int = 0) -> Variable:
    return cast(autoincreased_step_counter("@LR_DECAY_COUNTER@", begin), "float32")


def _periods(length: float, whole: bool) -> Variable:
    """How many periods of `length` steps have passed."""
    periods = _decay_step_counter() / length
    return apply("floor", X=periods) if whole else periods


def _constant(value: float, force_cpu: bool = False) -> Variable:
    return fill_constant([1], "float32", float(value), force_cpu)


@_schedule(schedulers.NoamDecay)
def noam_decay(d_model: float, warmup_steps: float, learning_rate: float = 1.0) -> Variable:
    """A linear rise over `warmup_steps`, then a fall as the inverse root of the step."""
    step = _decay_step_counter(begin=1)
    falling, rising = step**-0.5, warmup_steps**-1.5 * step
    rate: Variable = learning_rate * d_model**-0.5 * apply("elementwise_min", X=falling, Y=rising)
    return rate


@_schedule(schedulers.ExponentialDecay)
def exponential_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """Multiplied by `decay_rate` every `decay_steps`: at once if `staircase`, else gradually."""
    return learning_rate * decay_rate ** _periods(decay_steps, staircase)


@_schedule(schedulers.NaturalExpDecay)
def natural_exp_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """Multiplied by `exp(-decay_rate)` every `decay_steps`."""
    return learning_rate * apply("exp", X=-decay_rate * _periods(decay_steps, staircase))


@_schedule(schedulers.InverseTimeDecay)
def inverse_time_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """Divided by a number that starts at 1, and grows by `decay_rate` every `decay_steps`."""
    return learning_rate / (1 + decay_rate * _periods(decay_steps, staircase))


@_schedule(schedulers.PolynomialDecay)
def polynomial_decay(
    learning_rate: float,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Variable:
    """A fall to `end_learning_rate` over `decay_steps`; with `cycle`, over its next multiple."""
    step = _decay_step_counter()
    if cycle:
        cycles = apply("ceil", X=step / decay_steps)
        zero, one = _constant(0), _constant(1)
        with Switch() as switch, switch.case(step == zero):
            assign(one, cycles)
        progress = step / (decay_steps * cycles)
    else:
        progress = apply("elementwise_min", X=step, Y=_constant(decay_steps)) / decay_steps
    return (learning_rate - end_learning_rate) * (1 - progress) ** power + end_learning_rate


@_schedule(functools.partial(schedulers.PiecewiseDecay, begin=0))
def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Variable:
    """`values[i]` before the step `boundaries[i]`, and the last value from then on."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need one more value, not {len(values)}")
    step = _decay_step_counter()
    rate = create_global_var([1], 0.0, "float32", persistable=True, name="learning_rate")
    with Switch() as switch:
        for boundary, value in zip(boundaries, values, strict=False):
            end, before = _constant(boundary, force_cpu=True), _constant(value)
            with switch.case(step < end):
                assign(before, rate)
        last = _constant(values[-1])
        with switch.default() if len(boundaries) else contextlib.nullcontext():
            assign(last, rate)
    return rate


@_schedule(schedulers.CosineDecay)
def cosine_decay(learning_rate: float, step_each_epoch: int, epochs: int) -> Variable:
    """Half a cosine wave, down to zero over `epochs`, in one stair for each."""
    angle = _periods(step_each_epoch, whole=True) * math.pi / epochs
    return learning_rate * 0.5 * (apply("cos", X=angle) + 1)


@_schedule(schedulers.LinearLrWarmup)
def linear_lr_warmup(
    learning_rate: float | Variable, warmup_steps: int, start_lr: float, end_lr: float
) -> Variable:
    """A straight line from `start_lr` to `end_lr` over `warmup_steps`, then `learning_rate`."""
    dtype = learning_rate.dtype if isinstance(learning_rate, Variable) else "float32"
    rate = create_global_var([1], 0.0, dtype, persistable=True, name="learning_rate_warmup")
    step = _decay_step_counter()
    with Switch() as switch:
        with switch.case(step < warmup_steps):
            # With no warm-up this branch is never taken, but it is still built.
            progress = step / float(warmup_steps or 1)
            assign(start_lr + (float(end_lr) - float(start_lr)) * progress, rate)
        with switch.default():
            is_variable = isinstance(learning_rate, Variable)
            assign(learning_rate if is_variable else fill_constant([1], dtype, learning_rate), rate)
    return rate
