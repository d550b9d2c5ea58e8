"""Shape arithmetic on the symbolic dimensions of `jax.export`.

A shape with such a dimension is a traced array like any other. Beside it runs a NumPy array of
objects, from which an op that needs a size, such as `reshape`, gets the dimension back.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.bridge.known import call_keeping_known
from fluidjax.ops.calling import call
from fluidjax.ops.registry import OpDef

_UNDECIDED = jax.errors.InconclusiveDimensionOperation
_NOT_ARITHMETIC = (TypeError, ValueError, AttributeError, _UNDECIDED, *NOT_KNOWN)


class _Dimensions(np.ndarray[Any, Any]):
    """Integers of no particular width. Sizes are not negative, so both remainders agree."""

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        ufunc = np.remainder if ufunc is np.fmod else ufunc
        result = getattr(ufunc, method)(*(np.asarray(x) for x in inputs), **kwargs)
        return _as_dimensions(result) if _is_dimension(result) else result


def _is_dimension(value: Any) -> bool:
    return isinstance(value, int) or jax.export.is_symbolic_dim(value)


def _as_dimensions(value: Any) -> Any:
    return np.asarray(value, object).view(_Dimensions)


def _holds_dimensions(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return _is_dimension(value)
    return value.dtype == object and all(map(_is_dimension, value.flat))


class Sizes:
    """Remembers, during one trace, which arrays hold which dimensions."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Any]] = {}

    def exact(self, value: Any) -> Any:
        """The dimensions in `value` if they are known, or else `value`."""
        return self._known.get(id(value), (value, value))[1]

    def as_numbers(self, value: Any, is_item: bool) -> Any:
        """`exact`, for an op that cannot do with a traced value. A list's item is one number."""
        return self.exact(value)

    def stands_in(self, type: str) -> bool:
        """Whether `call` has its own way to trace an op that XLA would leave to the host."""
        return False

    def call(
        self, definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        exact = self._exact_results(definition, arguments, attributes)
        try:
            results = call_keeping_known(definition, arguments, attributes)
        except NOT_KNOWN:
            if exact is None:
                raise
            results = exact
        structures: list[Any] = [jax.tree.structure(tree) for tree in (exact, results)]
        if exact is not None and structures[0] == structures[1]:
            return jax.tree.map(self._paired, results, exact)  # type: ignore[no-any-return]
        return [self._paired(x, x) if _holds_dimensions(x) else x for x in results]

    def _exact_results(
        self, definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any] | None:
        leaves = jax.tree.leaves(arguments)
        if not definition.folds or not any(id(leaf) in self._known for leaf in leaves):
            return None
        if not all(isinstance(self.exact(leaf), np.ndarray) for leaf in leaves):
            return None
        whole = {n: int(x) for n, x in attributes.items() if type(x) is float and x.is_integer()}
        with contextlib.suppress(*_NOT_ARITHMETIC):
            return call(definition, jax.tree.map(self.exact, arguments), {**attributes, **whole})
        return None

    def _paired(self, value: Any, exact: Any) -> Any:
        if not _holds_dimensions(exact):
            return value
        exact = _as_dimensions(exact)
        if _holds_dimensions(value):
            value = jnp.stack([jnp.asarray(n, np.int32) for n in exact.flat]).reshape(exact.shape)
        if not jnp.issubdtype(value.dtype, jnp.integer):
            return value
        if all(isinstance(n, int) for n in exact.flat):
            return np.array(exact, value.dtype)
        self._known[id(value)] = value, exact
        return value
