"""An optimizer that narrows its program's products, and scales the loss."""

from typing import Any

from fluidjax.fluid import layers, unique_name
from fluidjax.fluid.contrib.mixed_precision.fp16_lists import AutoMixedPrecisionLists
from fluidjax.fluid.framework import (
    Operator,
    Program,
    Variable,
    default_main_program,
    program_guard,
)
from fluidjax.fluid.layers.builder import apply
from fluidjax.fluid.optimizer.base import Pairs
from fluidjax.ir.passes.precision import PRECISION

__all__ = ["decorate"]


def _counter(name: str, value: float, dtype: str) -> Variable:
    return layers.create_global_var([1], value, dtype, True, name=unique_name.generate(name))


class OptimizerWithMixedPrecision:
    """Trains as `optimizer` does. Weights, their gradients and its state stay float32.

    The loss is multiplied by a scale, and the gradients are divided by it. With dynamic scaling, a
    step whose gradients are not finite has them zeroed, and the scale follows how often that is.
    """

    def __init__(
        self,
        optimizer: Any,
        amp_lists: AutoMixedPrecisionLists | None,
        init_loss_scaling: float,
        use_dynamic_loss_scaling: bool,
        incr_every_n_steps: int,
        decr_every_n_nan_or_inf: int,
        incr_ratio: float,
        decr_ratio: float,
    ) -> None:
        self._optimizer, self._amp_lists = optimizer, amp_lists or AutoMixedPrecisionLists()
        self._loss_scaling = _counter("loss_scaling", init_loss_scaling, "float32")
        self._scaled_loss: Variable | None = None
        kinds = ("good", "bad") if use_dynamic_loss_scaling else ()
        self._steps = [_counter(f"num_{kind}_steps", 0, "int32") for kind in kinds]
        # Fluid 1.8 changes the scale once a count exceeds its limit, the op once it reaches it.
        self._schedule = {
            "incr_every_n_steps": incr_every_n_steps + 1,
            "decr_every_n_nan_or_inf": decr_every_n_nan_or_inf + 1,
            "incr_ratio": float(incr_ratio),
            "decr_ratio": float(decr_ratio),
        }

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_optimizer"), name)

    def get_loss_scaling(self) -> Variable:
        return self._loss_scaling

    def get_scaled_loss(self) -> Variable | None:
        return self._scaled_loss

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        program = loss.block.program
        for op in filter(self._amp_lists.narrows, program.global_block().ops):
            op._set_attr(PRECISION, "bfloat16")
        with program_guard(program, startup_program):
            self._scaled_loss = loss * self._loss_scaling
            pairs: Pairs = self._optimizer.backward(
                self._scaled_loss,
                startup_program=startup_program,
                parameter_list=parameter_list,
                no_grad_set=no_grad_set,
                callbacks=callbacks,
            )
            with program._optimized_guard([]):
                inverse = layers.reciprocal(self._loss_scaling)
            for param, grad in pairs:
                with program._optimized_guard([param, grad]):
                    apply("elementwise_mul", X=grad, Y=inverse, Out=grad)
        return pairs

    def apply_gradients(self, params_grads: Pairs) -> list[Operator]:
        if self._steps:
            with default_main_program()._optimized_guard([]):
                self._adjust_scale([grad for _, grad in params_grads])
        updates: list[Operator] = self._optimizer.apply_gradients(params_grads)
        return updates

    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: Pairs
    ) -> list[Operator]:
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Operator], Pairs]:
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self.apply_optimize(loss, startup_program, pairs), pairs

    def _adjust_scale(self, grads: list[Variable]) -> None:
        block, scale, (good, bad) = grads[0].block, self._loss_scaling, self._steps
        found = block.create_var(name=unique_name.generate("found_inf"), shape=[1], dtype="bool")
        inputs = {"X": grads, "Scale": layers.ones([1], "float32")}
        block.append_op("check_finite_and_unscale", inputs, {"Out": grads, "FoundInfinite": found})
        before = {"PrevLossScaling": scale, "InGoodSteps": good, "InBadSteps": bad}
        after = {"LossScaling": scale, "OutGoodSteps": good, "OutBadSteps": bad}
        inputs = {"X": grads, "FoundInfinite": found, **before}
        block.append_op("update_loss_scaling", inputs, {"Out": grads, **after}, self._schedule)


def decorate(
    optimizer: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
) -> OptimizerWithMixedPrecision:
    """`optimizer`, with the ops of `amp_lists` in bfloat16."""
    return OptimizerWithMixedPrecision(**locals())
