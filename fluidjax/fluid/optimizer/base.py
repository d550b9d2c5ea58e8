"""What optimizers share: the backward pass, clipping, decay, learning rates and accumulators."""

import collections
import numbers
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.backward import _names, append_backward
from fluidjax.fluid.clip import GradientClipBase, append_gradient_clip_ops, error_clip_callback
from fluidjax.fluid.dygraph.base import no_grad
from fluidjax.fluid.dygraph.learning_rate_scheduler import LearningRateDecay
from fluidjax.fluid.framework import (
    Block,
    Operator,
    Parameter,
    Program,
    Variable,
    default_main_program,
    device_guard,
    name_scope,
    program_guard,
)
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.fluid.layers.control_flow.blocks import appending_to
from fluidjax.fluid.layers.tensor import create_global_var
from fluidjax.fluid.optimizer.eager import EagerState, checked_parameters
from fluidjax.fluid.regularizer import append_regularization_ops
from fluidjax.ir.schemas import schemas
from fluidjax.runtime.ownership import HeldSignals

Rate = float | Variable | LearningRateDecay
Parameters = Iterable[Variable | str] | None
Pairs = list[tuple[Parameter, Variable]]


class Accumulator(NamedTuple):
    """State that an update op keeps for each parameter, in `<parameter>_<name>_N`."""

    name: str
    input: str
    output: str | None
    initial: float = 0.0
    shape: Sequence[int] | None = None
    device: str | None = None


class NothingToTrain(BuildError):
    """No gradient leads from a loss to a parameter."""


class Optimizer(EagerState):
    """Appends the ops that train a program's parameters. In dygraph mode they run at once.

    A subclass names its op in `type`, and gives `_state` and `_arguments`. One written for Fluid,
    which overrides `_create_accumulators` and `_append_optimize_op`, works too.

    Args:
        learning_rate: A number, or what a schedule returns.
        parameter_list: The parameters to update. In a program, by default all that are trainable.
        regularization: The weight decay of parameters that have no regularizer of their own.
        name: A prefix for the accumulators' names.
    """

    type: str

    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Parameters = None,
        regularization: Any = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        is_scheduler = mode.tracer and isinstance(learning_rate, LearningRateDecay)
        if not (is_scheduler or isinstance(learning_rate, numbers.Real | Variable)):
            raise TypeError(f"learning_rate must be a number or a Variable, not {learning_rate!r}")
        if mode.tracer:
            parameter_list = checked_parameters(parameter_list)
        if grad_clip is not None and not isinstance(grad_clip, GradientClipBase):
            raise TypeError(f"grad_clip must be one of fluid.clip's classes, not {grad_clip!r}")
        self._learning_rate, self._parameter_list = learning_rate, parameter_list
        self.regularization, self._grad_clip, self._name = regularization, grad_clip, name
        self._dtype: Any = None
        self._accumulators: dict[str, dict[str, Variable]] = collections.defaultdict(dict)
        self._learning_rate_map: dict[Program, Variable] = {}
        self._owners = {}
        if isinstance(learning_rate, Variable):
            self._learning_rate_map[learning_rate.block.program] = learning_rate

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Parameters = None,
        no_grad_set: Collection[Variable | str] | None = None,
    ) -> tuple[list[Operator], Pairs]:
        """Append the backward pass and the updates. Returns the latter, and the gradients.

        In dygraph mode, apply the gradients that `loss.backward()` has left.
        """
        # By keyword, since scripts replace it with functions that take no other arguments.
        params_grads = self.backward(
            loss,
            startup_program=startup_program,
            parameter_list=parameter_list,
            no_grad_set=no_grad_set,
        )
        with no_grad():  # Subclasses decay the weights in `apply_optimize`.
            return self.apply_optimize(loss, startup_program, params_grads), params_grads

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Parameters = None,
        no_grad_set: Collection[Variable | str] | None = None,
        callbacks: Sequence[Callable[..., None]] | None = None,
    ) -> Pairs:
        """The first half of `minimize`: each parameter with its gradient."""
        if not isinstance(loss, Variable):
            raise TypeError(f"the loss must be a Variable, not a {type(loss).__name__}")
        if mode.tracer:
            self._dtype = loss.dtype
            chosen = checked_parameters(parameter_list) if parameter_list else self._parameter_list
            held = _names(no_grad_set, "no_grad_set")
            found = ((p, p._grad_ivar()) for p in chosen if p.trainable and p.name not in held)
            return [(param, grad) for param, grad in found if grad is not None]
        if not set(loss.shape) <= {1}:
            raise ValueError(
                f"the loss {loss.name!r} has the shape {loss.shape}. "
                "Make it one number, with layers.mean for example"
            )
        program, self._dtype = loss.block.program, loss.dtype
        frozen = [param for param in program.global_block().all_parameters() if not param.trainable]
        with program_guard(program, startup_program):
            pairs = append_backward(
                loss,
                parameter_list or self._parameter_list,
                [*_names(no_grad_set, "no_grad_set"), *frozen],
                [error_clip_callback, *(callbacks or ())],
            )
        if not pairs:
            raise NothingToTrain(
                f"no trainable parameter affects {loss.name!r}, so nothing would be learnt. "
                "A program that was loaded from a file needs a parameter_list"
            )
        return pairs

    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: Pairs
    ) -> list[Operator]:
        """The second half of `minimize`: `apply_gradients` in the program of `loss`."""
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def apply_gradients(self, params_grads: Pairs) -> list[Operator]:
        """Clip the gradients, add the weight decay, and append the updates, which are returned."""
        if not mode.tracer:
            return self._apply(sorted(params_grads, key=lambda pair: pair[0].name))
        # The decay is added in place, and `gradient()` is not to show it.
        pairs: Any = [(p, grad if grad is None else grad.detach()) for p, grad in params_grads]
        with no_grad(), HeldSignals() as signals:
            signals.hold()  # Ctrl-C waits until all the weights have had their step.
            self._apply(pairs)
            mode.tracer.tape.end_step()
        return []

    def _apply(self, pairs: Pairs) -> list[Operator]:
        with appending_to(default_main_program()._update_block()):
            pairs = (self._grad_clip or append_gradient_clip_ops)(pairs)
            pairs = append_regularization_ops(pairs, self.regularization)
            return self._create_optimization_pass(pairs)

    def _create_optimization_pass(self, parameters_and_grads: Pairs) -> list[Operator]:
        block = default_main_program()._update_block()
        start, self.helper = len(block.ops), LayerHelper(type(self).__name__)
        trained = [pair for pair in parameters_and_grads if getattr(pair[0], "trainable", True)]
        self._create_accumulators(block, [param for param, _ in trained])
        if mode.tracer:
            self._require_own_names(param for param, _ in trained)
        self._create_global_learning_rate()
        pairs = [pair for pair in trained if pair[1] is not None]
        for pair in pairs:
            with block.program._optimized_guard(pair), name_scope("optimizer"):
                self._append_optimize_op(block, pair)
        self._finish_update(block, pairs)
        return block.ops[start:]

    def _state(self) -> Sequence[Accumulator]:
        return ()

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        """The attributes of the op that updates `param`, and any inputs that replace them."""
        return {}

    def _create_accumulators(self, block: Block, parameters: Sequence[Parameter]) -> None:
        kept = next(iter(self._accumulators.values()), ()) if mode.tracer else ()
        for param in parameters:
            for each in () if param.name in kept else self._state():
                self._add_accumulator(
                    each.name, param, None, each.initial, each.shape, device=each.device
                )

    def _append_optimize_op(self, block: Block, param_and_grad: Any) -> Operator:
        param, grad = param_and_grad
        attrs, slots = self._arguments(param), schemas()[self.type].inputs
        inputs = {"Param": param, "Grad": grad, **{s: attrs.pop(s) for s in slots if s in attrs}}
        outputs: dict[str, Variable] = {"ParamOut": param}
        if "LearningRate" in slots:
            inputs["LearningRate"] = self._create_param_lr(param_and_grad)
        for each in self._state():
            inputs[each.input] = self._get_accumulator(each.name, param)
            if each.output:
                outputs[each.output] = inputs[each.input]
        return block.append_op(self.type, inputs, outputs, attrs)

    def _finish_update(self, block: Block, parameters_and_grads: Pairs) -> None:
        """Append whatever follows all the updates."""

    def _global_learning_rate(self, program: Program | None = None) -> Variable | None:
        return self._learning_rate_map.get(program or default_main_program())

    def _create_global_learning_rate(self) -> None:
        program, rate = default_main_program(), self._learning_rate
        if isinstance(rate, LearningRateDecay):
            self._learning_rate_map[program] = rate()
            return
        if program in self._learning_rate_map:
            return
        if isinstance(rate, Variable):
            raise ValueError(f"the learning rate {rate.name!r} is in another program than the loss")
        name, dtype = unique_name.generate("learning_rate"), self._dtype or "float32"
        variable = create_global_var([1], float(rate), dtype, persistable=True, name=name)
        self._learning_rate_map[program] = variable

    def _create_param_lr(self, param_and_grad: Any) -> Variable:
        share = getattr(param_and_grad[0], "optimize_attr", {}).get("learning_rate", 1.0)
        if isinstance(share, Variable):
            return share
        program = default_main_program()
        rate = self._learning_rate_map[program]
        if share == 1:
            return rate
        with program._lr_schedule_guard(is_with_opt=True), name_scope("scale_with_param_lr"):
            return rate * float(share)

    def _prefixed(self, name: str) -> str:
        return name if self._name is None else f"{self._name}_{name}"

    def _add_accumulator(
        self,
        name: str,
        param: Variable,
        dtype: Any = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: int | None = None,
        device: str | None = None,
    ) -> Variable:
        name = self._prefixed(name)
        if param.name in self._accumulators[name]:
            if mode.tracer:
                return self._accumulators[name][param.name]
            raise ValueError(
                f"this optimizer already keeps a {name} for {param.name!r}. "
                "Make a new optimizer for each call of minimize"
            )
        variable = self.helper.create_global_variable(
            persistable=True,
            name=unique_name.generate(f"{param.name}_{name}"),
            dtype=dtype or param.dtype,
            type=type or param.type,
            shape=param.shape if shape is None else shape,
            belong_to_optimizer=True,
        )
        with device_guard(device):
            self.helper.set_variable_initializer(variable, Constant(float(fill_value)))
        self._resume(variable)
        self._accumulators[name][param.name] = variable
        return variable

    def _get_accumulator(self, name: str, param: Variable) -> Variable:
        kept = self._accumulators.get(self._prefixed(name), {})
        if param.name not in kept:
            raise ValueError(f"this optimizer keeps no {name} for {param.name!r}")
        return kept[param.name]

    def get_opti_var_name_list(self) -> list[str]:
        """The names of all the accumulators."""
        return list(self._accumulated())
