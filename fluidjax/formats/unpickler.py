"""Reading pickles of arrays without running them.

This interprets the opcodes itself. `pickle.Unpickler` with a list of allowed names would still
let a few bytes allocate gigabytes for its memo, overflow the C stack, or hand NumPy a forged dtype.
Here nothing is imported or called on a file's say: a few names have stand-ins, which check their
arguments. It also reads each array straight into its buffer.
"""

import codecs
import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.streams import Stream
from fluidjax.native.functions import aligned_empty

_SHORT = 4096  # longer strings are most likely the contents of an array
_CHUNK_BYTES = 2**20
_KEY_PARTS = 8

_CONSTANTS = {b"N": None, b"\x88": True, b"\x89": False, b")": ()}
_NUMBERS = {b"K": "<B", b"M": "<H", b"J": "<i", b"G": ">d"}
_TEXTS = {b"\x8c": "<B", b"X": "<I", b"\x8d": "<Q"}
_BYTES = {b"C": "<B", b"B": "<I", b"\x8e": "<Q", b"\x96": "<Q", b"U": "<B", b"T": "<I"}
_TUPLES = {b"\x85": 1, b"\x86": 2, b"\x87": 3}
_MEMO_KEYS = {b"q": "<B", b"h": "<B", b"r": "<I", b"j": "<I"}


@dataclasses.dataclass(eq=False)
class PickledArray:
    """A pickle makes an empty array first, and fills it later."""

    value: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class _Spelling:
    """A key that is not a string. As text it cannot be chosen to share a hash with others."""

    parts: tuple[str | bytes, ...]

    def __str__(self) -> str:
        return ",".join(map(as_text, self.parts))


@dataclasses.dataclass(eq=False)
class _Dtype:
    value: np.dtype[Any]


@dataclasses.dataclass(frozen=True, eq=False)
class _Function:
    call: Callable[..., Any]


def unpickle(file: BinaryIO, source: str) -> Any:
    """Read nested dicts, lists and tuples of numbers, strings and `PickledArray`s."""
    try:
        return _Machine(Stream(file, source)).run()
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise FormatError(f"{source} is damaged, or is not a checkpoint: {error}") from error


def as_text(value: Any) -> str:
    """Python 2 pickled most strings as bytes."""
    text: str = _checked(value.decode() if isinstance(value, bytes) else value, str)
    return text


class _Machine:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.allowance = limits.PICKLE_EXPANSION * stream.remaining
        self.functions: dict[str, Callable[..., Any]] = {
            "numpy.ndarray": _never_called,
            "numpy.dtype": _dtype,
            "numpy.core.multiarray._reconstruct": lambda cls, shape, code: PickledArray(),
            "numpy.core.multiarray.scalar": lambda dtype, data: self._array(data, dtype, ()),
            "numpy.core.numeric._frombuffer": self._array,
            "_codecs.encode": self._encode,
            "collections.OrderedDict": self._ordered_dict,
            "builtins.bytes": lambda: b"",
            "builtins.tuple": lambda pair: _checked(pair, tuple),
            "builtins.set": lambda items: _checked(items, list),
            "builtins.frozenset": lambda items: _checked(items, list),
            "builtins.eval": _lod_tensor,
        }

    def run(self) -> Any:
        for _ in range(limits.PICKLE_OPCODES):
            opcode = self.stream.read(1)
            if opcode == b".":
                return self.stack.pop()
            if not self._change(opcode):
                self.stack.append(self._make(opcode))
        raise ValueError(f"it has over {limits.PICKLE_OPCODES:,} opcodes")

    def _change(self, opcode: bytes) -> bool:
        """Carry out `opcode` if it is one that pushes nothing."""
        match opcode:
            case b"\x80" | b"\x95":  # protocol, frame
                self.stream.read(1 if opcode == b"\x80" else 8)
            case b"(":
                self.marks.append(len(self.stack))
            case b"p" | b"q" | b"r":
                self.memo[self._memo_key(opcode)] = self.stack[-1]
            case b"\x94":
                self.memo[len(self.memo)] = self.stack[-1]
            case b"a" | b"e" | b"\x90":
                items = self._pop(1) if opcode == b"a" else self._pop_to_mark()
                _checked(self.stack[-1], list).extend(items)
            case b"s" | b"u":
                items = self._pop(2) if opcode == b"s" else self._pop_to_mark()
                _checked(self.stack[-1], dict).update(_dict(items))
            case b"b":
                state = self.stack.pop()
                self._build(self.stack[-1], state)
            case _:
                return False
        return True

    def _make(self, opcode: bytes) -> Any:
        stream = self.stream
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _NUMBERS:
            return stream.number(_NUMBERS[opcode])
        if opcode in _TUPLES:
            return tuple(self._pop(_TUPLES[opcode]))
        if opcode in _TEXTS:
            size = stream.number(_TEXTS[opcode])
            if size > _SHORT:
                return self._long_text(size)
            return stream.read(size).decode(errors="surrogatepass")
        if opcode in _BYTES:
            size = stream.number(_BYTES[opcode])
            return stream.read(size) if size <= _SHORT else stream.array((size,), np.uint8)
        match opcode:
            case b"}":
                return {}
            case b"]" | b"\x8f":  # A set is read as a list.
                return []
            case b"d":
                return _dict(self._pop_to_mark())
            case b"l" | b"\x91":
                return self._pop_to_mark()
            case b"t":
                return tuple(self._pop_to_mark())
            case b"g" | b"h" | b"j":
                return self.memo[self._memo_key(opcode)]
            case b"\x8a":
                return int.from_bytes(stream.read(stream.number("<B")), "little", signed=True)
            case b"I" | b"L":
                return int(stream.line().removesuffix(b"L"))
            case b"F":
                return float(stream.line())
            case b"S":
                return _unescape(stream.line()[1:-1])
            case b"V":
                return stream.line().decode("raw_unicode_escape")
            case b"c":
                return self._function(stream.line().decode(), stream.line().decode())
            case b"\x93":
                return self._function(*map(as_text, self._pop(2)))
            case b"R":
                function, arguments = self._pop(2)
                return _checked(function, _Function).call(*_checked(arguments, tuple))
        raise ValueError(f"it has the opcode {opcode!r}, which no pickle of arrays needs")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self.stack) - self.marks.pop())

    def _memo_key(self, opcode: bytes) -> int:
        layout = _MEMO_KEYS.get(opcode)
        key = int(self.stream.number(layout) if layout else self.stream.line())
        if not 0 <= key < 2**32:  # larger integers can be chosen to share one hash
            raise ValueError(f"it numbers an object {key}")
        return key

    def _function(self, module: str, name: str) -> _Function:
        usual = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{usual}.{name}" not in self.functions:
            raise FormatError(
                f"{self.stream.source} is refused: it asks for {module}.{name}, and a checkpoint "
                "may hold only arrays. Nothing in it was run. Save a dict of arrays instead"
            )
        return _Function(self.functions[f"{usual}.{name}"])

    def _build(self, target: Any, state: Any) -> None:
        if isinstance(target, _Dtype):
            order = as_text(_checked(state, tuple)[1])
            target.value = target.value.newbyteorder(">" if order == ">" else "<")
        elif isinstance(target, PickledArray):
            shape, dtype, fortran, data = _checked(state, tuple)[-4:]
            order = "F" if _checked(fortran, int) else "C"
            target.value = self._array(data, dtype, shape, order).value
        else:
            raise ValueError("it sets the state of something that is not an array")

    def _array(self, data: Any, dtype: Any, shape: Any, order: Any = "C") -> PickledArray:
        stored = _checked(dtype, _Dtype).value
        if len(_checked(shape, tuple)) > limits.RANK:
            raise ValueError(f"an array claims {len(shape)} dimensions")
        size = math.prod(_checked(dim, int) for dim in shape) * stored.itemsize
        buffer = self._buffer(data)
        if min(shape, default=0) < 0 or size != buffer.size:
            raise ValueError(f"{buffer.size:,} bytes are not an array of {stored}{list(shape)}")
        array = buffer.view(stored).reshape(shape, order="F" if order == "F" else "C")
        if not (stored.isnative and array.flags.c_contiguous):
            usual = aligned_empty(shape, stored.newbyteorder("="))
            usual[...], array = array, usual
        return PickledArray(array)

    def _buffer(self, data: Any) -> np.ndarray:
        self._spend(len(_checked(data, bytes, np.ndarray)))
        if isinstance(data, np.ndarray):
            return data
        buffer = aligned_empty((len(data),), np.dtype(np.uint8))
        buffer[:] = np.frombuffer(data, np.uint8)
        return buffer

    def _encode(self, text: Any, encoding: Any) -> Any:
        """Protocols before 3 have no bytes, and spell them as Latin-1 text."""
        if as_text(encoding) != "latin1":
            raise ValueError(f"it asks for the encoding {as_text(encoding)!r}")
        self._spend(len(_checked(text, str, np.ndarray)))
        return text if isinstance(text, np.ndarray) else text.encode("latin1")

    def _long_text(self, size: int) -> np.ndarray | str:
        """Latin-1 text as the bytes that it may spell, and any other as it is.

        The buffer's unused end is never touched, so it costs nothing.
        """
        self.stream.require(size)
        buffer, filled = aligned_empty((size,), np.dtype(np.uint8)), 0
        decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
        for left in range(size, 0, -_CHUNK_BYTES):
            text = decoder.decode(self.stream.read(min(left, _CHUNK_BYTES)), left <= _CHUNK_BYTES)
            try:
                piece = text.encode("latin1")
            except UnicodeEncodeError:
                rest = decoder.decode(self.stream.read(max(left - _CHUNK_BYTES, 0)), True)
                return buffer[:filled].tobytes().decode("latin1") + text + rest
            buffer[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
        return buffer[:filled]

    def _ordered_dict(self, pairs: Any = ()) -> dict[Any, Any]:
        self._spend(len(_checked(pairs, list, tuple)))
        items = []
        for pair in pairs:
            key, value = _checked(pair, list, tuple)
            items += [key, value]
        return _dict(items)

    def _spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise ValueError("it expands to many times its size")


def _checked(value: Any, *types: type) -> Any:
    if not isinstance(value, types):
        raise ValueError(f"it has {type(value).__name__} in place of {types[0].__name__}")
    return value


def _dict(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(_key, items[::2]), items[1::2], strict=True))


def _key(key: Any) -> str | _Spelling:
    if isinstance(key, str | bytes):
        return as_text(key)
    parts = key if isinstance(key, tuple) else (key,)
    if len(parts) > _KEY_PARTS:
        raise ValueError(f"it has a key of over {_KEY_PARTS} parts")
    return _Spelling(tuple(map(_scalar, parts)))


def _scalar(value: Any) -> str | bytes:
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, PickledArray) and value.value is not None and not value.value.ndim:
        return str(value.value)
    if isinstance(value, int) and value.bit_length() > 128:  # its digits would take long to spell
        raise ValueError("it has a key of over 128 bits")
    return repr(_checked(value, int, float, type(None)))


def _dtype(code: Any, align: Any = False, copy: Any = True) -> _Dtype:
    if not re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16", as_text(code)):
        raise ValueError(f"it has an array of dtype {as_text(code)!r}, which is not numbers")
    return _Dtype(np.dtype(as_text(code)))


def _lod_tensor(expression: Any, names: Any = None) -> PickledArray:
    """`paddle.save` pickles a LoDTensor as `eval("data", {"data": array})`."""
    if as_text(expression) != "data":
        raise ValueError("it asks for builtins.eval to run code, which is refused")
    array: PickledArray = _checked(_checked(names, dict)["data"], PickledArray)
    return array


def _never_called(*arguments: Any) -> None:
    raise ValueError("it calls numpy.ndarray")


def _unescape(literal: bytes) -> bytes:
    """The bytes of a Python 2 string literal."""
    if re.search(rb"\\[^xnrt'\"]", literal.replace(b"\\\\", b"")):
        raise ValueError("a string has an unknown escape")
    return literal.decode("unicode_escape").encode("latin1")
