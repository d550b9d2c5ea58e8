"""What an engineer would write for a plain op, where that gives Fluid's values and slopes.

Each rule takes what is known of one call, and returns an expression in the parameters of the op's
function. Where it returns nothing, the op's own source serves.
"""

import ast
import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp  # noqa: F401 (the expressions use it, and lax)
import numpy as np
from jax import lax  # noqa: F401

from fluidjax.ops.creation import fill_constant
from fluidjax.ops.registry import OpDef
from fluidjax.values import dtypes
from fluidjax_converters.jax_source.modules import parse
from fluidjax_converters.jax_source.partial.functions import Function
from fluidjax_converters.jax_source.partial.values import Open, Tensor, is_known, leaves, mapped

Rule = Callable[..., str | None]

# What Paddle saves as the end of `x[n:]`.
_OPEN_END = 2**31 - 1
# JAX reads `int` and `float` as the widest types that its x64 setting allows.
_TYPES = {
    dtypes.BOOL: "bool",
    dtypes.INT32: "jnp.int32",
    dtypes.INT64: "int",
    dtypes.FLOAT32: "jnp.float32",
    dtypes.FLOAT64: "float",
}
RULES: dict[str, Rule] = {}


@dataclasses.dataclass(frozen=True)
class _Array:
    """An array of known rank. A size of -1 depends on the feed."""

    shape: tuple[int, ...]
    kind: str  # of its dtype, if that is known

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def ndim(self) -> int:
        return len(self.shape)


def idiom(definition: OpDef, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> str | None:
    given = [x for x in leaves(inputs) if x is not None]
    have_ranks = all(isinstance(x, Tensor) and x.shape is not None for x in given)
    if definition.type not in RULES or not have_ranks or not is_known(attributes):
        return None
    spelt = RULES[definition.type](*mapped(_array, inputs), **attributes)
    # A value that is known while tracing has to stay NumPy's.
    needs_jax = not (spelt or "").startswith(("x[", "x.reshape", "x.squeeze", "x.transpose"))
    return None if needs_jax and not all(x.on_device for x in given) else spelt


@functools.cache
def returning(function: Function, expression: str) -> Function:
    """A function with the same parameters, whose whole body is the expression."""
    node = copy.copy(function.node)
    node.body = [ast.Return(ast.parse(expression, mode="eval").body)]
    return dataclasses.replace(function, node=node, module=parse(__name__))


def _array(value: Tensor | None) -> _Array | None:
    if value is None:
        return None
    shape = tuple(-1 if isinstance(size, Open) else size for size in value.shape or ())
    return _Array(shape, "" if value.dtype is None else value.dtype.kind)


def _rule(types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(types.split(), rule))
        return rule

    return register


@_rule("relu")
def _relu(x: _Array) -> str:
    return "jax.nn.relu(x)"


@_rule("relu6")
def _relu6(x: _Array, *, threshold: float) -> str | None:
    return "jax.nn.relu6(x)" if x.is_float and threshold == 6 else None


@_rule("hard_swish")
def _hard_swish(x: _Array, *, threshold: float, scale: float, offset: float) -> str | None:
    return "jax.nn.hard_swish(x)" if (threshold, scale, offset) == (6, 6, 3) else None


@_rule("swish silu")
def _swish(x: _Array, *, beta: float) -> str | None:
    return "jax.nn.silu(x)" if beta == 1 else None


@_rule("gelu")
def _gelu(x: _Array, **_: Any) -> str:
    return "jax.nn.gelu(x, approximate=approximate)"


@_rule("scale")
def _scale(x: _Array, *, scale: float, bias: float, bias_after_scale: bool) -> str | None:
    if not x.is_float:
        return None
    if bias == 0 or scale == 1:
        return "x * scale" if bias == 0 else "x + bias"
    return "x * scale + bias" if bias_after_scale else "(x + bias) * scale"


@_rule("dropout")
def _dropout(
    x: _Array, seed: _Array | None, *, is_test: bool, dropout_implementation: str, **_: Any
) -> str | None:
    if not (is_test and x.is_float and seed is None):
        return None
    return "x, None" if "upscale" in dropout_implementation else "x * (1 - dropout_prob), None"


@_rule("fill_constant")
def _fill_constant(given: _Array | None, *, shape: Sequence[int], **rest: Any) -> str | None:
    if given or rest["dtype"] not in _TYPES or not all(0 <= size <= 8 for size in shape):
        return None
    with jax.enable_x64(True):
        value = np.asarray(fill_constant(**rest))[()]
    # Without JAX's x64 mode, a wider one would be cut in silence.
    fits = math.prod(shape) <= 8 and abs(float(value)) < 2**31 and value.dtype != np.float64
    return f"np.full(shape, {value!s}, np.{type(value).__name__})" if fits else None


@_rule("fill_any_like")
def _fill_like(x: _Array, *, value: float, dtype: int) -> str | None:
    if value not in (0, 1) or not (dtype < 0 or dtype in _TYPES):
        return None
    return f"jnp.{'ones' if value else 'zeros'}_like(x{f', {_TYPES[dtype]}' if dtype >= 0 else ''})"


@_rule("cast")
def _cast(x: _Array, *, out_dtype: int) -> str | None:
    is_real = x.kind in ("b", "i", "u", "f")
    return f"x.astype({_TYPES[out_dtype]})" if is_real and out_dtype in _TYPES else None


def _arithmetic(operator: str, x: _Array, y: _Array, *, axis: int) -> str | None:
    """Where `y` lines up with axes in the middle of `x`."""
    missing = x.ndim - axis - y.ndim
    if axis < 0 or missing <= 0 or y.ndim == 0 or not (x.is_float and y.is_float):
        return None
    return f"x {operator} y[{':' if y.ndim == 1 else '...'}{', None' * missing}]"


RULES["elementwise_add"] = functools.partial(_arithmetic, "+")
RULES["elementwise_sub"] = functools.partial(_arithmetic, "-")
RULES["elementwise_mul"] = functools.partial(_arithmetic, "*")
RULES["elementwise_div"] = functools.partial(_arithmetic, "/")


@_rule("mul")
def _mul(x: _Array, y: _Array, *, x_num_col_dims: int, y_num_col_dims: int) -> str | None:
    if (y.ndim, y_num_col_dims) != (2, 1) or not 0 < x_num_col_dims < x.ndim:
        return None
    return "x @ y" if x.ndim == x_num_col_dims + 1 else "lax.collapse(x, x_num_col_dims) @ y"


@_rule("matmul_v2")
def _matmul_v2(x: _Array, y: _Array, *, trans_x: bool, trans_y: bool, **_: Any) -> str | None:
    return f"x{'.mT' * trans_x} @ y{'.mT' * trans_y}" if min(x.ndim, y.ndim) > 1 else None


@_rule("matmul")
def _matmul(
    x: _Array,
    y: _Array,
    *,
    transpose_x: bool,
    transpose_y: bool,
    alpha: float,
    head_number: int,
    **_: Any,
) -> str | None:
    product = _matmul_v2(x, y, trans_x=transpose_x, trans_y=transpose_y)
    if product is None or head_number > 1 or not x.is_float:
        return None
    return product if alpha == 1 else f"{product} * alpha"


@_rule("transpose transpose2")
def _transpose(x: _Array, *, axis: Sequence[int]) -> str:
    return "x" if list(axis) == list(range(x.ndim)) else "x.transpose(*axis)"


@_rule("reshape reshape2")
def _reshape(x: _Array, *, shape: Sequence[int]) -> str | None:
    """Each 0 copies a size. JAX cannot work out a -1 beside one that is itself 0."""
    kept = list(shape).count(0)
    if not kept:
        return "x.reshape(*shape)" if shape else None
    if any(shape[:kept]) or kept >= x.ndim:
        return None
    if list(shape[kept:]) == [-1]:
        return f"lax.collapse(x, {kept})"
    if min([*shape[kept:], *x.shape[kept:]]) <= 0:
        return None
    return f"x.reshape({'x.shape[0]' if kept == 1 else f'*x.shape[:{kept}]'}, *shape[{kept}:])"


@_rule("flatten flatten2")
def _flatten(x: _Array, *, axis: int) -> str | None:
    return "lax.collapse(x, 1)" if axis == 1 < x.ndim else None


@_rule("flatten_contiguous_range")
def _flatten_range(x: _Array, *, start_axis: int, stop_axis: int) -> str | None:
    start, stop = (axis + x.ndim * (axis < 0) for axis in (start_axis, stop_axis))
    if not 0 <= start <= stop < x.ndim:
        return None
    return f"lax.collapse(x, {start}{f', {stop + 1}' * (stop + 1 < x.ndim)})"


@_rule("squeeze squeeze2")
def _squeeze(x: _Array, *, axes: Sequence[int]) -> str | None:
    are_ones = all(-x.ndim <= axis < x.ndim and x.shape[axis] == 1 for axis in axes)
    if not axes or not are_ones or len({axis % x.ndim for axis in axes}) < len(axes):
        return None
    return f"x.squeeze({'axes' if axes[1:] else 'axes[0]'})"


@_rule("unsqueeze unsqueeze2")
def _unsqueeze(x: _Array, *, axes: Sequence[int]) -> str | None:
    """Fluid inserts them one by one, which comes to the same if they rise."""
    if len(axes) == 1:
        return "jnp.expand_dims(x, axes[0])"
    rise = list(axes) == sorted(set(axes)) and min(axes, default=-1) >= 0
    return "jnp.expand_dims(x, axes)" if rise else None


@_rule("concat")
def _concat(xs: Sequence[_Array], **_: Any) -> str | None:
    """Fluid skips an empty input, whatever its other sizes."""
    fit = len({x.ndim for x in xs}) == 1 and not any(0 in x.shape for x in xs)
    return "jnp.concatenate(xs, axis=axis)" if fit else None


@_rule("split")
def _split(x: _Array, *, sections: Sequence[int], num: int, axis: int) -> str | None:
    if num > 0:
        return "jnp.split(x, num, axis=axis)"
    is_stated = min(sections, default=-1) >= 0 and 0 <= axis < x.ndim
    return "lax.split(x, sections, axis=axis)" if is_stated else None


@_rule("slice")
def _slice(
    x: _Array,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    decrease_axis: Sequence[int],
    **_: Any,
) -> str | None:
    if not 0 < len({*axes} & {*range(x.ndim)}) == len(axes) == len(starts) == len(ends):
        return None
    if len(decrease_axis) >= x.ndim or not {*decrease_axis} <= {*axes}:
        return None
    parts = [":"] * (max(axes) + 1)
    for axis, start, end in zip(axes, starts, ends, strict=True):
        if axis not in decrease_axis:
            parts[axis] = f"{start or ''}:{end if end < _OPEN_END else ''}"
        # JAX would clamp an index that is out of range, unless the axis is empty.
        elif end == start + 1 and -1 <= start < max(x.shape[axis], 1):
            parts[axis] = str(start)
        else:
            return None
    return f"x[{', '.join(parts)}]"
