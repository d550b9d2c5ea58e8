"""Putting back, for a whole process, what Python and NumPy have dropped since Fluid's time."""

import collections
import collections.abc
import functools
import importlib.util
import inspect
import sys
import time
import types
from typing import Any

import numpy as np

from fluidjax.fluid.executor import Executor

_ABCS = """
    Callable Container Generator Hashable Iterable Iterator Mapping MutableMapping MutableSequence
    MutableSet Sequence Set Sized
""".split()
_NUMPY = {
    "int": int, "float": float, "complex": complex, "object": object, "str": str, "unicode": str,
    "float_": np.float64, "string_": np.bytes_, "unicode_": np.str_, "bool8": np.bool_,
    "int0": np.intp, "Inf": np.inf, "infty": np.inf, "NINF": -np.inf, "NaN": np.nan, "NAN": np.nan,
    "product": np.prod, "cumproduct": np.cumprod, "alltrue": np.all, "sometrue": np.any,
    "round_": np.round, "trapz": np.trapezoid, "row_stack": np.vstack, "mat": np.asmatrix,
    "asscalar": lambda array: array.item(),
}  # fmt: skip


class _Number(np.ndarray):
    """An array of one element, such as a loss, that `float` and `%f` take as before NumPy 2.4."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else _lenient(np.asarray(array))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _lenient(fetched: Any) -> Any:
    return fetched.view(_Number) if type(fetched) is np.ndarray and fetched.size == 1 else fetched


def _strtobool(text: str) -> int:
    for value, words in enumerate(["n no f false off 0", "y yes t true on 1"]):
        if text.lower() in words.split():
            return value
    raise ValueError(f"invalid truth value {text!r}")


_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def _supply(module: types.ModuleType, names: dict[str, Any]) -> None:
    vars(module).update(names | vars(module))


def _supply_distutils() -> None:
    """Argument parsers of the time take `strtobool` from it, and Python 3.12 dropped it."""
    if "distutils" not in sys.modules and importlib.util.find_spec("distutils") is None:
        package, util = types.ModuleType("distutils"), types.ModuleType("distutils.util")
        _supply(util, {"strtobool": _strtobool})
        _supply(package, {"util": util})
        sys.modules.update({"distutils": package, "distutils.util": util})


@functools.cache
def restore() -> None:
    _supply(np, _NUMPY)
    _supply(collections, {name: getattr(collections.abc, name) for name in _ABCS})
    _supply(time, {"clock": time.process_time})
    _supply(inspect, {"getargspec": lambda f: _ArgSpec(*inspect.getfullargspec(f)[:4])})
    _supply_distutils()
    run = Executor.run

    @functools.wraps(run)
    def lenient_run(*args: Any, **kwargs: Any) -> list[Any]:
        return [_lenient(fetched) for fetched in run(*args, **kwargs)]

    Executor.run = lenient_run  # type: ignore[method-assign]
