"""Running JAX code in NumPy as it goes, for what cannot be traced: every value is known."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from fluidjax.numpy_tier.codegen import Module
from fluidjax.numpy_tier.equations import IDENTITIES, as_numpy, called_jaxpr, rule_and_params
from fluidjax.numpy_tier.rules.table import Aliasing, frozen


class NumpyTracer(jax.core.Tracer):  # type: ignore[type-arg]
    """A NumPy array with the methods of JAX's."""

    __slots__ = ("value",)
    holds_value = True

    def __init__(self, aval: Any, value: Any) -> None:
        super().__init__(_TRACE, aval)
        self.value = frozen(value)

    def to_concrete_value(self) -> Any:
        return self.value

    def __array__(self, dtype: Any = None, context: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.value, dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.value)

    def tolist(self) -> Any:
        return self.value.tolist()


class _NumpyTrace(jax.core.Trace):
    def stage_value(self, value: Any) -> NumpyTracer:
        if isinstance(value, NumpyTracer):
            return value
        return NumpyTracer(aval := jax.typeof(value), as_numpy(value, aval))

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        tracers = list(map(self.stage_value, args))
        if primitive.name in IDENTITIES:
            return tracers if primitive.multiple_results else tracers[0]
        given, operands = [x.aval for x in tracers], [x.value for x in tracers]
        avals = primitive.abstract_eval(*given, **params)[0]
        if called := called_jaxpr(primitive, params, given):
            results = _function(called)(*operands)
        else:
            outputs = avals if primitive.multiple_results else [avals]
            rule, params = rule_and_params(primitive, params, given, outputs)
            if rule.aliasing is Aliasing.ANY:
                params = {key: _callable(x, key == "cond_jaxpr") for key, x in params.items()}
            results = rule.function(*operands, **params)
        if primitive.multiple_results:
            return list(map(NumpyTracer, avals, results))
        return NumpyTracer(avals, results)

    def _call(self, function: Any, tracers: Sequence[Any]) -> Any:
        with core.set_current_trace(self):
            return function.call_wrapped(*tracers)

    def process_call(self, primitive: Any, function: Any, tracers: Any, params: Any, /) -> Any:
        return self._call(function, tracers)

    def process_custom_jvp_call(
        self, _: Any, function: Any, jvp: Any, tracers: Any, /, **rest: Any
    ) -> Any:
        return self._call(function, tracers)

    def process_custom_vjp_call(
        self, _: Any, function: Any, forward: Any, backward: Any, tracers: Any, /, **rest: Any
    ) -> Any:
        return self._call(function, tracers)


_TRACE = _NumpyTrace()  # type: ignore[no-untyped-call]
_functions: weakref.WeakKeyDictionary[Any, dict[bool, Callable[..., Any]]] = (
    weakref.WeakKeyDictionary()
)


def _function(jaxpr: Any, reads_only: bool = False) -> Callable[..., Any]:
    made = _functions.setdefault(jaxpr, {})
    if reads_only not in made:
        module = Module()
        made[reads_only] = module.compile(module.function(jaxpr, "run", reads_only), "run")
    return made[reads_only]


def _callable(param: Any, reads_only: bool) -> Any:
    if isinstance(param, core.Jaxpr | core.ClosedJaxpr):
        return _function(param, reads_only)
    return tuple(_callable(item, reads_only) for item in param) if type(param) is tuple else param


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Inside, JAX's functions compute in NumPy. Pass their results to `to_numpy`."""
    with core.set_current_trace(_TRACE), np.errstate(all="ignore"):
        yield


def evaluate_now(function: Callable[[], Any]) -> Any:
    """The result of a function of known values, even in the middle of a trace."""
    with eagerly():
        return to_numpy(function())


def to_numpy(values: Any) -> Any:
    """A pytree with read-only NumPy arrays for all its arrays."""

    def convert(x: Any) -> Any:
        if isinstance(x, NumpyTracer):
            return x.value
        return frozen(x) if isinstance(x, jax.Array | np.ndarray | np.generic) else x

    return jax.tree.map(convert, values)
