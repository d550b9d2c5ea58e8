"""What Python's operators and builtins, NumPy and JAX give for values that are partly known."""

import dataclasses
import itertools
import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidjax_converters.jax_source.partial.values import (
    UNKNOWN,
    Items,
    Open,
    Size,
    Tensor,
    Unknown,
    computed,
    is_formed,
    is_known,
    key_of,
    leaves,
    mapped,
    probed,
    truth,
)

_PURE_PACKAGES = {"builtins", "math", "numpy", "_operator"}
_PURE_JAX = (
    jnp.promote_types,
    jnp.issubdtype,
    jnp.finfo,
    jnp.iinfo,
    jax.core.max_dim,
    jax.export.is_symbolic_dim,
)
_IMMUTABLE = (str, tuple, list, dict, range, np.dtype, np.finfo, np.iinfo, float, int)
_KINDS = {jnp.integer: "iu", jnp.floating: "f", jnp.inexact: "fc"}
_BROADCASTING = (operator.add, operator.sub, operator.mul, operator.truediv)
# These move items about without looking at them.
_STRUCTURAL = (len, tuple, list, zip, enumerate, reversed)
# Where these keep the shape and the dtype, they do nothing.
_MAY_BE_IDLE = {"reshape", "astype", "squeeze", "ravel", "asarray", "atleast_1d"}


@dataclasses.dataclass(frozen=True, eq=False)
class Method(Unknown):
    owner: Tensor
    name: str


@dataclasses.dataclass(frozen=True, eq=False)
class Wide(Unknown):
    """A dtype whose width is for the caller's x64 mode to say."""

    kind: str


def package_of(value: Any) -> str:
    if isinstance(value, np.ufunc):
        return "numpy"
    if isinstance(getattr(value, "__self__", None), _IMMUTABLE):
        return "builtins"
    return str(getattr(value, "__module__", "")).partition(".")[0]


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Wide) and name == "kind":
        return owner.kind
    if not isinstance(owner, Tensor):
        is_fixed = isinstance(owner, (*_IMMUTABLE, types.ModuleType))
        return getattr(owner, name, UNKNOWN) if is_fixed else UNKNOWN
    if name == "dtype":
        is_fixed = owner.dtype is not None and owner.dtype.itemsize < 8 and not owner.weak
        return (
            owner.dtype if is_fixed else UNKNOWN if owner.dtype is None else Wide(owner.dtype.kind)
        )
    if name in ("shape", "ndim", "size"):
        if owner.shape is None:
            return UNKNOWN
        return {"shape": owner.shape, "ndim": len(owner.shape), "size": _product(owner.shape)}[name]
    if name in ("T", "mT", "real", "imag"):
        return _on_arrays(operator.attrgetter(name), [owner], {})
    return UNKNOWN if name == "at" else Method(owner, name)


def operated(function: Callable[..., Any], *operands: Any) -> Any:
    """The result of an operator, subscripts included."""
    first, last = operands[0], operands[-1]
    if function in (operator.is_, operator.is_not):
        if any(x is UNKNOWN for x in operands) or not (first is None or last is None):
            return UNKNOWN
        return function(first, last)
    if any(isinstance(x, Tensor) for x in operands) and not isinstance(first, tuple | list | dict):
        return _on_arrays(function, operands, {})
    if function is operator.getitem:
        return first[last] if not isinstance(first, Unknown) and is_known(last) else UNKNOWN
    if is_known(operands):
        return computed(function, operands, {})
    sequences = [isinstance(x, tuple | list) for x in operands]
    if function is operator.add and all(sequences):
        return first + last
    if function is operator.mul and any(sequences) and not isinstance(first, Unknown):
        return UNKNOWN if isinstance(last, Unknown) else first * last
    if function in (operator.eq, operator.ne) and all(sequences):
        pairs = (truth(operated(operator.eq, *pair)) for pair in zip(first, last, strict=False))
        if len(first) != len(last) or False in pairs:
            return function is operator.ne
    integral = (
        operator.add,
        operator.sub,
        operator.mul,
        operator.floordiv,
        operator.mod,
        operator.neg,
    )
    is_size = function in integral and all(isinstance(x, int | Open) for x in operands)
    return Open() if is_size else UNKNOWN


def called(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The result of a library's function. A call that does nothing gives its very argument."""
    if isinstance(function, Method):
        return _method(function.owner, function.name, arguments, keywords)
    package, first = package_of(function), arguments[0] if arguments else None
    if function is isinstance:
        return _is_instance(*arguments)
    if function is hasattr and isinstance(first, Tensor) and arguments[1] in ("dtype", "shape"):
        return True
    if function is jnp.issubdtype and isinstance(first, Wide) and arguments[1] in _KINDS:
        return first.kind in _KINDS[arguments[1]]
    if getattr(function, "__name__", "") == "items" and type(function.__self__) is dict:
        return Items(function())
    if function in _STRUCTURAL and not any(isinstance(x, Unknown) for x in arguments):
        result = function(*arguments, **keywords)
        return result if function in (len, tuple, list) else Items(result)
    if function in (any, all) and not isinstance(first, Unknown):
        truths, decisive = set(map(truth, arguments[0])), function is any
        return decisive if decisive in truths else UNKNOWN if None in truths else not decisive
    if function is math.prod and isinstance(first, tuple | list) and not is_known(first):
        return _product(first)
    if is_known([arguments, dict(keywords), getattr(function, "__self__", None)]) and (
        package in _PURE_PACKAGES or function in _PURE_JAX
    ):
        return computed(function, arguments, keywords)
    if function in (jax.core.max_dim, sum) and all(
        type(x) in (int, Size, Open) for x in leaves(arguments)
    ):
        return Open()
    if function is lax.stop_gradient:
        return mapped(lambda x: dataclasses.replace(x) if isinstance(x, Tensor) else UNKNOWN, first)
    if package != "jax" or isinstance(function, type):
        return UNKNOWN
    result = probed(function, arguments, keywords)
    if isinstance(first, Tensor) and first.on_device and not keywords and len(arguments) == 1:
        return _unless_idle(getattr(function, "__name__", ""), first, result)
    return result


def _product(sizes: Sequence[Any]) -> Any:
    if not all(isinstance(size, int | Open) for size in sizes):
        return UNKNOWN
    return Size(math.prod(sizes)) if is_known(sizes) else Open()


def _is_instance(value: Any, kinds: Any) -> Any:
    if value is UNKNOWN or isinstance(value, Method | Items | Wide) or not is_known(kinds):
        return UNKNOWN
    if not isinstance(value, Unknown):
        return isinstance(value, kinds)
    # Under jax.export, an open size is not an int.
    samples: list[Any] = [0, object()]
    if isinstance(value, Tensor):
        samples = [jnp.zeros(()), *([] if value.on_device else [np.zeros(())])]
    answers = {isinstance(sample, kinds) for sample in samples}
    return answers.pop() if len(answers) == 1 else UNKNOWN


def _on_arrays(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """An operator or a method, which NumPy's arrays have too, with other rules for dtypes."""
    if not any(isinstance(x, Tensor) and x.on_device for x in arguments):
        return UNKNOWN
    if function not in _BROADCASTING or not all(map(_has_shape, arguments)):
        return probed(function, arguments, keywords)
    scalars = [dataclasses.replace(x, shape=()) if isinstance(x, Tensor) else x for x in arguments]
    result = probed(function, scalars, keywords)
    shape = _broadcast([getattr(x, "shape", ()) for x in arguments])
    return dataclasses.replace(result, shape=shape) if isinstance(result, Tensor) else UNKNOWN


def _has_shape(value: Any) -> bool:
    return is_formed(value) or isinstance(value, int | float)


def _broadcast(shapes: Sequence[Sequence[Size | Open]]) -> tuple[Size | Open, ...]:
    """An open size that meets a fixed one, other than 1, has to agree with it."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=Size(1))
    sizes = [max(each, key=lambda n: (n != 1, isinstance(n, Size))) for each in columns]
    return tuple(reversed(sizes))


def _method(owner: Tensor, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if name == "reshape" and arguments and not keywords:
        sizes = arguments[0] if isinstance(arguments[0], tuple | list) else arguments
        if all(isinstance(size, int | Open) for size in sizes):
            total, stated = _product(owner.shape or [Open()]), _product(sizes)
            is_solved = is_known([total, stated]) and stated < 0
            rest = Size(total // -stated) if is_solved else Open()
            shape = tuple(Size(n) if isinstance(n, int) and n >= 0 else rest for n in sizes)
            return _unless_idle(name, owner, dataclasses.replace(owner, shape=shape))
    if not owner.on_device:
        return UNKNOWN
    result = probed(lambda x, *a, **k: getattr(x, name)(*a, **k), [owner, *arguments], keywords)
    if name == "astype" and result is UNKNOWN:
        return Tensor(owner.shape)
    return _unless_idle(name, owner, result)


def _unless_idle(name: str, x: Tensor, result: Any) -> Any:
    if name not in _MAY_BE_IDLE or key_of(result) != key_of(x) or x.shape is None:
        return result
    # With two open sizes, a reshape could trade one for the other.
    is_open = sum(isinstance(size, Open) for size in x.shape) > 1
    return result if name == "reshape" and is_open else x
