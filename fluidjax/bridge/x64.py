"""Running a function in JAX's x64 mode inside a trace that is not in it.

`jax.enable_x64` alone will not do: the caller's trace is lowered, mapped and differentiated later,
in the caller's mode, and JAX's rules then narrow what was traced in 64 bits. So the function stays
whole inside one primitive, whose own rules turn the mode on.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from fluidjax.values.arrays import is_inexact, is_traced, split_leaves

Result = TypeVar("Result")
Flat = Callable[..., Sequence[Any]]


def has_x64() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.int64) == np.int64)


def unshared(value: Any) -> Any:
    """A 64-bit NumPy array as another object, on the same memory.

    JAX remembers by identity what it made of an array, and hands that out again in either mode.
    """
    return value.view() if type(value) is np.ndarray and value.itemsize == 8 else value


def in_x64(function: Callable[[], Result]) -> Result:
    """The result of `function`, which closes over its inputs and returns no 64-bit value."""
    rebuilders = []

    def traced_leaves() -> list[Any]:
        # Values that are known bypass the primitive, and stay known.
        leaves, rebuild = split_leaves(function(), is_traced)
        rebuilders.append(rebuild)
        return leaves

    with jax.enable_x64(True):
        closed = jax.make_jaxpr(traced_leaves)()
    # Constants stay inside, where they keep their width.
    inputs, constants_with = split_leaves(closed.consts, lambda x: isinstance(x, jax.core.Tracer))
    outputs = _primitive().bind(
        *inputs,
        function=lambda *inputs: jax.core.eval_jaxpr(closed.jaxpr, constants_with(inputs)),
        signature=(tuple(closed.out_avals), frozenset(closed.effects)),
    )
    result: Result = rebuilders[0](outputs)
    return result


@functools.cache
def _primitive() -> Primitive:
    primitive = Primitive("in_x64")
    primitive.multiple_results = True
    primitive.def_impl(_evaluate)
    primitive.def_effectful_abstract_eval(lambda *_, function, signature: signature)
    mlir.register_lowering(primitive, _lower)
    batching.fancy_primitive_batchers[primitive] = _batch
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    return primitive


def _evaluate(*inputs: Any, function: Flat, signature: Any) -> Sequence[Any]:
    with jax.enable_x64(True):
        return function(*inputs)


def _lower(context: Any, *inputs: Any, function: Flat, signature: Any) -> Any:
    # The open sizes of a `jax.export` have the width of the mode too.
    wide = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    context = context.replace(
        dim_var_values=[stablehlo.convert(wide, size) for size in context.dim_var_values]
    )
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *inputs)


def _batch(axis: Any, inputs: Sequence[Any], dims: Sequence[Any], **params: Any) -> Any:
    if all(dim is None for dim in dims):
        outputs = _primitive().bind(*inputs, **params)
        return outputs, [None] * len(outputs)
    mapped = jax.vmap(params["function"], tuple(dims), axis_name=axis.name)
    outputs = in_x64(lambda: mapped(*inputs))
    return outputs, [0] * len(outputs)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    """The tangents are a call of their own, so that reverse mode can set it aside."""
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def floats(*moved: Any) -> list[Any]:
        given = dict(enumerate(primals)) | dict(zip(moving, moved, strict=True))
        return list(filter(is_inexact, params["function"](*given.values())))

    outputs = _primitive().bind(*primals, **params)
    at, along = ([values[index] for index in moving] for values in (primals, tangents))
    pushed = iter(in_x64(lambda: jax.jvp(floats, at, along)[1]))
    return outputs, [
        next(pushed) if is_inexact(y) else ad.Zero(jax.typeof(y).to_tangent_aval()) for y in outputs
    ]


def _transpose(cotangents: Sequence[Any], *inputs: Any, function: Flat, signature: Any) -> Any:
    linear = {index: x.aval for index, x in enumerate(inputs) if ad.is_undefined_primal(x)}

    def push(tangents: dict[int, Any]) -> Sequence[Any]:
        return function(*(dict(enumerate(inputs)) | tangents).values())

    filled = list(map(ad.instantiate_zeros, cotangents))
    (pulled,) = in_x64(lambda: jax.linear_transpose(push, linear)(filled))
    return [pulled.get(index) for index in range(len(inputs))]
