"""Learning rates that a script steps in Python. Each run of its program reads the latest."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fluidjax.fluid import missing
from fluidjax.fluid.dygraph.learning_rate_scheduler import ReduceLROnPlateau
from fluidjax.fluid.layers.builder import one_of

__getattr__ = missing.explainer(__name__, "paddle.optimizer.lr")


class LRScheduler:
    """A subclass gives `get_lr`, from `base_lr` and `last_epoch`."""

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} must override get_lr")

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        if self.verbose:
            print(f"Epoch {self.last_epoch}: the learning rate is {self.last_lr}")

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "last_lr": self.last_lr}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update({key: state_dict[key] for key in self.state_dict()})

    set_dict = set_state_dict


class _Fields(LRScheduler):
    """A scheduler that is a dataclass of its arguments."""

    last_epoch: int
    verbose: bool

    def __post_init__(self) -> None:
        rate = getattr(self, "learning_rate", 0.1)
        super().__init__(rate() if callable(rate) else rate, self.last_epoch, self.verbose)


@dataclasses.dataclass(eq=False)
class NoamDecay(_Fields):
    d_model: int
    warmup_steps: int
    learning_rate: float = 1.0
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        decayed = self.last_epoch**-0.5 if self.last_epoch else 1
        rising = self.last_epoch * self.warmup_steps**-1.5
        return float(self.base_lr * self.d_model**-0.5 * min(decayed, rising))


@dataclasses.dataclass(eq=False)
class PiecewiseDecay(_Fields):
    boundaries: Sequence[int]
    values: Sequence[float]
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.values[bisect.bisect(self.boundaries, self.last_epoch)]


@dataclasses.dataclass(eq=False)
class NaturalExpDecay(_Fields):
    learning_rate: float
    gamma: float
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


@dataclasses.dataclass(eq=False)
class InverseTimeDecay(_Fields):
    learning_rate: float
    gamma: float
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


@dataclasses.dataclass(eq=False)
class ExponentialDecay(_Fields):
    learning_rate: float
    gamma: float
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


@dataclasses.dataclass(eq=False)
class StepDecay(_Fields):
    learning_rate: float
    step_size: int
    gamma: float = 0.1
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


@dataclasses.dataclass(eq=False)
class MultiStepDecay(_Fields):
    learning_rate: float
    milestones: Sequence[int]
    gamma: float = 0.1
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect(self.milestones, self.last_epoch)


@dataclasses.dataclass(eq=False)
class LambdaDecay(_Fields):
    learning_rate: float
    lr_lambda: Callable[[int], float]
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


@dataclasses.dataclass(eq=False)
class MultiplicativeDecay(LambdaDecay):
    def get_lr(self) -> float:
        return self.base_lr * math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)))


@dataclasses.dataclass(eq=False)
class CosineAnnealingDecay(_Fields):
    learning_rate: float
    T_max: int
    eta_min: float = 0
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


@dataclasses.dataclass(eq=False)
class PolynomialDecay(_Fields):
    learning_rate: float
    decay_steps: int
    end_lr: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        cycles = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (self.decay_steps * cycles), 0)
        return float((self.base_lr - self.end_lr) * left**self.power + self.end_lr)


@dataclasses.dataclass(eq=False)
class LinearWarmup(_Fields):
    learning_rate: float | LRScheduler
    warmup_steps: int
    start_lr: float
    end_lr: float
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return (
                self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
            )
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()


@dataclasses.dataclass(eq=False)
class OneCycleLR(_Fields):
    max_learning_rate: float
    total_steps: int
    divide_factor: float = 25.0
    end_learning_rate: float = 0.0001
    phase_pct: float = 0.3
    anneal_strategy: str = "cos"
    three_phase: bool = False
    last_epoch: int = -1
    verbose: bool = False

    def __post_init__(self) -> None:
        one_of("anneal_strategy", self.anneal_strategy, "cos", "linear")
        if not 0 <= self.phase_pct * (1 + self.three_phase) <= 1:
            raise ValueError(f"phases of {self.phase_pct} of the steps each do not fit the cycle")
        self.learning_rate = self.max_learning_rate / self.divide_factor
        super().__post_init__()

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"step {self.last_epoch} is past total_steps={self.total_steps}")
        peak = self.phase_pct * self.total_steps - 1
        corners = [
            (0.0, self.base_lr),
            (peak, self.max_learning_rate),
            *[(2 * peak, self.base_lr)] * self.three_phase,
            (self.total_steps - 1, self.end_learning_rate),
        ]
        phase = sum(step < self.last_epoch for step, _ in corners[1:-1])
        (first, start), (last, end) = corners[phase : phase + 2]
        done = (self.last_epoch - first) / (last - first)
        if self.anneal_strategy == "cos":
            done = math.sin(done * math.pi / 2) ** 2
        return start + (end - start) * done


@dataclasses.dataclass(eq=False)
class CyclicLR(_Fields):
    base_learning_rate: float
    max_learning_rate: float
    step_size_up: int
    step_size_down: int | None = None
    mode: str = "triangular"
    exp_gamma: float = 1.0
    scale_fn: Callable[[float], float] | None = None
    scale_mode: str = "cycle"
    last_epoch: int = -1
    verbose: bool = False

    def __post_init__(self) -> None:
        one_of("scale_mode", self.scale_mode, "cycle", "iterations")
        if self.scale_fn is None:
            one_of("mode", self.mode, "triangular", "triangular2", "exp_range")
        self.learning_rate = self.base_learning_rate
        super().__post_init__()

    def get_lr(self) -> float:
        up, down = self.step_size_up, self.step_size_down or self.step_size_up
        cycles, step = divmod(self.last_epoch, up + down)
        height = min(step / up, (up + down - step) / down)
        if self.scale_fn:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode == "triangular2":
            height *= 0.5**cycles
        elif self.mode == "exp_range":
            height *= self.exp_gamma**self.last_epoch
        return self.base_lr + (self.max_learning_rate - self.base_lr) * height


class _Plateau(ReduceLROnPlateau):
    def create_lr_var(self, lr: Any) -> Any:
        return lr


class ReduceOnPlateau(LRScheduler):
    """Fluid's scheduler of that kind, under the names of Paddle 2."""

    _STATE: ClassVar = {
        "last_epoch": "epoch_num",
        "last_lr": "learning_rate",
        "best": "best_loss",
        "cooldown_counter": "cooldown_counter",
        "num_bad_epochs": "num_bad_epochs",
    }

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        limits = threshold, threshold_mode, cooldown, min_lr, epsilon
        self._plateau = _Plateau(learning_rate, mode, factor, patience, verbose, *limits)
        vars(self).update(self.state_dict(), base_lr=learning_rate)

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        self._plateau.step(np.asarray(metrics).item())
        self._plateau.epoch_num = self._plateau.epoch_num if epoch is None else epoch
        vars(self).update(self.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self._plateau, name) for key, name in self._STATE.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self._plateau).update({name: state_dict[key] for key, name in self._STATE.items()})
        vars(self).update(self.state_dict())

    set_dict = set_state_dict
