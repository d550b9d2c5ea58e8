"""Learning rates for dygraph mode: objects that an optimizer calls once for each step."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.fluid.dygraph.states import MissingKey
from fluidjax.fluid.framework.enums import numpy_dtype
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.varbase import VarBase

__all__ = [
    "CosineDecay", "ExponentialDecay", "InverseTimeDecay", "LambdaDecay", "LinearLrWarmup",
    "MultiStepDecay", "NaturalExpDecay", "NoamDecay", "PiecewiseDecay", "PolynomialDecay",
    "ReduceLROnPlateau", "StepDecay",
]  # fmt: skip


class LearningRateDecay:
    """A subclass gives `step`, which returns the rate for `step_num` as a number or a variable."""

    def __init__(self, begin: int = 0, step: int = 1, dtype: Any = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def step(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `step`")

    def __call__(self) -> VarBase:
        """The rate for this step, after which it is the next."""
        rate = self._as_variable(self.step())
        self.step_num += self.step_size
        return rate

    def _peek(self) -> float:
        """The rate that the next call will return."""
        return float(self.step())

    def _as_variable(self, rate: Any) -> VarBase:
        return rate if isinstance(rate, VarBase) else self.create_lr_var(rate)

    def create_lr_var(self, lr: float) -> VarBase:
        return VarBase(np.array([float(lr)], numpy_dtype(self.dtype)))

    def _state_keys(self) -> None:
        self.keys = ["step_num"]

    def state_dict(self) -> dict[str, Any]:
        self._state_keys()
        kept = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: float(x) if isinstance(x, VarBase) else x for key, x in kept.items()}

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise MissingKey(f"{type(self).__name__} needs {missing[0]!r}, which was not saved")
        vars(self).update((key, state_dict[key]) for key in self.keys)


class PiecewiseDecay(LearningRateDecay):
    """`values[i]` before the step `boundaries[i]`, and the last value from then on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        begin: int,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.boundaries, self.values = boundaries, values

    def step(self) -> Any:
        ahead = (i for i, boundary in enumerate(self.boundaries) if self.step_num < boundary)
        return self.values[next(ahead, -1)]


class _Periodic(LearningRateDecay):
    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.decay_steps = learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    @property
    def _periods(self) -> float:
        periods = self.step_num / self.decay_steps
        return math.floor(periods) if self.staircase else periods


class NaturalExpDecay(_Periodic):
    """Multiplied by `exp(-decay_rate)` every `decay_steps`."""

    def step(self) -> Any:
        return self._as_variable(self.learning_rate * math.exp(-self.decay_rate * self._periods))


class ExponentialDecay(_Periodic):
    """Multiplied by `decay_rate` every `decay_steps`: at once if `staircase`, else gradually."""

    def step(self) -> Any:
        return self._as_variable(self.learning_rate * self.decay_rate**self._periods)


class InverseTimeDecay(_Periodic):
    """Divided by a number that starts at 1, and grows by `decay_rate` every `decay_steps`."""

    def step(self) -> Any:
        return self._as_variable(self.learning_rate / (1 + self.decay_rate * self._periods))


class PolynomialDecay(LearningRateDecay):
    """A fall to `end_learning_rate` over `decay_steps`; with `cycle`, over its next multiple."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.end_learning_rate = learning_rate, end_learning_rate
        self.decay_steps, self.power, self.cycle = decay_steps, power, cycle

    def step(self) -> Any:
        periods = self.step_num / self.decay_steps
        progress = periods / max(math.ceil(periods), 1) if self.cycle else min(periods, 1)
        fall = self.learning_rate - self.end_learning_rate
        return self._as_variable(fall * (1 - progress) ** self.power + self.end_learning_rate)


class CosineDecay(LearningRateDecay):
    """Half a cosine wave, down to zero over `epochs`, in one stair for each."""

    def __init__(
        self,
        learning_rate: float,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.epochs = learning_rate, epochs
        self.step_each_epoch = step_each_epoch

    def step(self) -> Any:
        angle = math.pi * (self.step_num // self.step_each_epoch) / self.epochs
        return self._as_variable(self.learning_rate * (1 + math.cos(angle)) / 2)


class NoamDecay(LearningRateDecay):
    """A linear rise over `warmup_steps`, then a fall as the inverse root of the step."""

    def __init__(
        self,
        d_model: float,
        warmup_steps: float,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
        learning_rate: float = 1.0,
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.d_model, self.warmup_steps = learning_rate, d_model, warmup_steps

    def step(self) -> Any:
        is_rising = self.step_num < self.warmup_steps
        share = self.step_num / self.warmup_steps**1.5 if is_rising else self.step_num**-0.5
        return self._as_variable(self.learning_rate * (share / math.sqrt(self.d_model)))


class LinearLrWarmup(LearningRateDecay):
    """A rise over `warmup_steps`, then `learning_rate`, whose steps count from the start.

    As in Fluid, the rise has the slope from `start_lr` to `end_lr`, but starts at zero.
    """

    def __init__(
        self,
        learning_rate: float | LearningRateDecay,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        if end_lr <= start_lr:
            raise BuildError(f"a warm-up must rise, but goes from {start_lr} to {end_lr}")
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.lr_ratio_before_warmup = (end_lr - start_lr) / (warmup_steps or 1)

    def _or_rising(self, rate: Any) -> Any:
        is_rising = self.step_num < self.warmup_steps
        return self.lr_ratio_before_warmup * self.step_num if is_rising else rate

    def step(self) -> Any:
        later = self.learning_rate
        return self._or_rising(later() if isinstance(later, LearningRateDecay) else later)

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Fluid saves only the outer count. The inner has moved in step with it."""
        before, later = self.step_num, self.learning_rate
        super().set_dict(state_dict)
        if isinstance(later, LearningRateDecay) and not isinstance(later, _Held):
            calls = (self.step_num - before) // self.step_size
            later.set_dict(
                later.state_dict() | {"step_num": later.step_num + calls * later.step_size}
            )


class _Held(LearningRateDecay):
    """A rate that changes only when the script says so."""

    learning_rate: Any

    def __call__(self) -> VarBase:
        self.learning_rate = self._as_variable(self.learning_rate)
        return self.learning_rate  # type: ignore[no-any-return]

    def _peek(self) -> float:
        return float(self())


def _check_decay_rate(rate: float) -> float:
    if rate >= 1:
        raise BuildError(f"decay_rate multiplies the rate, so it must be below 1, not {rate}")
    return rate


class ReduceLROnPlateau(_Held):
    """Multiplied by `decay_rate` once `step` has been given `patience` + 1 losses with no gain."""

    def __init__(
        self,
        learning_rate: Any,
        mode: str = "min",
        decay_rate: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        if self.mode not in ("min", "max") or self.threshold_mode not in ("rel", "abs"):
            raise BuildError(
                f"mode is 'min' or 'max' and threshold_mode 'rel' or 'abs', not {mode!r} and "
                f"{threshold_mode!r}"
            )
        self.learning_rate, self.decay_rate = learning_rate, _check_decay_rate(decay_rate)
        self.patience, self.threshold, self.cooldown = patience, threshold, cooldown
        self.verbose, self.min_lr, self.eps = verbose, min_lr, eps
        self.cooldown_counter = self.num_bad_epochs = self.epoch_num = 0
        self.best_loss: float | None = None

    def _state_keys(self) -> None:
        self.keys = "cooldown_counter best_loss num_bad_epochs epoch_num learning_rate".split()

    def _improves(self, loss: float) -> bool:
        if (best := self.best_loss) is None:
            return True
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return loss < best - margin if self.mode == "min" else loss > best + margin

    def step(self, loss: Any) -> None:  # type: ignore[override]
        """Note the loss of an epoch."""
        loss = float(loss)
        self.epoch_num += 1
        if self.cooldown_counter:
            self.cooldown_counter -= 1
        elif self._improves(loss):
            self.best_loss, self.num_bad_epochs = loss, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._reduce()

    def _reduce(self) -> None:
        old = float(self.learning_rate)
        if old - (new := max(old * self.decay_rate, self.min_lr)) > self.eps:
            self.learning_rate = self.create_lr_var(new)
            if self.verbose:
                print(f"Epoch {self.epoch_num}: the learning rate falls from {old:g} to {new:g}.")


class _LearningRateEpochDecay(_Held):
    """A subclass gives `get_lr`, the rate for `epoch_num`. The script calls `epoch` after each."""

    def __init__(self, learning_rate: float, dtype: Any = None) -> None:
        if learning_rate < 0:
            raise BuildError(f"a learning rate cannot be negative, but is {learning_rate}")
        self.base_lr, self.dtype = float(learning_rate), dtype or "float32"
        self.epoch(0)

    def _state_keys(self) -> None:
        self.keys = ["epoch_num", "learning_rate"]

    def get_lr(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `get_lr`")

    def epoch(self, epoch: int | None = None) -> None:
        """Go on to the next epoch, or to this one."""
        self.epoch_num: int = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self._as_variable(self.get_lr())


class StepDecay(_LearningRateEpochDecay):
    """Multiplied by `decay_rate` every `step_size` epochs."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        self.step_size, self.decay_rate = step_size, _check_decay_rate(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        return self.base_lr * self.decay_rate ** (self.epoch_num // self.step_size)


class MultiStepDecay(_LearningRateEpochDecay):
    """Multiplied by `decay_rate` at each of the epochs `milestones`."""

    def __init__(
        self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1
    ) -> None:
        if list(milestones) != sorted(set(milestones)):
            raise BuildError(f"the milestones must rise, but are {milestones}")
        self.milestones, self.decay_rate = milestones, _check_decay_rate(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        return self.base_lr * self.decay_rate ** bisect.bisect(self.milestones, self.epoch_num)


class LambdaDecay(_LearningRateEpochDecay):
    """Multiplied by `lr_lambda` of the epoch."""

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        return self.base_lr * self.lr_lambda(self.epoch_num)
