"""Putting kernels into a function's trace, once its gradients are in it too."""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax.extend import core

from fluidjax.native import machine, threads
from fluidjax.native.primitive import Kernel, kernel_p
from fluidjax.native.substitutes import FINDERS, Product, substitute

# With AVX2, XLA is as quick from this many multiplications, and runs other ops meanwhile.
_LARGE_PRODUCT = 30_000_000


def with_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function of arrays, for `jax.jit`. Only a CPU runs the kernels."""

    def rewritten(*arguments: Any) -> Any:
        # A kernel says nothing of how it is split over a mesh.
        if not machine.vectors() or not jax.sharding.get_abstract_mesh().empty:
            return function(*arguments)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = core.jaxpr_as_fun(_rewritten(closed))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _rewritten(x: Any) -> Any:
    """A jaxpr, or a primitive's parameter that may hold some. One that needs no change is kept."""
    if type(x) is tuple:
        items = tuple(map(_rewritten, x))
        return x if all(a is b for a, b in zip(items, x, strict=True)) else items
    if isinstance(x, core.Jaxpr):
        equations = _equations(x)
        return x if equations == list(x.eqns) else x.replace(eqns=equations)
    if isinstance(x, core.ClosedJaxpr) and (jaxpr := _rewritten(x.jaxpr)) is not x.jaxpr:
        return core.ClosedJaxpr(jaxpr, x.consts)
    return x


def _equations(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    readers: dict[int, list[Any]] = collections.defaultdict(list)
    for reader in jaxpr.eqns:
        for var in reader.invars:
            readers[id(var)].append(reader)
    readers |= {id(var): [] for var in jaxpr.outvars}
    transposes = {id(e.outvars[0]): e for e in jaxpr.eqns if _permutation(e) is not None}
    equations, absorbed = [], set[int]()
    for equation in jaxpr.eqns:
        if id(equation) in absorbed:
            continue
        if not (kernel := _substitute(equation)):
            params = {name: _rewritten(x) for name, x in equation.params.items()}
            is_same = all(params[name] is x for name, x in equation.params.items())
            equations.append(equation if is_same else equation.replace(params=params))
            continue
        inputs, output = list(equation.invars), cast(Any, equation.outvars[0])
        if isinstance(kernel, Product):
            # XLA folds transposes into its own products, but would carry them out for ours.
            labels = [kernel.a, kernel.b]
            for side in range(2):
                while source := transposes.get(id(inputs[side])):
                    back = np.argsort(_permutation(source) or ())
                    inputs[side], labels[side] = (
                        source.invars[0],
                        tuple(labels[side][i] for i in back),
                    )
            kernel = dataclasses.replace(kernel, a=labels[0], b=labels[1])
            while len(users := readers[id(output)]) == 1 and (order := _permutation(users[0])):
                (output,), out = users[0].outvars, tuple(kernel.out[i] for i in order)
                kernel = dataclasses.replace(kernel, out=out, shape=output.aval.shape)
                absorbed.add(id(transposes.pop(id(output))))
        params = {"kernel": kernel, "shapes": (output.aval.shape,), "limit": threads.limit.get()}
        equations.append(equation.replace(inputs, [output], kernel_p, params))
    return equations


def _permutation(equation: core.JaxprEqn) -> list[int] | None:
    """How an equation reorders the axes that have several elements, if it does nothing more."""
    name = equation.primitive.name
    if name not in ("transpose", "squeeze", "reshape", "broadcast_in_dim"):
        return None
    before, after = (
        getattr(var.aval, "shape", ()) for var in (equation.invars[0], *equation.outvars)
    )
    axes = [axis for axis, size in enumerate(before) if size != 1]
    if name == "transpose":
        return [axes.index(axis) for axis in equation.params["permutation"] if axis in axes]
    placed = list(equation.params.get("broadcast_dimensions", ()))
    reorders = placed != sorted(placed) or (name == "reshape" and equation.params["dimensions"])
    is_same = [before[axis] for axis in axes] == [size for size in after if size != 1]
    return list(range(len(axes))) if is_same and not reorders else None


def _substitute(equation: core.JaxprEqn) -> Kernel | None:
    if equation.primitive.name not in FINDERS:
        return None
    result, *operands = (cast(Any, var.aval) for var in (*equation.outvars, *equation.invars))
    sizes = [size for aval in (result, *operands) for size in aval.shape]
    if result.dtype != np.float32 or not all(type(size) is int for size in sizes):
        return None
    if equation.primitive.name == "dot_general" and result.ndim == 2 and machine.lanes() == 8:
        depth = math.prod(operands[0].shape[i] for i in equation.params["dimension_numbers"][0][0])
        if result.size * depth > _LARGE_PRODUCT:
            return None
    return substitute(equation.primitive.name, operands, equation.params)
