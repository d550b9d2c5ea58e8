"""Optimizers that wrap another."""

from collections.abc import Sequence
from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import layers
from fluidjax.fluid.backward import mark_checkpoints
from fluidjax.fluid.framework import (
    Operator,
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    dygraph_not_support,
    program_guard,
)
from fluidjax.fluid.optimizer.base import Optimizer, Pairs


class LookaheadOptimizer:
    """Every `k` steps, slow weights move by `alpha` towards the parameters, and replace them."""

    type = "lookahead"

    @dygraph_not_support
    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        if not 0 <= alpha <= 1 or not isinstance(k, int) or k < 1:
            raise ValueError(f"alpha must be in [0, 1] and k a positive integer, not {alpha}, {k}")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def minimize(
        self, loss: Variable, startup_program: Program | None = None
    ) -> tuple[list[Operator], Pairs]:
        result = self.inner_optimizer.minimize(loss, startup_program=startup_program)
        with program_guard(loss.block.program, startup_program):
            self._append_synchronisation()
        return result

    def _append_synchronisation(self) -> None:
        params = default_main_program().global_block().all_parameters()
        slow_weights = [_slow_copy(param) for param in params]
        period = layers.create_global_var([1], self.k, "int32", True, name="lookahead_k")
        alpha = layers.create_global_var([1], self.alpha, "float32", True, name="lookahead_alpha")
        step = layers.create_global_var([1], 0, "int32", True, name="lookahead_step")
        layers.increment(step)
        zero, one = (layers.fill_constant([1], "float32", value) for value in (0.0, 1.0))
        phase = layers.elementwise_mod(step, period)
        with layers.Switch() as switch:
            with switch.case(phase == zero):
                for fast, slow in zip(params, slow_weights, strict=True):
                    ahead = layers.elementwise_mul(fast, alpha)
                    behind = layers.elementwise_mul(slow, layers.elementwise_sub(one, alpha))
                    blend = layers.elementwise_add(ahead, behind)
                    layers.assign(blend, slow)
                    layers.assign(blend, fast)
            with switch.default():
                pass


def _slow_copy(param: Variable) -> Variable:
    declaration: dict[str, Any] = {
        "name": f"{param.name}@SLOW",
        "shape": param.shape,
        "dtype": param.dtype,
    }
    startup = default_startup_program().global_block()
    initial = startup.create_var(**declaration, persistable=True)
    startup.append_op("assign", {"X": startup.var(param.name)}, {"Out": initial})
    return default_main_program().global_block().create_var(**declaration, persistable=True)


class RecomputeOptimizer(Optimizer):
    """Trains as `optimizer` does, but keeps of the forward pass only the checkpoints.

    What lies before each is computed again when its gradient is wanted.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._learning_rate = optimizer._learning_rate
        self._learning_rate_map = optimizer._learning_rate_map
        self._checkpoints: Sequence[Variable] | None = None

    def _set_checkpoints(self, checkpoints: Sequence[Variable]) -> None:
        self._checkpoints = checkpoints

    def backward(self, loss: Variable, *args: Any, **kwargs: Any) -> Pairs:
        if self._checkpoints is None:
            raise ValueError("RecomputeOptimizer needs checkpoints: call _set_checkpoints first")
        mark_checkpoints(loss.block, self._checkpoints)
        return self._optimizer.backward(loss, *args, **kwargs)

    def apply_gradients(self, params_grads: Pairs) -> list[Operator]:
        return self._optimizer.apply_gradients(params_grads)


class DGCMomentumOptimizer:
    """Not available."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            "there is no deep gradient compression. Use MomentumOptimizer, "
            "which is the same update with gradients exchanged whole"
        )


class PipelineOptimizer:
    """Not available."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            "there is no pipeline parallelism. Call minimize on the inner optimizer, "
            "and use CompiledProgram.with_data_parallel for several devices"
        )
