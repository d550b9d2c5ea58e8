"""Fluid's optimizers, with the arguments and the defaults of Paddle 2."""

import numbers
from collections.abc import Callable
from typing import Any

from fluidjax.fluid import missing
from fluidjax.fluid import optimizer as fluid
from fluidjax.fluid.contrib.extend_optimizer import DecoupledWeightDecay
from fluidjax.fluid.framework import Program, Variable, default_main_program
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.regularizer import L2Decay
from fluidjax.fluid.toplevel.optimizer import lr
from fluidjax.fluid.toplevel.paddle2 import stamp

__getattr__ = missing.explainer(__name__, "paddle.optimizer")

Name = str | None


class Optimizer(fluid.Optimizer):
    """Takes a scheduler for the rate, and a number for an L2 `weight_decay`."""

    def __init__(
        self,
        learning_rate: Any,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        self._configure(locals())

    def _configure(self, given: dict[str, Any], **more: Any) -> None:
        """Call Fluid's constructor, from a subclass's `locals()`."""
        own = {key: x for key, x in given.items() if key not in ("self", "__class__")} | more
        rate, decay = own.pop("learning_rate"), own.pop("weight_decay")
        # Weights are float32 here, so there is no second copy to keep.
        own.pop("multi_precision", None)
        own.pop("use_multi_tensor", None)
        self._scheduler = rate if isinstance(rate, lr.LRScheduler) else None
        super().__init__(
            learning_rate=rate() if self._scheduler else rate,
            parameter_list=own.pop("parameters"),
            regularization=L2Decay(float(decay)) if isinstance(decay, numbers.Real) else decay,
            **own,
        )

    def get_lr(self) -> Any:
        return self._scheduler() if self._scheduler else self._learning_rate

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        return super().minimize(loss, startup_program, parameters, no_grad_set)

    def _create_global_learning_rate(self) -> None:
        super()._create_global_learning_rate()
        stamp(program := default_main_program())
        if self._scheduler:
            program._schedulers[self._learning_rate_map[program].name] = self._scheduler


class SGD(Optimizer, fluid.SGDOptimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: Name = None,
    ) -> None:
        self._configure(locals())


class Momentum(Optimizer, fluid.MomentumOptimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        momentum: float = 0.9,
        parameters: Any = None,
        use_nesterov: bool = False,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: Name = None,
    ) -> None:
        one_of("rescale_grad", rescale_grad, 1.0)
        del rescale_grad
        self._configure(locals())


class Adam(Optimizer, fluid.AdamOptimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: float = 1e-8,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        name: Name = None,
    ) -> None:
        self._configure(locals())


class AdamW(Optimizer, DecoupledWeightDecay, fluid.AdamOptimizer):
    """Adam, after each parameter has lost `learning_rate * weight_decay` of itself."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: float = 1e-8,
        parameters: Any = None,
        weight_decay: Any = 0.01,
        lr_ratio: None = None,
        apply_decay_param_fun: Callable[[str], Any] | None = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        name: Name = None,
    ) -> None:
        one_of("lr_ratio", lr_ratio, None)
        del lr_ratio
        self._configure(locals(), weight_decay=None, coeff=weight_decay)

    def _share_lost(self, param_and_grad: Any) -> Any:
        return self._create_param_lr(param_and_grad) * self._coeff


class Adamax(Optimizer, fluid.AdamaxOptimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        self._configure(locals())


class Adagrad(Optimizer, fluid.AdagradOptimizer):
    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: Name = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        self._configure(locals())


class Adadelta(Optimizer, fluid.AdadeltaOptimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        self._configure(locals())


class RMSProp(Optimizer, fluid.RMSPropOptimizer):
    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: Name = None,
    ) -> None:
        self._configure(locals())


class Lamb(Optimizer, fluid.LambOptimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Any = None,
        grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Any], bool] | None = None,
        multi_precision: bool = False,
        name: Name = None,
    ) -> None:
        self._configure(locals(), weight_decay=None)
