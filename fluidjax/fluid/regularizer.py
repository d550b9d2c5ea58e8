"""Weight decay: a term, made from a parameter, that is added to its gradient."""

from collections.abc import Iterable
from typing import Any

from fluidjax.fluid.framework import Block, Variable, VarType, name_scope

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class WeightDecayRegularizer:
    """Subclasses are called with a parameter, its gradient and their block, and return the term."""

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        raise NotImplementedError


def _like(param: Variable, block: Block, name: str | None = None) -> Variable:
    return block.create_var(VarType.LOD_TENSOR, name, param.shape, param.dtype, param.lod_level)


class L2DecayRegularizer(WeightDecayRegularizer):
    """Adds `regularization_coeff * param`."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._regularization_coeff = regularization_coeff

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        term = _like(param, block)
        block.append_op("scale", {"X": param}, {"Out": term}, {"scale": self._regularization_coeff})
        return term

    def __str__(self) -> str:
        return f"L2Decay({self._regularization_coeff})"


class L1DecayRegularizer(WeightDecayRegularizer):
    """Adds `regularization_coeff * sign(param)`."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._regularization_coeff = regularization_coeff

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        term = _like(param, block)
        block.append_op("sign", {"X": param}, {"Out": term})
        block.append_op("scale", {"X": term}, {"Out": term}, {"scale": self._regularization_coeff})
        return term

    def __str__(self) -> str:
        return f"L1Decay({self._regularization_coeff})"


L1Decay, L2Decay = L1DecayRegularizer, L2DecayRegularizer


def append_regularization_ops(
    parameters_and_grads: Iterable[Any], regularization: Any = None
) -> list[Any]:
    """Decay each parameter by its own regularizer, or else by `regularization`."""
    with name_scope("regularization"):
        return [
            (param, _decayed(param, grad, getattr(param, "regularizer", None) or regularization))
            for param, grad in parameters_and_grads
        ]


def _decayed(param: Variable, grad: Variable | None, regularizer: Any) -> Variable | None:
    if grad is None or regularizer is None:
        return grad
    block = grad.block
    with block.program._optimized_guard([param, grad]):
        term = regularizer(param, grad, block)
        # Every row decays, so a sparse gradient becomes a dense one.
        sparse = grad.type == VarType.SELECTED_ROWS
        total = _like(param, block, f"{grad.name}@NEWGRAD@") if sparse else grad
        block.append_op("sum", {"X": [grad, term]}, {"Out": total})
    return total
