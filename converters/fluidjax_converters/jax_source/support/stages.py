"""The two kinds of function in a converted model: compiled by XLA, or run op by op on the host."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.bridge.step import Outcome, guarding_booleans, is_staging, spoiled, traced_step
from fluidjax.bridge.wide import Leaving, Named, check_untraced, check_untruncated, wide_step
from fluidjax.errors import UnsupportedError
from fluidjax.ops import checks
from fluidjax.ops.blocks import NeedsKnownValues
from fluidjax.ops.calling import NeedsExactRows
from fluidjax.values.arrays import is_traced
from fluidjax.values.buckets import Buckets
from fluidjax.values.tensor_array import Irregular

Stage = Callable[..., Any]

OP_BY_OP = contextvars.ContextVar("op_by_op", default=False)
LARGE_WEIGHTS = set[str]()  # those that were loaded with integers past 32 bits
_UNTRACEABLE = (*NOT_KNOWN, Irregular, NeedsExactRows, NeedsKnownValues)


@jax.tree_util.register_static
class _Constant:
    """Crosses into a jitted function without being traced."""

    def __init__(self, value: Any, key: Any) -> None:
        self.value, self.key = value, key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self.key == other.key


def _pinned(value: Any) -> _Constant:
    leaves, structure = jax.tree.flatten(value := jax.tree.map(np.array, value))
    return _Constant(value, (structure, *((x.shape, x.dtype, x.tobytes()) for x in leaves)))


@contextlib.contextmanager
def _settings(transformed: bool) -> Iterator[None]:
    """Called directly, a model has Fluid's 64-bit types. Under a transformation, its caller's."""
    types = contextlib.nullcontext() if transformed else jax.enable_x64(True)
    with types, jax.default_matmul_precision("highest"):
        yield


@contextlib.contextmanager
def _op_by_op() -> Iterator[None]:
    token = OP_BY_OP.set(True)
    try:
        yield
    finally:
        OP_BY_OP.reset(token)


def _plain_step(body: Callable[..., Any], params: Named, values: Named) -> Any:
    return traced_step(lambda: body(params, values, lambda name, value: None), params)


def compiled(function: Stage, step: Stage = _plain_step, jit: Stage = jax.jit) -> Stage:
    """Jit a function of `params` and some values.

    An index out of range raises, or spoils the results under the caller's own trace.
    """
    names = list(inspect.signature(function).parameters)[1:]

    def evaluate(params: Mapping[str, Any], *values: Any) -> tuple[Any, Outcome]:
        def body(params: Named, given: Named, leaving: Leaving) -> tuple[Any, Named]:
            checks.blame(function.__name__)
            result = function(params, *given.values())
            results = result if isinstance(result, tuple) else (result,)
            # A dict of updates comes last, if there is one.
            updates = results[-1] if isinstance(results[-1], dict) else {}
            results = results[:-1] if updates else results
            for value in (*results, *updates.values()):
                leaving("a result", value)
            return results, updates

        results, updates, outcome = step(body, params, dict(zip(names, values, strict=True)))
        results = (*spoiled(results, outcome), *[updates] * bool(updates))
        return results[0] if len(results) == 1 else results, outcome

    jitted = jit(evaluate)

    @functools.wraps(function)
    def run(params: Mapping[str, Any], *values: Any) -> Any:
        transformed = is_staging() or is_traced((params, values))
        for name, value in (
            (*params.items(), *zip(names, values, strict=True)) if transformed else ()
        ):
            check_untruncated(name, value)
            if name in LARGE_WEIGHTS:
                check_untraced(name, value)
        with _settings(transformed):
            result, outcome = jitted(params, *values)
            outcome.throw()
        # A step that raised would lose the state that was donated to it.
        updates = isinstance(result[-1] if isinstance(result, tuple) else result, dict)
        return result if updates else guarding_booleans(result, outcome)

    return run


def compiled_if_possible(
    function: Stage, known: Collection[str] = (), step: Stage = _plain_step
) -> Stage:
    """`compiled`, once for each value of the arguments that are `known`.

    If shapes turn out to depend on other values, the function runs op by op.
    """
    names = list(inspect.signature(function).parameters)[1:]

    def jit(evaluate: Stage) -> Stage:
        def unpinned(params: Mapping[str, Any], *values: Any) -> Any:
            return evaluate(params, *(x.value if isinstance(x, _Constant) else x for x in values))

        jitted = jax.jit(unpinned)

        def attempt(params: Mapping[str, Any], *values: Any) -> Any:
            pairs = zip(names, values, strict=True)
            staged = [_pinned(x) if name in known and not is_traced(x) else x for name, x in pairs]
            try:
                return jitted(params, *staged)
            except _UNTRACEABLE:
                arrays = (jnp.asarray(x) if isinstance(x, np.ndarray) else x for x in staged)
                with _op_by_op():
                    return unpinned(jax.tree.map(jnp.asarray, params), *arrays)

        return attempt

    return compiled(function, step, jit)


def compiled_for_each(*known: str) -> Callable[[Stage], Stage]:
    """`compiled`, for a function with arguments whose values decide shapes."""
    return functools.partial(compiled_if_possible, known=known)


def compiled_with_int64(dtypes: Mapping[str, str], *known: str) -> Callable[[Stage], Stage]:
    """`compiled`, for a function whose int64 arithmetic stays exact under a 32-bit trace."""
    step = functools.partial(wide_step, dtypes=dtypes)
    return functools.partial(compiled_if_possible, known=known, step=step)


def bucketed(*names: str) -> Callable[[Stage], Stage]:
    """Pad the ragged values among these arguments, so that few shapes have to be compiled."""

    def decorate(function: Stage) -> Stage:
        parameters, buckets = inspect.signature(function).parameters, Buckets()

        @functools.wraps(function)
        def run(*values: Any) -> Any:
            given = dict(zip(parameters, values, strict=True))
            padded = buckets.pad({n: given[n] for n in names if not is_traced(given[n])})
            return function(*(given | padded).values())

        return run

    return decorate


def on_host(function: Stage) -> Stage:
    """Run a function op by op on NumPy values, because its shapes depend on them."""

    def to_numpy(values: Any) -> Any:
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, Array) else x, values)

    @functools.wraps(function)
    def run(params: Mapping[str, Any], *values: Any) -> Any:
        if is_staging() or is_traced(values):
            raise UnsupportedError(
                f"{function.__name__} has shapes that depend on values, so JAX cannot trace it. "
                "Call the model outside jit and grad, or transform only its compiled functions"
            )
        with _settings(False), _op_by_op():
            return to_numpy(function(params, *to_numpy(values)))

    return run
