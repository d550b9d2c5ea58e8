"""Converting a function, and in turn whatever it calls."""

import ast
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.base import to_variable
from fluidjax.fluid.dygraph.dygraph_to_static import control_flow
from fluidjax.fluid.dygraph.dygraph_to_static.control_flow import is_array, is_staged
from fluidjax.fluid.dygraph.dygraph_to_static.numbers import Number, Size, as_variable, sizes_of
from fluidjax.fluid.dygraph.dygraph_to_static.rewriting import RUNTIME, rewritten
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.fluid.layers import nn, tensor
from fluidjax.fluid.layers.builder import frozen
from fluidjax.fluid.layers.control_flow import array_length
from fluidjax.fluid.layers.utils import flatten, map_structure

Function = Callable[..., Any]

_LIBRARIES = sys.stdlib_module_names | {"fluidjax", "jax", "numpy", "six"}
# For the layers that can take sizes as tensors, the parameters that can.
_SIZED: dict[Any, str] = {
    **dict.fromkeys([nn.reshape, nn.uniform_random, nn.gaussian_random], "shape"),
    **dict.fromkeys([tensor.fill_constant, tensor.zeros, tensor.ones, tensor.full], "shape"),
    **dict.fromkeys([nn.image_resize, nn.resize_bilinear, nn.resize_nearest], "out_shape"),
    **dict.fromkeys([tensor.range, tensor.arange], "start end"),
    nn.slice: "starts ends",
    nn.expand: "expand_times",
}


def call_converted(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function such that it, and every layer that it calls, adds to the default program."""
    previous, mode.converter = mode.converter, callee
    try:
        return callee(function)(*args, **kwargs)
    finally:
        mode.converter = previous


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if mode.tracer:
        return function
    if isinstance(function, types.MethodType):
        return types.MethodType(callee(function.__func__), function.__self__)
    if not isinstance(function, types.FunctionType | types.BuiltinFunctionType | type):
        return function
    if function in _SIZED:
        return functools.partial(_with_sizes_measured, function)
    if function in _REPLACEMENTS or not isinstance(function, types.FunctionType):
        return _REPLACEMENTS.get(function, function)
    is_library = function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES
    if is_library or (code := _converted_code(function.__code__)) is None:
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple((cells | {RUNTIME: _RUNTIME})[name] for name in code.co_freevars)
    converted = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    converted.__kwdefaults__ = function.__kwdefaults__
    return converted


@functools.lru_cache(maxsize=1024)
def _converted_code(code: types.CodeType) -> types.CodeType | None:
    if RUNTIME in code.co_freevars or code.co_name == "<lambda>":
        return None
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    try:
        definition = rewritten(code)
    except OSError:  # It has no source. If a tensor decides anything in it, that raises.
        return None
    # The function around it supplies the free variables.
    shell: Any = ast.parse(f"def _({', '.join([RUNTIME, *code.co_freevars])}): pass")
    # Its own name may be a global, which the definition would turn into a variable of the shell's.
    shell.body[0].body, definition.name = [definition], f"{definition.name} (converted)"
    compiled = compile(shell, code.co_filename, "exec")
    for name in "_", definition.name:
        compiled = next(x for x in compiled.co_consts if getattr(x, "co_name", None) == name)
    return compiled


def attribute(x: Any, name: str) -> Any:
    """An attribute that a variable has only in dygraph mode, or has in another form there."""
    if not is_staged(x) or (isinstance(x, VarBase) and name != "detach"):
        return getattr(x, name)
    if name == "shape":
        return sizes_of(x)
    if name == "append":
        return functools.partial(control_flow.append, x)
    return lambda: frozen(tensor.assign(x)) if name == "detach" else Number.of(x)


def _with_sizes_measured(function: Function, *args: Any, **kwargs: Any) -> Any:
    """The result is declared as for the example, whose ops nothing reads, but follows its input."""
    example, bound = function(*args, **kwargs), inspect.signature(function).bind(*args, **kwargs)
    given = {name: bound.arguments.get(name) for name in _SIZED[function].split()}
    is_in_place = any(example is x for x in bound.arguments.values())
    if is_in_place or not any(isinstance(x, Size) for x in flatten(given)):
        return example
    measured = map_structure(
        lambda x: as_variable(x).astype("int32") if isinstance(x, Size) else x, given
    )
    bound.arguments.update(measured)
    result = function(*bound.args, **bound.kwargs)
    result.describe(shape=example.shape)
    return result


def _length(x: Any) -> Any:
    if not is_staged(x):
        return len(x)
    return Number.of(array_length(x)) if is_array(x) else sizes_of(x)[0]


def _converter(kind: type, dtype: str) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if args and is_staged(args[0]):
            return Number.of(tensor.cast(args[0], dtype))
        return (
            args[0] if kind is int and args and isinstance(args[0], Size) else kind(*args, **kwargs)
        )

    return convert


def _to_variable(value: Any, name: str | None = None, zero_copy: Any = None) -> Variable:
    if isinstance(value, Number):
        return tensor.assign(value)
    if isinstance(value, np.ndarray) and value.dtype in ("float32", "int32", "int64", "bool"):
        return frozen(tensor.assign(value))
    return value if isinstance(value, Variable) else VarBase(value)


_REPLACEMENTS: dict[Any, Function] = {
    len: _length,
    to_variable: _to_variable,
    bool: _converter(bool, "bool"),
    int: _converter(int, "int64"),
    float: _converter(float, "float32"),
}
_RUNTIME = types.CellType(
    types.SimpleNamespace(**vars(control_flow), callee=callee, attribute=attribute)
)
