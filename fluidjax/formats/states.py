"""Pickled states: the .pdparams and .pdopt files of `fluid.save` and `paddle.save`."""

import contextlib
import dataclasses
import math
import pickle
import pickletools
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.files import HEAD_BYTES, Content, identify, opened
from fluidjax.formats.streams import bytes_of
from fluidjax.formats.tensors import Stored
from fluidjax.formats.unpickler import PickledArray, as_text, unpickle
from fluidjax.native.functions import aligned_empty
from fluidjax.values import Ragged, SparseRows

NAMES_KEY = "StructuredToParameterName@@"
_PIECES_KEY = "UnpackBigParamInfor@@"
_TEXT_LIMIT = 2**31 - 1  # as UTF-8 the bytes may double, and protocol 2 counts in 32 bits
_CHUNK_BYTES = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """Saved variables, without a program.

    Attributes:
        values: The variables, as NumPy arrays. Keys of nested dicts are joined with dots.
        parameter_names: For a state dict of Paddle 2, what each key is called in a program:
            `0.weight` may be `linear_0.w_0`.
        extras: The numbers and strings saved beside them, such as `LR_Scheduler.last_epoch`.
        unread: The files of tensors in its folder that the given program has no variable for.
    """

    values: dict[str, Stored] = dataclasses.field(repr=False)
    parameter_names: dict[str, str] = dataclasses.field(default_factory=dict)
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)
    unread: tuple[str, ...] = ()


@contextlib.contextmanager
def _opened_pickle(path: Path) -> Iterator[BinaryIO]:
    with opened(path) as file:
        content = identify(file.read(HEAD_BYTES))
        if content not in (Content.PICKLE, Content.UNKNOWN):
            raise FormatError(f"{path} is not a pickled checkpoint: it {content.value}")
        file.seek(0)
        yield file


@contextlib.contextmanager
def _blaming(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise FormatError(f"{source} is damaged, or is not a checkpoint: {error}") from error


def read_state_file(path: Path) -> Checkpoint:
    with _opened_pickle(path) as file:
        return read_state(file, str(path))


def read_nested(path: Path) -> Any:
    """What was pickled, in its own dicts and lists, with arrays for its tensors."""
    with _opened_pickle(path) as file:
        root = unpickle(file, str(path))
    with _blaming(path):
        return _Walker().rebuild(root)


def read_state(file: BinaryIO, source: str = "the checkpoint") -> Checkpoint:
    """Read a pickle of arrays, of any protocol and from Python 2 or 3. Refuse any other."""
    root = unpickle(file, source)
    if not isinstance(root, dict | list | tuple) or _is_named_array(root):
        root = {root[0] if _is_named_array(root) else Path(source).stem: root}
    with _blaming(source):
        return _Walker().flatten(root)


def write_state(
    file: BinaryIO, values: Mapping[str, Any], parameter_names: Mapping[str, str] | None = None
) -> None:
    """Pickle a dict of arrays, and of numbers beside them. As with `fluid.save`, a LoD is not kept.

    `pickle` itself would name modules that NumPy 1 lacks, and copy each array twice.
    """
    write_nested(file, {**values, NAMES_KEY: parameter_names} if parameter_names else values)


def write_nested(file: BinaryIO, root: Any) -> None:
    """Pickle arrays, numbers and strings, in any dicts, lists and tuples."""

    def write(name: str, value: Any, depth: int) -> None:
        if isinstance(value, Mapping):
            file.write(b"}")
            for key, item in value.items():
                file.write(_plain(name, key))
                write(f"{name}.{key}" if depth else key, item, depth + 1)
                file.write(b"s")
        elif isinstance(value, list | tuple):
            file.write(b"(")
            for index, item in enumerate(value):
                write(f"{name}.{index}", item, depth + 1)
            file.write(b"l" if isinstance(value, list) else b"t")
        # NumPy's scalars are variables at the top, and mere numbers in a scheduler's state.
        elif depth > 1 and isinstance(value, np.generic):
            file.write(_plain(name, value))
        elif hasattr(value, "__array__") or isinstance(value, Ragged | SparseRows):
            _write_array(file, _picklable(name, value))
        else:
            file.write(_plain(name, value))

    file.write(b"\x80\x02")
    write("the value", root, 0)
    file.write(b".")


class _Walker:
    def __init__(self) -> None:
        self.result = Checkpoint({})
        self.allowance = limits.STATE_NAME_BYTES
        self.pieces: set[int] = set()

    def flatten(self, root: Any) -> Checkpoint:
        self._visit(root, "", 0)
        return self.result

    def rebuild(self, value: Any, name: str = "", depth: int = 0) -> Any:
        if depth > limits.STATE_NESTING:
            raise ValueError(f"it nests more than {limits.STATE_NESTING} deep")
        value = value[1] if _is_named_array(value) else value
        if isinstance(value, PickledArray):
            array = np.require(_array_of(value), requirements="W")
            return array if array.ndim else array[()]
        if isinstance(value, str | bytes | int | float | None):
            return value
        if not isinstance(value, dict | list | tuple):
            raise ValueError(f"{name!r} is neither an array, a number nor a short string")
        items = {
            key: self.rebuild(item, self._name(f"{name}.", key), depth + 1)
            for key, item in self._entries(value, name)
        }
        if not isinstance(value, dict):
            return type(value)(items.values())
        return {
            key if isinstance(key, str) else np.int64(str(key)).item(): x
            for key, x in items.items()
        }

    def _visit(self, container: Any, prefix: str, depth: int) -> None:
        if depth > limits.STATE_NESTING:
            raise ValueError(f"it nests more than {limits.STATE_NESTING} deep")
        for key, value in self._entries(container, prefix):
            name = self._name(prefix, key)
            if _is_named_array(value):
                self.result.parameter_names[name], value = as_text(value[0]), value[1]
            if isinstance(value, dict | list | tuple):
                self._visit(value, f"{name}.", depth + 1)
            elif isinstance(value, PickledArray):
                if name in self.result.values:
                    raise ValueError(f"it has two arrays named {name!r}")
                self.result.values[name] = _array_of(value)
            elif isinstance(value, str | bytes | int | float | None):
                self.result.extras[name] = value
            elif not isinstance(value, np.ndarray):  # that would be a long string
                raise ValueError(f"{name!r} is neither an array, a number nor a string")

    def _entries(self, container: Any, prefix: str) -> Iterator[tuple[Any, Any]]:
        if not isinstance(container, dict):
            return ((str(index), item) for index, item in enumerate(container))
        entries = dict(container)
        for key, name in dict.items(entries.pop(NAMES_KEY, {})):
            self.result.parameter_names[self._name(prefix, key)] = as_text(name)
        for key, split in dict.items(entries.pop(_PIECES_KEY, {})):
            names = dict.__getitem__(split, "slices")
            pieces = [_array_of(entries.pop(as_text(name))) for name in names]
            entries[key] = PickledArray(self._joined(key, pieces, split["OriginShape"]))
        return iter(entries.items())

    def _name(self, prefix: str, key: Any) -> str:
        name = f"{prefix}{key}"
        self.allowance -= len(name) + 64
        if self.allowance < 0:
            raise ValueError("it has too many entries")
        return name

    def _joined(self, name: str, pieces: list[np.ndarray], shape: Any) -> np.ndarray:
        """Under protocols 2 and 3, Paddle cuts an array of 1 GiB or more into flat pieces."""
        for piece in pieces:
            if piece.ctypes.data in self.pieces or piece.dtype != pieces[0].dtype:
                raise ValueError(f"the pieces of {name!r} do not belong together")
            self.pieces.add(piece.ctypes.data)
        size = sum(piece.size for piece in pieces)
        is_shape = len(shape) <= limits.RANK and all(type(dim) is int for dim in shape)
        if not is_shape or math.prod(shape) != size:
            raise ValueError(f"the pieces of {name!r} do not fill its shape")
        whole = aligned_empty((size,), pieces[0].dtype)
        return np.concatenate([piece.ravel() for piece in pieces], out=whole).reshape(shape)


def _is_named_array(value: Any) -> bool:
    """From 2.1, a tensor outside a plain state dict is saved as (name, array)."""
    return (
        isinstance(value, tuple)
        and len(value) == 2
        and isinstance(value[0], str | bytes)
        and isinstance(value[1], PickledArray)
    )


def _array_of(pickled: Any) -> np.ndarray:
    if not isinstance(pickled, PickledArray) or pickled.value is None:
        raise ValueError("an array has no contents")
    array = pickled.value
    # Paddle has no uint16: it uses that dtype for bfloat16, which NumPy lacks.
    return array.view(jnp.bfloat16) if array.dtype == np.uint16 else array


def _picklable(name: str, value: Any) -> np.ndarray:
    if isinstance(value, SparseRows):
        raise FormatError(
            f"{name!r} holds sparse rows, which a pickled checkpoint cannot. "
            "Save one file per variable"
        )
    array = np.asarray(value.trimmed().values if isinstance(value, Ragged) else value)
    if array.dtype == jnp.bfloat16:
        return array.view(np.uint16)
    # By size, since long double is float64 on Windows and Apple silicon.
    is_too_wide = array.itemsize > (16 if array.dtype.kind == "c" else 8)
    if array.dtype.kind not in "biufc" or array.dtype == np.uint16 or is_too_wide:
        raise FormatError(f"{name!r} has dtype {array.dtype}, which Paddle's files cannot hold")
    return array


def _text(text: str) -> bytes:
    data = text.encode()
    return b"X" + struct.pack("<I", len(data)) + data


def _plain(name: str, value: Any) -> bytes:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise FormatError(f"{name!r} is a {type(value).__name__}, which cannot be saved there")
    return pickletools.optimize(pickle.dumps(value, protocol=2))[2:-1]


def _write_array(file: BinaryIO, array: np.ndarray) -> None:
    """What `ndarray.__reduce__` stands for: an empty array, then its shape, dtype and bytes."""
    minus_one = b"J" + struct.pack("<i", -1)
    shape = b"".join(b"\x8a\x08" + struct.pack("<q", dim) for dim in array.shape)
    code = f"{array.dtype.kind}{array.dtype.itemsize}"
    file.write(b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R")
    file.write(b"(K\x01(" + shape + b"t")
    file.write(b"cnumpy\ndtype\n" + _text(code) + b"\x89\x88\x87R")
    file.write(b"(K\x03" + _text("<") + b"NNN" + 2 * minus_one + b"K\x00tb\x89")
    _write_bytes(file, bytes_of(array))
    file.write(b"tb")


def _write_bytes(file: BinaryIO, data: np.ndarray) -> None:
    if data.size > _TEXT_LIMIT:  # an opcode of protocol 4, which any Python 3 accepts here
        file.write(b"\x8e" + struct.pack("<Q", data.size))
        file.write(data.data)
        return
    chunks = [data[start : start + _CHUNK_BYTES] for start in range(0, data.size, _CHUNK_BYTES)]
    size = data.size + sum(int(np.count_nonzero(chunk >= 128)) for chunk in chunks)
    file.write(b"c_codecs\nencode\nX" + struct.pack("<I", size))
    for chunk in chunks:
        file.write(chunk.tobytes().decode("latin1").encode())
    file.write(_text("latin1") + b"\x86R")
