"""Putting back, for a whole process, what Python and NumPy have dropped since Fluid's time.

A script's children load this file by its path as they start, so it imports nothing of fluidjax.
"""

import ast
import base64
import collections
import collections.abc
import ctypes
import functools
import importlib.machinery
import importlib.util
import inspect
import json
import math
import random
import sys
import threading
import time
import types
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

_ABCS = """
    Callable Container Generator Hashable Iterable Iterator Mapping MutableMapping MutableSequence
    MutableSet Sequence Set Sized
""".split()
_NUMPY = {
    "int": int, "float": float, "complex": complex, "object": object, "str": str, "unicode": str,
    "float_": np.float64, "string_": np.bytes_, "unicode_": np.str_, "bool8": np.bool_,
    "complex_": np.complex128, "int0": np.intp, "Inf": np.inf, "Infinity": np.inf, "infty": np.inf,
    "PINF": np.inf, "NINF": -np.inf, "NaN": np.nan, "NAN": np.nan, "product": np.prod,
    "cumproduct": np.cumprod, "alltrue": np.all, "sometrue": np.any, "round_": np.round,
    "trapz": np.trapezoid, "row_stack": np.vstack, "mat": np.asmatrix, "alen": len,
    "math": math, "warnings": warnings, "AxisError": np.exceptions.AxisError,
    "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning,
    "ComplexWarning": np.exceptions.ComplexWarning, "RankWarning": np.exceptions.RankWarning,
    "sctypes": {
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
        "float": [np.float16, np.float32, np.float64, np.longdouble],
        "complex": [np.complex64, np.complex128, np.clongdouble],
    },
    "asscalar": lambda a: a.item(),
    "msort": lambda a: np.sort(a, axis=0),
    "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(np.ravel(ar1), ar2, *args, **kwargs),
    "asfarray": lambda a, dtype=float: np.asarray(a, np.result_type(dtype, 0.0)),
}  # fmt: skip

# Where CPython keeps a type's flags: after the object's header, its size and 18 slots.
_FLAGS_OFFSET = object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p)
_IMMUTABLE = 1 << 8

_Load = Callable[[types.ModuleType], None]
_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def _supply(module: types.ModuleType, names: dict[str, Any]) -> None:
    vars(module).update(names | vars(module))


def _amend(kind: type, methods: dict[str, Any]) -> None:
    """Any value may end up in `"%f" % x`, so only a change to the type itself reaches them all."""
    flags = ctypes.c_ulong.from_address(id(kind) + _FLAGS_OFFSET)
    if flags.value == kind.__flags__:
        flags.value &= ~_IMMUTABLE
        for name, method in methods.items():
            setattr(kind, name, method)
        flags.value |= _IMMUTABLE


def _caller_is_modern() -> bool:
    """Today's libraries count on today's NumPy."""
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return package in ("fluidjax", "jax", "numpy", "scipy")


def _as_scalar(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self: convert(np.asarray(self).reshape(()) if self.size == 1 else self)


def _restore_array_methods() -> None:
    is_true = np.ndarray.__bool__
    methods = {
        "__float__": _as_scalar(np.ndarray.__float__),
        "__int__": _as_scalar(np.ndarray.__int__),
        "__bool__": lambda self: self.size > 0 and is_true(self),
        "tostring": np.ndarray.tobytes,
        "ptp": lambda self, *args, **kwargs: np.ptp(self, *args, **kwargs),
    }
    _amend(np.ndarray, methods)


def _widening(kind: type, name: str) -> Callable[..., Any]:
    narrow, wide = getattr(kind, name), getattr(np.int64, name)

    def operate(self: Any, other: Any, *modulus: Any) -> Any:
        if type(other) is int and not _caller_is_modern():
            return wide(np.int64(self), other, *modulus)
        return narrow(self, other, *modulus)

    return operate


def _restore_scalars() -> None:
    """A pixel plus a Python integer was an int64, where it now wraps around.

    A float32 over a Python number was a float, which `json` takes. It stays narrow here, or it
    would now widen the arrays that it meets.
    """
    operators = "add sub mul floordiv mod divmod pow lshift rshift and or xor".split()
    names = [f"__{side}{name}__" for name in operators for side in ("", "r")]
    for kind in np.int8, np.uint8, np.int16, np.uint16:
        _amend(kind, {name: _widening(kind, name) for name in names})
    refuse = json.JSONEncoder.default

    def default(self: json.JSONEncoder, o: Any) -> Any:
        return float(o) if isinstance(o, np.floating) else refuse(self, o)

    json.JSONEncoder.default = default  # type: ignore[method-assign]


def _lenient(make: Callable[..., Any]) -> Callable[..., Any]:
    """`make`, taking ragged lists for arrays of objects, and `copy=False` for a mere wish."""

    @functools.wraps(make)
    def lenient(*args: Any, **options: Any) -> Any:
        try:
            return make(*args, **options)
        except ValueError as error:
            if _caller_is_modern():
                raise
            if options.get("copy") is False:
                return lenient(*args, **options | {"copy": None})
            if len(args) == 1 and options.get("dtype") is None and "inhomogeneous" in str(error):
                return make(np.array(args[0], object), **options)
            raise

    return lenient


def _restore_array_functions() -> None:
    parse = np.fromstring

    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        if sep:
            return parse(string, dtype, count, sep=sep)
        data = string.encode() if isinstance(string, str) else string
        return np.frombuffer(data, dtype, count).copy()

    makers = {name: _lenient(getattr(np, name)) for name in ("array", "asarray", "copy")}
    vars(np).update(makers, fromstring=fromstring)
    reshape, linspace = np.reshape, np.linspace

    @functools.wraps(reshape)
    def old_reshape(a: Any, *args: Any, **options: Any) -> Any:
        if "newshape" in options:
            args = (options.pop("newshape"), *args)
        return reshape(a, *args, **options)

    @functools.wraps(linspace)
    def old_linspace(start: Any, stop: Any, num: Any = 50, *args: Any, **options: Any) -> Any:
        num = int(num) if isinstance(num, float | np.floating) else num
        return linspace(start, stop, num, *args, **options)

    vars(np).update(reshape=old_reshape, linspace=old_linspace)


def _restore_arguments() -> None:
    """Python's own functions took more: `encoding`, which did nothing, and sets to sample."""
    loads, sample = json.loads, random.sample

    @functools.wraps(loads)
    def old_loads(s: Any, *, encoding: str | None = None, **options: Any) -> Any:
        return loads(s, **options)

    @functools.wraps(sample)
    def old_sample(population: Any, k: int, **options: Any) -> Any:
        is_set = isinstance(population, collections.abc.Set)
        return sample(tuple(population) if is_set else population, k, **options)

    vars(json).update(loads=old_loads)
    vars(random).update(sample=old_sample)


def _strtobool(text: str) -> int:
    for value, words in enumerate(["n no f false off 0", "y yes t true on 1"]):
        if text.lower() in words.split():
            return value
    raise ValueError(f"invalid truth value {text!r}")


def _supply_distutils() -> None:
    """Argument parsers of the time take `strtobool` from it, and Python 3.12 dropped it."""
    # Looking for distutils itself would have setuptools, which brings a copy, import all of itself.
    if sys.version_info >= (3, 12) and importlib.util.find_spec("setuptools") is None:
        package, util = types.ModuleType("distutils"), types.ModuleType("distutils.util")
        _supply(util, {"strtobool": _strtobool})
        _supply(package, {"util": util})
        sys.modules.update({"distutils": package, "distutils.util": util})


def _load_pillow(load: _Load, module: types.ModuleType) -> None:
    load(module)
    renamed = {"ANTIALIAS": "LANCZOS", "LINEAR": "BILINEAR", "CUBIC": "BICUBIC"}
    _supply(module, {old: getattr(module, new) for old, new in renamed.items()})


def _load_drawing(load: _Load, module: types.ModuleType) -> None:
    load(module)

    def textsize(self: Any, text: str, *args: Any, **options: Any) -> Any:
        return self.textbbox((0, 0), text, *args, **options)[2:]

    def getink(self: Any, *colours: Any, **options: Any) -> Any:
        """Before 3.10, Python let Pillow round off a colour made of NumPy's floats."""
        whole = (tuple(map(int, x)) if isinstance(x, tuple) else x for x in colours)
        return strict(self, *whole, **options)

    pen = module.ImageDraw
    strict, pen._getink, pen.textsize = pen._getink, getink, vars(pen).get("textsize", textsize)


def _load_fonts(load: _Load, module: types.ModuleType) -> None:
    load(module)
    for font in module.ImageFont, module.FreeTypeFont:
        font.getsize = vars(font).get("getsize", lambda self, text: self.getbbox(text)[2:])


def _load_yaml(load: _Load, module: types.ModuleType) -> None:
    """PyYAML 6 has no default loader. The last that it had calls nothing that a file names."""
    load(module)
    for function in module.load, module.load_all:
        function.__defaults__ = function.__defaults__ or (module.FullLoader,)


def _load_messages(load: _Load, module: types.ModuleType) -> None:
    """Protobuf 4 refuses what protoc wrote before 3.19, which holds all that it needs even so."""
    statements = ast.parse(inspect.getsource(module)).body
    described = [
        (place, node.value)
        for place, statement in enumerate(statements)
        for node in ast.walk(statement)
        if isinstance(node, ast.keyword) and node.arg == "serialized_pb"
    ]
    if not described:
        return load(module)
    from google.protobuf import descriptor_pool
    from google.protobuf.internal import builder

    (place, serialized), names, path = described[0], vars(module), inspect.getfile(module)
    exec(compile(ast.Module(statements[:place], []), path, "exec"), names)
    data = eval(compile(ast.Expression(serialized), path, "eval"), names)
    file = names["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(data)
    builder.BuildMessageAndEnumDescriptors(file, names)
    builder.BuildTopDescriptorsAndMessages(file, module.__name__, names)


_MENDED = {
    "PIL.Image": _load_pillow,
    "PIL.ImageDraw": _load_drawing,
    "PIL.ImageFont": _load_fonts,
    "yaml": _load_yaml,
}


class _OnImport:
    """Mends a module if a script comes to import it, which most never do."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        mend = _MENDED.get(name)
        if name.endswith("_pb2") and not name.startswith(("fluidjax.", "google.", "paddle.")):
            mend = _load_messages
        if mend is None:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            vars(spec.loader)["exec_module"] = functools.partial(mend, spec.loader.exec_module)
        return spec


@functools.cache
def restore() -> None:
    _supply(np, _NUMPY)
    _supply(np.lib, {"pad": np.pad})
    _restore_array_methods()
    _restore_array_functions()
    _restore_scalars()
    _restore_arguments()
    # Scripts write lists of scalars to their logs and their result files.
    np.set_printoptions(legacy="1.25")
    _supply(collections, {name: getattr(collections.abc, name) for name in _ABCS})
    _supply(time, {"clock": time.process_time})
    _supply(base64, {"encodestring": base64.encodebytes, "decodestring": base64.decodebytes})
    _supply(inspect, {"getargspec": lambda f: _ArgSpec(*inspect.getfullargspec(f)[:4])})
    threading.Thread.isAlive = threading.Thread.is_alive  # type: ignore[attr-defined]
    _supply_distutils()
    sys.meta_path.insert(0, _OnImport())
