"""What an optimizer does in dygraph mode alone: its state is its own, rather than a scope's."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fluidjax.fluid.dygraph.checkpoint import SCHEDULER_KEY
from fluidjax.fluid.dygraph.learning_rate_scheduler import (
    LearningRateDecay,
    _LearningRateEpochDecay,
)
from fluidjax.fluid.dygraph.states import MissingKey
from fluidjax.fluid.framework import Program, Variable
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.varbase import ParamBase, VarBase, active_tracer
from fluidjax.formats.files import listing
from fluidjax.formats.states import NAMES_KEY

_STEP_KEY = "global_step"


class NoParameters(BuildError, AttributeError):
    """An optimizer in dygraph mode was not told what to train."""


def checked_parameters(given: Iterable[Any] | None) -> list[Any]:
    """The parameters, each once."""
    if given is None:
        raise NoParameters("in dygraph mode an optimizer needs parameter_list=layer.parameters()")
    params = list(given)
    if strangers := [param for param in params if not isinstance(param, ParamBase)]:
        raise BuildTypeError(f"parameter_list must hold a layer's parameters, not {strangers[0]!r}")
    return list(dict.fromkeys(params))


class EagerState:
    """The methods of `Optimizer` that need values.

    Attributes:
        _loaded: What `set_dict` was given for the accumulators that have yet to be made.
    """

    _learning_rate: Any
    _parameter_list: Any
    _accumulators: dict[str, dict[str, Any]]
    _owners: dict[str, Any]
    _loaded: dict[str, Any] | None = None

    def _global_learning_rate(self, program: Program | None = None) -> Variable | None:
        raise NotImplementedError

    def _accumulated(self) -> dict[str, Any]:
        return {x.name: x for kept in self._accumulators.values() for x in kept.values()}

    def _require_own_names(self, params: Iterable[Any]) -> None:
        """Accumulators go by their parameters' names, which each guard counts afresh."""
        if not self._accumulators:
            return
        for param in params:
            if self._owners.setdefault(param.name, param) is not param:
                raise BuildError(
                    f"two parameters are called {param.name!r}, so their accumulators would be "
                    "mixed up. Make the layers in one guard"
                )

    def clear_gradients(self) -> None:
        active_tracer("clear_gradients")
        for param in self._parameter_list:
            if param.trainable:
                param.clear_gradient()

    def current_step_lr(self) -> Any:
        """The rate of the last step, or before any, that of the first."""
        active_tracer("current_step_lr")
        if (used := self._global_learning_rate()) is not None:
            return np.asarray(used).flat[0]
        rate = self._learning_rate
        return rate._peek() if isinstance(rate, LearningRateDecay) else float(rate)

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by their names, which hold their parameters', and any scheduler's."""
        active_tracer("state_dict")
        waiting = {name: VarBase(x, name=name) for name, x in (self._loaded or {}).items()}
        state, rate = waiting | self._accumulated(), self._learning_rate
        if isinstance(rate, LearningRateDecay):
            state[SCHEDULER_KEY] = rate.state_dict()
            if not isinstance(rate, _LearningRateEpochDecay):
                state[_STEP_KEY] = VarBase(np.array([rate.step_num], np.int32), name=_STEP_KEY)
        return state

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. The parameters must have been made in the same order."""
        active_tracer("set_dict")
        others = SCHEDULER_KEY, _STEP_KEY, NAMES_KEY
        loaded = {name: VarBase(x) for name, x in state_dict.items() if name not in others}
        made = self._accumulated()
        values = [_loaded_value(variable, loaded) for variable in made.values()]
        if isinstance(rate := self._learning_rate, LearningRateDecay):
            # Earlier releases of Fluid saved only the step.
            saved = dict(state_dict.get(SCHEDULER_KEY, {}))
            if _STEP_KEY in state_dict:
                saved["step_num"] = np.asarray(state_dict[_STEP_KEY]).item()
            rate.set_dict(saved)
        for variable, value in zip(made.values(), values, strict=True):
            variable._take(value)
        self._loaded = {name: x for name, x in loaded.items() if name not in made} or None

    def _resume(self, accumulator: Any) -> None:
        """Give a new accumulator what was loaded for it."""
        if self._loaded is not None:
            accumulator._take(_loaded_value(accumulator, self._loaded))
            del self._loaded[accumulator.name]
            self._loaded = self._loaded or None


def _loaded_value(accumulator: VarBase, loaded: Mapping[str, Any]) -> Any:
    if accumulator.name not in loaded:
        raise MissingKey(
            f"the optimizer needs {accumulator.name!r}, but its state dict has "
            f"{listing(map(repr, loaded)) or 'nothing'}. Make the layers and the optimizers in the "
            "order that they had when it was saved, in a new guard"
        )
    return accumulator._fitting(loaded[accumulator.name])
