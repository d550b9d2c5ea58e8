"""XLA's options, chosen for the work that a computation holds."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import core

from fluidjax.ir.passes.layout import LARGE_MATRIX

# The number of elements from which YNNPACK repays the waking of its threads.
_LARGE_REDUCTION = 2**18


@functools.cache
def _options(*, products: bool, reductions: bool) -> dict[str, Any]:
    """Options that leave only these kinds of op to YNNPACK, if this version of XLA has them.

    Left to itself it also takes convolutions and the ops around a product, and is slower at them.
    """
    kinds = ["INDIVIDUAL_DOT"] * products + ["REDUCE"] * reductions
    chosen = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in kinds)
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": chosen}
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def jit_with_cpu_options(
    function: Callable[..., Any], platform: str, *, training: bool, **settings: Any
) -> Callable[..., Any]:
    """`jax.jit`, with the compiler options that suit the first call's trace."""
    jit = functools.partial(jax.jit, function, **settings)
    if platform != "cpu":
        return jit()
    jitted: Callable[..., Any] | None = None

    def call(*arguments: Any) -> Any:
        nonlocal jitted
        if jitted is None:
            # JAX remembers this trace, and the second `jit` finds it.
            jaxpr = jit().trace(*arguments).jaxpr.jaxpr
            jitted = jit(compiler_options=options_for(jaxpr, training))
        return jitted(*arguments)

    return call


def options_for(jaxpr: core.Jaxpr, training: bool) -> dict[str, Any]:
    """The options of XLA's CPU compiler that suit a trace."""
    products = reductions = False
    for equation, in_loop in _equations(jaxpr):
        sizes = [getattr(operand.aval, "size", 0) for operand in equation.invars]
        if equation.primitive.name == "dot_general":
            # Eigen is the quicker, except in a loop or where it may have a large matrix to turn.
            is_vector = sizes[0] in getattr(equation.invars[0].aval, "shape", ())
            products |= in_loop or (sizes[1] >= LARGE_MATRIX and not is_vector)
        elif equation.primitive.name in ("reduce_sum", "reduce_max"):
            reductions |= training and sizes[0] >= _LARGE_REDUCTION
    return _options(products=products, reductions=reductions)


def _equations(jaxpr: core.Jaxpr, in_loop: bool = False) -> Iterator[tuple[core.JaxprEqn, bool]]:
    """Every equation at any depth, and whether a loop holds it."""
    for equation in jaxpr.eqns:
        yield equation, in_loop
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner, in_loop or equation.primitive.name in ("while", "scan"))
