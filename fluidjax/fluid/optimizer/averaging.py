"""Averages of the parameters over training, which can stand in for them during evaluation."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluidjax.fluid import layers, unique_name
from fluidjax.fluid.framework import (
    Parameter,
    Program,
    Variable,
    default_main_program,
    dygraph_not_support,
    name_scope,
    program_guard,
)
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.fluid.layers.builder import apply
from fluidjax.fluid.optimizer.base import Optimizer


class _Swappable:
    """Puts averages in the place of parameters, and the parameters back."""

    def _make_backups(self, key: str, prefix: str = "") -> list[tuple[Parameter, Variable]]:
        block = default_main_program().global_block()
        names = {
            param: unique_name.generate(f"{prefix}{param.name}.{key}")
            for param in block.all_parameters()
            if param.do_model_average is not False
        }
        return [
            (param, block.create_var(name=name, dtype=param.dtype, stop_gradient=True))
            for param, name in names.items()
        ]

    @contextlib.contextmanager
    def _making_programs(self, backups: list[tuple[Parameter, Variable]]) -> Iterator[None]:
        """The ops appended inside become `apply_program`."""
        self.apply_program, self.restore_program = Program(), Program()
        with program_guard(self.apply_program):
            yield
        with program_guard(self.restore_program):
            for param, backup in backups:
                layers.assign(_borrowed(backup), _borrowed(param))

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Use the averages in place of the parameters: inside only, unless told not to restore."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Bring back the parameters as they were before the last `apply`."""
        executor.run(self.restore_program)


def _borrowed(variable: Variable) -> Variable:
    """The same persistable variable, declared in the default program."""
    return default_main_program().global_block()._clone_variable(variable)


_SUMS = "sum_1", "sum_2", "sum_3"
_COUNTS = "num_accumulates", "old_num_accumulates", "num_updates"


class ModelAverage(_Swappable, Optimizer):
    """The mean of the parameters over recent steps. Make it after `minimize`.

    The window is `average_window_rate` of all the steps so far, within the two limits.
    """

    @dygraph_not_support
    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(0.0, regularization=regularization, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self.params_grads = self._make_backups("tmp")
        for pair in self.params_grads:
            with default_main_program()._optimized_guard(pair), name_scope("move_average"):
                self._accumulate(pair[0])
        with self._making_programs(self.params_grads):
            for param, backup in self.params_grads:
                self._swap(_borrowed(param), _borrowed(backup))

    def _accumulate(self, param: Parameter) -> None:
        self.helper = LayerHelper("average_accumulate")
        state = {name: self._add_accumulator(name, param) for name in _SUMS}
        state |= {name: self._add_accumulator(name, param, "int64", shape=[1]) for name in _COUNTS}
        windows = "average_window", "min_average_window", "max_average_window"
        self.helper.append_op(
            "average_accumulates",
            {"param": param, **{f"in_{name}": variable for name, variable in state.items()}},
            {f"out_{name}": variable for name, variable in state.items()},
            {name: getattr(self, name) for name in windows},
        )

    def _swap(self, param: Variable, backup: Variable) -> None:
        state = [_borrowed(self._get_accumulator(name, param)) for name in _SUMS + _COUNTS]
        layers.assign(param, backup)
        count, total = layers.sums(state[3:5]), layers.sums(state[:3])
        count, total = layers.cast(count, param.dtype), layers.cast(total, param.dtype)
        apply("elementwise_div", X=total, Y=count, Out=param)


class ExponentialMovingAverage(_Swappable):
    """A moving average of the parameters, corrected for its start at zero.

    Call `update` after `minimize`. With `thres_steps`, a variable that counts the steps, the decay
    is at most `(1 + steps) / (10 + steps)`.
    """

    _COUNTER = "@EMA_STEP_COUNTER@"

    @dygraph_not_support
    def __init__(
        self, decay: float = 0.999, thres_steps: Variable | None = None, name: str | None = None
    ) -> None:
        self._decay_var = _scheduled_decay(decay, thres_steps)
        self._params_tmps = self._make_backups("ema_tmp", name or "")
        self._ema_vars: dict[str, Variable] = {}
        for param, _ in self._params_tmps:
            with name_scope("moving_average"):
                key = unique_name.generate(f"{name or ''}{param.name}_ema")
                average = layers.create_global_var(param.shape, 0.0, param.dtype, True, name=key)
            self._ema_vars[param.name] = average
        with self._making_programs(self._params_tmps):
            steps = layers.create_global_var([1], 0, "int64", persistable=True, name=self._COUNTER)
            steps = layers.cast(steps, "float32")
            missing = layers.elementwise_pow(_borrowed(self._decay_var), steps)
            for original, backup in self._params_tmps:
                target, average = _borrowed(original), _borrowed(self._ema_vars[original.name])
                layers.assign(target, _borrowed(backup))
                layers.assign(average, target)
                # Fluid corrects the average itself, which spoils it for every later `apply`.
                with layers.Switch() as switch, switch.case(steps > 0):
                    layers.assign(average / (1.0 - missing), target)

    def update(self) -> None:
        """Append the ops that move the averages at each step."""
        layers.autoincreased_step_counter(self._COUNTER)
        for pair in self._params_tmps:
            with default_main_program()._optimized_guard(pair), name_scope("moving_average"):
                param, average, decay = pair[0], self._ema_vars[pair[0].name], self._decay_var
                layers.assign(average * decay + param * (1 - decay), average)


def _scheduled_decay(decay: float, steps: Variable | None) -> Variable:
    with default_main_program()._lr_schedule_guard():
        name = "scheduled_ema_decay_rate"
        rate = layers.create_global_var([1], decay, "float32", persistable=True, name=name)
        if steps is not None:
            early = (steps + 1.0) / (steps + 10.0)
            with layers.Switch() as switch:
                with switch.case(early < decay):
                    layers.assign(early, rate)
                with switch.default():
                    layers.assign(np.array([decay], np.float32), rate)
    return rate
