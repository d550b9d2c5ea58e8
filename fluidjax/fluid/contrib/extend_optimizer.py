"""Weight decay that does not pass through an optimizer's moments, as in AdamW."""

from collections.abc import Callable
from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Block, Operator, Variable
from fluidjax.fluid.optimizer import Optimizer

__all__ = ["extend_with_decoupled_weight_decay"]


class DecoupledWeightDecay(Optimizer):
    """A mixin: before each update, a parameter loses the share `coeff` of itself.

    Args:
        apply_decay_param_fun: Says, from a parameter's name, whether it decays. By default all do.
    """

    def __init__(
        self,
        coeff: float | Variable,
        apply_decay_param_fun: Callable[[str], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._coeff, self._decays = coeff, apply_decay_param_fun or (lambda name: True)

    def _share_lost(self, param_and_grad: Any) -> float | Variable:
        return self._coeff

    def _append_optimize_op(self, block: Block, param_and_grad: Any) -> Operator:
        param = param_and_grad[0]
        if self._decays(param.name):
            layers.assign(param - param * self._share_lost(param_and_grad), param)
        return super()._append_optimize_op(block, param_and_grad)


def extend_with_decoupled_weight_decay(base_optimizer: type[Optimizer]) -> type[Any]:
    """A class that takes `weight_decay` and `apply_decay_param_fun`, then the base's keywords."""
    if not (isinstance(base_optimizer, type) and issubclass(base_optimizer, Optimizer)):
        raise TypeError(f"expected a class of optimizer, not {base_optimizer!r}")

    class OptimizerWithDecoupledWeightDecay(DecoupledWeightDecay, base_optimizer):  # type: ignore[valid-type,misc]
        def __init__(self, weight_decay: Any, apply_decay_param_fun: Any = None, **kwargs: Any):
            super().__init__(weight_decay, apply_decay_param_fun, **kwargs)

    return OptimizerWithDecoupledWeightDecay
