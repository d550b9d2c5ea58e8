"""ONNX's operators as JAX functions, and sizes that depend on values.

JAX takes any symbol for a dimension while it traces. Only XLA needs to solve the symbols from the
inputs' shapes; ONNX can read them from any tensor, or compute them.
"""

import contextlib
import contextvars
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from fluidjax_converters.onnx_model.graph import Graph, Tensor

# `emit` takes the graph and a tensor for each operand, adds nodes, and returns their tensors.
onnx_p = core.Primitive("onnx")
onnx_p.multiple_results = True
onnx_p.def_abstract_eval(lambda *_, emit, results: [jax.core.ShapedArray(*r) for r in results])

_NEW_SYMBOL = re.compile(r"\bfound(\d+)\b")
_symbols: contextvars.ContextVar[tuple[Any, list[Any]]] = contextvars.ContextVar("symbols")


@contextlib.contextmanager
def new_sizes_in(scope: jax.export.SymbolicScope) -> Iterator[None]:
    token = _symbols.set((scope, []))
    try:
        yield
    finally:
        _symbols.reset(token)


def new_size() -> Any:
    """A symbol, which gets its value from the first result that has it in its shape."""
    scope, made = _symbols.get()
    made += jax.export.symbolic_shape(f"found{len(made) + 1}", scope=scope)
    return made[-1]


def sizes_made() -> int:
    return len(_symbols.get()[1])


def age(size: Any) -> int:
    """What `sizes_made` was once all the symbols in `size` had been made."""
    return max(map(int, _NEW_SYMBOL.findall(str(size))), default=0)


def spec(shape: Iterable[Any], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tuple(shape), dtype)


def emitted(emit: Callable[..., Sequence[Tensor]], results: Sequence[Any], *operands: Any) -> Any:
    """Arrays like `results`, which `emit` will compute."""
    types = tuple((tuple(x.shape), np.dtype(x.dtype)) for x in results)
    return onnx_p.bind(*map(jnp.asarray, operands), emit=emit, results=types)


def operator(type: str, like: Any, *inputs: Any, **attributes: Any) -> Any:
    """An ONNX operator whose result, or list of results, has the shape and dtype of `like`.

    An input may also be None, or a tuple of sizes.
    """
    results = like if isinstance(like, list) else [like]
    is_array = [not isinstance(x, tuple | None) for x in inputs]
    others = [None if array else x for x, array in zip(inputs, is_array, strict=True)]

    def emit(graph: Graph, *tensors: Tensor) -> list[Tensor]:
        given = iter(tensors)
        operands = [next(given) if array else x for x, array in zip(others, is_array, strict=True)]
        return graph.node(type, operands, len(results), attributes)

    arrays = emitted(emit, results, *(x for x in inputs if not isinstance(x, tuple | None)))
    return arrays if isinstance(like, list) else arrays[0]


def as_size(value: Any) -> Any:
    """A traced integer that is not negative, as a dimension."""
    size = new_size()

    def emit(graph: Graph, x: Tensor) -> list[Tensor]:
        graph.symbols[str(size)] = x
        return []

    emitted(emit, [], jnp.asarray(value).astype(np.int64).reshape(1))
    return size


def assumed(x: Array, shape: Sequence[Any]) -> Array:
    """`x`, with other expressions for its sizes."""
    if tuple(shape) == x.shape:
        return x
    return emitted(lambda _, x: [Tensor(x.name)], [spec(shape, x.dtype)], x)[0]  # type: ignore[no-any-return]


def renamed(x: Array, symbols: Mapping[Any, Any]) -> Array:
    """`x`, with each size that `symbols` has replaced by its symbol."""
    pairs = [(str(size), str(symbols[size])) for size in x.shape if size in symbols]

    def emit(graph: Graph, x: Tensor) -> list[Tensor]:
        graph.symbols.update({symbol: graph.size(size) for size, symbol in pairs})
        return [Tensor(x.name)]

    shape = [symbols.get(size, size) for size in x.shape]
    return emitted(emit, [spec(shape, x.dtype)], x)[0] if pairs else x


def require(ok: Any, message: str) -> None:
    """Make the run fail with `message` unless `ok` holds everywhere."""

    def emit(graph: Graph, ok: Tensor) -> list[Tensor]:
        graph.require(ok, message)
        return []

    emitted(emit, [], jnp.all(ok))


def first_rows(x: Array, rows: Any) -> Array:
    return operator("Slice", spec((rows, *x.shape[1:]), x.dtype), x, (0,), (rows,))  # type: ignore[no-any-return]


def nonzero(mask: Array) -> Array:
    """The flat positions at which `mask` holds."""
    return operator("NonZero", spec((1, new_size()), np.int64), mask.ravel()).ravel()  # type: ignore[no-any-return]


def padded_nonzero(mask: Array) -> Array:
    """Those, and then one past the end: JAX takes every symbolic size to be positive."""
    return nonzero(jnp.append(mask.ravel(), True))
