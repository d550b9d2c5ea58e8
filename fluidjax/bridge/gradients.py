"""The gradient of an op, through `jax.vjp` over whatever values it reads and writes."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from fluidjax.ops import checks
from fluidjax.values.arrays import is_inexact, is_traced, split_leaves
from fluidjax.values.cotangents import cotangent_like

# A slot, and a place in it.
Position: TypeAlias = tuple[str, int]
Values: TypeAlias = dict[Position, Any]


@dataclasses.dataclass
class Pullback:
    """Maps cotangents of some outputs to gradients of some inputs."""

    outputs: Values
    vjp: Callable[[list[Any]], Any]
    rebuild: Callable[[Any], Values]

    def __call__(self, cotangents: Values) -> Values:
        filled = {p: cotangent_like(cotangents.get(p), y) for p, y in self.outputs.items()}
        (gradients,) = self.vjp(split_leaves(filled, is_inexact)[0])
        return self.rebuild(gradients)


def linearize(
    function: Callable[[Values], Values],
    inputs: Mapping[Position, Any],
    of: Collection[Position],
    with_respect_to: Collection[Position],
) -> tuple[Values, Pullback]:
    """Run `function`, and keep what is needed to differentiate some outputs by some inputs."""
    primals, rebuild_inputs = split_leaves({p: inputs.get(p) for p in with_respect_to}, is_inexact)
    rebuild_outputs: list[Callable[[Any], Values]] = []

    def differentiable(primals: list[Any]) -> tuple[list[Any], Any]:
        with checks.collect() as collector:
            outputs = function({**inputs, **rebuild_inputs(primals)})
        # Values that are known bypass `vjp`, and stay known.
        traced, rebuild = split_leaves(outputs, is_traced)
        rebuild_outputs.append(rebuild)
        floats = split_leaves({p: outputs.get(p) for p in of}, is_inexact)[0]
        return floats, (traced, collector.status)

    primals = [jnp.asarray(primal) for primal in primals]
    _, vjp, (traced, status) = jax.vjp(differentiable, primals, has_aux=True)
    checks.report(status)
    outputs = rebuild_outputs[0](traced)

    def pull_back(cotangents: list[Any]) -> Any:
        return _conjugated(vjp(_conjugated(cotangents)))

    return outputs, Pullback({p: outputs.get(p) for p in of}, pull_back, rebuild_inputs)


def _conjugated(tree: Any) -> Any:
    """Paddle's gradient of a complex variable is the conjugate of JAX's."""
    return jax.tree.map(lambda x: jnp.conj(x) if jnp.iscomplexobj(x) else x, tree)


def limit_gradient(value: Any, bounds: tuple[float, float] | None) -> Any:
    """`value`, with the gradient that flows back through it clipped. (0, 0) stops it."""
    if bounds is None:
        return value
    limit = jax.lax.stop_gradient if bounds == (0, 0) else functools.partial(_clip_gradient, bounds)
    return jax.tree.map(lambda x: limit(x) if is_traced(x) and is_inexact(x) else x, value)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _clip_gradient(bounds: tuple[float, float], x: jax.Array) -> jax.Array:
    return x


_clip_gradient.defvjp(lambda bounds, x: (x, None), lambda bounds, _, g: (jnp.clip(g, *bounds),))
