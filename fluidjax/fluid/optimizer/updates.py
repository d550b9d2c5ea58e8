"""The optimizers: each is one op for each parameter, and the state which that op keeps."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from fluidjax.fluid.clip import GradientClipBase
from fluidjax.fluid.framework import Block, Parameter, Variable, name_scope
from fluidjax.fluid.framework.operator import LaterAttributes
from fluidjax.fluid.optimizer.base import Accumulator, Optimizer, Pairs, Parameters, Rate
from fluidjax.ops.versions import PADDLE_2

Clip = GradientClipBase | None

_VELOCITY = Accumulator("velocity", "Velocity", "VelocityOut")
_MOMENT = Accumulator("moment", "Moment", "MomentOut")


class SGDOptimizer(Optimizer):
    """Plain gradient descent."""

    type = "sgd"


class MomentumOptimizer(Optimizer):
    """Descent along a decaying sum of gradients."""

    type = "momentum"

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        parameter_list: Parameters = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._use_nesterov = momentum, bool(use_nesterov)

    def _state(self) -> Sequence[Accumulator]:
        return [_VELOCITY]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"mu": self._momentum, "use_nesterov": self._use_nesterov}


class LarsMomentumOptimizer(Optimizer):
    """Momentum, with each layer's rate scaled by the norm of its weights over its gradient's."""

    type = "lars_momentum"

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._lars_coeff = momentum, lars_coeff
        self._lars_weight_decay = lars_weight_decay

    def _state(self) -> Sequence[Accumulator]:
        return [_VELOCITY]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        lars = {"lars_coeff": self._lars_coeff, "lars_weight_decay": self._lars_weight_decay}
        return {"mu": self._momentum, **lars}


class AdagradOptimizer(Optimizer):
    """Steps divided by the root of the sum of squared gradients."""

    type = "adagrad"

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self.initial_accumulator_value = epsilon, initial_accumulator_value

    def _state(self) -> Sequence[Accumulator]:
        return [_MOMENT._replace(initial=self.initial_accumulator_value)]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"epsilon": self._epsilon}


class DecayedAdagradOptimizer(Optimizer):
    """Adagrad with a moving average in place of the sum."""

    type = "decayed_adagrad"

    def __init__(
        self,
        learning_rate: Rate,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._decay, self._epsilon = decay, epsilon

    def _state(self) -> Sequence[Accumulator]:
        return [_MOMENT]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"decay": self._decay, "epsilon": self._epsilon}


class AdadeltaOptimizer(Optimizer):
    """Steps sized by the earlier ones. The learning rate has no effect, as in Fluid."""

    type = "adadelta"

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self._rho = epsilon, rho

    def _state(self) -> Sequence[Accumulator]:
        return [
            Accumulator("_avg_squared_grad", "AvgSquaredGrad", "AvgSquaredGradOut"),
            Accumulator("_avg_squared_update", "AvgSquaredUpdate", "AvgSquaredUpdateOut"),
        ]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"epsilon": self._epsilon, "rho": self._rho}


class RMSPropOptimizer(Optimizer):
    """Steps divided by the root of a moving average of squared gradients, or of their variance."""

    type = "rmsprop"

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered

    def _state(self) -> Sequence[Accumulator]:
        return [
            Accumulator("momentum", "Moment", "MomentOut"),
            Accumulator("mean_square", "MeanSquare", "MeanSquareOut"),
            Accumulator("mean_grad", "MeanGrad", "MeanGradOut"),
        ]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        averaging = {"decay": self._rho, "momentum": self._momentum, "centered": self._centered}
        return {"epsilon": self._epsilon, **averaging}


class FtrlOptimizer(Optimizer):
    """Follow the regularised leader. As in Fluid 1.8, `l1` sets the L2 penalty too."""

    type = "ftrl"

    def __init__(
        self,
        learning_rate: Rate,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._l1, self._lr_power = l1, lr_power
        if l2 != l1:
            warnings.warn(f"as in Fluid 1.8, Ftrl uses l1={l1} in place of l2={l2}", stacklevel=2)

    def _state(self) -> Sequence[Accumulator]:
        return [
            Accumulator("squared", "SquaredAccumulator", "SquaredAccumOut"),
            Accumulator("linear", "LinearAccumulator", "LinearAccumOut"),
        ]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"l1": self._l1, "l2": self._l1, "lr_power": self._lr_power}


class AdamOptimizer(Optimizer):
    """Adam. With `lazy_mode`, a sparse gradient updates only the rows that it has."""

    type = "adam"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Variable = 0.9,
        beta2: float | Variable = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon, self._lazy_mode = beta1, beta2, epsilon, lazy_mode

    def _state(self) -> Sequence[Accumulator]:
        beta1 = 0.9 if isinstance(self._beta1, Variable) else self._beta1
        beta2 = 0.999 if isinstance(self._beta2, Variable) else self._beta2
        return [
            Accumulator("moment1", "Moment1", "Moment1Out"),
            Accumulator("moment2", "Moment2", "Moment2Out"),
            Accumulator("beta1_pow_acc", "Beta1Pow", "Beta1PowOut", beta1, [1], "cpu"),
            Accumulator("beta2_pow_acc", "Beta2Pow", "Beta2PowOut", beta2, [1], "cpu"),
        ]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {
            "Beta1Tensor" if isinstance(self._beta1, Variable) else "beta1": self._beta1,
            "Beta2Tensor" if isinstance(self._beta2, Variable) else "beta2": self._beta2,
            "epsilon": self._epsilon,
            "lazy_mode": self._lazy_mode,
        }


class LambOptimizer(AdamOptimizer):
    """Adam with weight decay, and each layer's step scaled to the norm of its weights."""

    type = "lamb"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Parameter], bool] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip, name
        )
        self._weight_decay, self._is_exempt = lamb_weight_decay, exclude_from_weight_decay_fn

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        decay = 0.0 if self._is_exempt and self._is_exempt(param) else self._weight_decay
        betas = {"beta1": self._beta1, "beta2": self._beta2}
        # Paddle 2's advances the powers, through outputs that Fluid's op lacks.
        kind = LaterAttributes if param.block.program.paddle_version >= PADDLE_2 else dict
        return kind({"epsilon": self._epsilon, "weight_decay": decay, **betas})


class AdamaxOptimizer(Optimizer):
    """Adam with a decaying maximum in place of the second moment."""

    type = "adamax"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _state(self) -> Sequence[Accumulator]:
        return [
            _MOMENT,
            Accumulator("inf_norm", "InfNorm", "InfNormOut"),
            Accumulator("beta1_pow_acc", "Beta1Pow", None, self._beta1, [1]),
        ]

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"beta1": self._beta1, "beta2": self._beta2, "epsilon": self._epsilon}

    def _finish_update(self, block: Block, parameters_and_grads: Pairs) -> None:
        for pair in parameters_and_grads:
            with block.program._optimized_guard(pair), name_scope("adamx"):
                power = self._get_accumulator("beta1_pow_acc", pair[0])
                block.append_op("scale", {"X": power}, {"Out": power}, {"scale": self._beta1})


class DpsgdOptimizer(Optimizer):
    """Differentially private descent: gradients are clipped by norm, and noise is added."""

    type = "dpsgd"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        clip: float = 0.9,
        batch_size: float = 0.999,
        sigma: float = 1e-8,
        parameter_list: Parameters = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list)
        self._clip, self._batch_size, self._sigma, self._seed = clip, batch_size, sigma, 0

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        noise = {"sigma": self._sigma, "seed": self._seed}
        return {"clip": self._clip, "batch_size": self._batch_size, **noise}
