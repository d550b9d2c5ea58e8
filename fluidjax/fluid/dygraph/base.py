"""Entering dygraph mode, making variables, and switching gradients."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.dygraph.tracer import Tracer
from fluidjax.fluid.framework import Program, Variable, program_guard
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.framework.varbase import VarBase, active_tracer
from fluidjax.runtime.eager.values import Tensor

__all__ = [
    "disable_dygraph", "disable_imperative", "enable_dygraph", "enable_imperative", "enabled",
    "grad", "guard", "no_grad", "to_variable",
]  # fmt: skip

_enabled = contextlib.ExitStack()
_is_enabled = False


@contextlib.contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Inside, ops run as they are called. Names are counted afresh, and there is no seed yet."""
    tracer = Tracer(place)
    with program_guard(Program(), Program()), unique_name.guard(), mode.switched_to(tracer):
        yield


def enable_dygraph(place: Any = None) -> None:
    """Enter a `guard` until `disable_dygraph`."""
    global _is_enabled
    if not _is_enabled:
        _enabled.enter_context(guard(place))
        _is_enabled = True


def disable_dygraph() -> None:
    global _is_enabled
    _is_enabled = False
    _enabled.close()


enable_imperative, disable_imperative = enable_dygraph, disable_dygraph


def enabled() -> bool:
    return mode.tracer is not None


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Variable:
    """A variable with a copy of a NumPy array or a LoDTensor. A variable is returned as it is."""
    if isinstance(value, Variable):
        return value
    variable: Variable = active_tracer("to_variable").to_variable(value, name)
    return variable


@contextlib.contextmanager
def _not_recording() -> Iterator[None]:
    with mode.tracer.setting(_train_mode=False) if mode.tracer else contextlib.nullcontext():
        yield


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Keep ops off the tape: `with no_grad():`, or as a decorator."""
    return _not_recording() if func is None else _not_recording()(func)


def switch_to_static_graph(func: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a function that builds or runs programs, even inside a `guard`."""

    @functools.wraps(func)
    def static(*args: Any, **kwargs: Any) -> Any:
        with mode.switched_to(None):
            return func(*args, **kwargs)

    return static


def _variables(given: Any, name: str) -> list[VarBase]:
    items = list(given) if isinstance(given, set) else listed(given)
    if stranger := [item for item in items if not isinstance(item, VarBase)]:
        raise BuildTypeError(f"the {name} of grad must be variables, not {stranger[0]!r}")
    return items


def grad(
    outputs: VarBase | Sequence[VarBase],
    inputs: VarBase | Sequence[VarBase],
    grad_outputs: VarBase | Sequence[VarBase | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: VarBase | Iterable[VarBase] | None = None,
    backward_strategy: Any = None,
) -> list[VarBase | None]:
    """The gradient of the sum of `outputs` for each of `inputs`. No `gradient()` changes.

    Args:
        grad_outputs: Weights for the outputs, where None stands for ones.
        retain_graph: Whether the ops can be gone through again. By default, `create_graph`.
        create_graph: Whether the results go on the tape, and so have gradients of their own.
        allow_unused: Whether to return None, rather than raise, for an input that is not reached.
        no_grad_vars: Variables that no gradient is to pass.
    """
    tracer = active_tracer("grad")
    ends, starts = _variables(outputs, "outputs"), _variables(inputs, "inputs")
    weights = [] if grad_outputs is None else listed(grad_outputs)
    _variables([weight for weight in weights if weight is not None], "grad_outputs")
    if not (ends and starts and only_inputs) or len(weights) not in (0, len(ends)):
        raise BuildError(
            "grad needs outputs, inputs and only_inputs=True. Give each output a weight, or none"
        )
    for end, weight in zip(ends, weights, strict=False):
        if weight is not None and (weight.shape, weight.dtype) != (end.shape, end.dtype):
            raise BuildError(f"the grad_output {weight!r} does not fit the output {end!r}")
    results = tracer.gradients(
        ends,
        starts,
        weights or [None] * len(ends),
        blocked=[] if no_grad_vars is None else _variables(no_grad_vars, "no_grad_vars"),
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
    )
    if None in results and not allow_unused:
        unused = next(x for x, result in zip(starts, results, strict=True) if result is None)
        raise BuildError(
            f"no gradient leads from the outputs to {unused.name!r}. Clear its stop_gradient "
            "before it is used, or pass allow_unused=True"
        )
    return [None if result is None else _as_variable(result, create_graph) for result in results]


def _as_variable(tensor: Tensor, is_recorded: bool) -> VarBase:
    variable = VarBase.holding(tensor.current)
    if is_recorded:
        variable.origin, variable.stops = tensor.origin, False
    return variable
