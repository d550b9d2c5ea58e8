"""Opening files, and telling from their first bytes what they hold."""

import contextlib
import enum
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from fluidjax.errors import FormatError

PathLike = str | os.PathLike[str]
HEAD_BYTES = 512


class Content(enum.Enum):
    """What a file holds. The value completes the sentence "The file ..."."""

    PROGRAM = "holds a program"
    PIR = "holds a program of Paddle 3"
    TENSORS = "holds tensors, as a parameters file does"
    PICKLE = "is a pickle, as .pdparams and .pdopt checkpoints are"
    ZIP = "is a zip archive"
    TAR = "is a tar archive or a compressed file"
    EMPTY = "is empty. Copy or download it again"
    LFS_POINTER = "is a Git LFS pointer. Run `git lfs pull` to fetch the real file"
    WEB_PAGE = "is a web page, which a failed download leaves. Download the file again"
    LITE = (
        "is a Paddle-Lite model, compiled for Lite's own kernels, which fluidjax cannot run. "
        "Use the model that paddle_lite_opt was given"
    )
    TENSORRT = (
        "is a TensorRT engine, compiled for one kind of GPU, which fluidjax cannot run. "
        "Use the model that it was built from"
    )
    ONNX = "is an ONNX model, which fluidjax cannot run. Use the Paddle model that it came from"
    BEFORE_FLUID = (
        "is in a format of paddle.v2, the engine before Fluid, which fluidjax does not read. "
        "Rebuild the network in Fluid, and take the weights from paddle.v2.parameters.Parameters"
    )
    EARLY_PROGRAM = (
        "is a program of Paddle 0.11, whose schema later versions dropped. "
        "Save the model again with Paddle 0.12 or later"
    )
    STABLEHLO = (
        "is a StableHLO export, which `jax.export.deserialize` loads. One that is over 6 months "
        "older than your JAX has expired: convert the Paddle model again"
    )
    UNKNOWN = "is damaged, or was not written by Paddle"


_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_FIRST_BLOCK = rb"\n%s\x08\0\x10" % _VARINT
# The first match wins. Paddle's own formats have no magic number, only a predictable start.
_SIGNATURES = {
    Content.EMPTY: rb"\Z",
    Content.TENSORS: rb"\0{4}.{4}\0{4}|\0{1,11}\Z",
    # A pickle; or a message in which the first variable's type is a number, and not a message.
    Content.EARLY_PROGRAM: rb"(\x80|\(dp|\}q).*(program_desc_str|fe(ed|tch)_var_names)|"
    + _FIRST_BLOCK
    + rb"%s\x1a%s\n%s[ -~]+\x10" % (_VARINT, _VARINT, _VARINT),
    Content.PROGRAM: _FIRST_BLOCK,
    Content.LFS_POINTER: rb"version https://\S+/spec/v1",
    Content.PIR: rb'(\xef\xbb\xbf)?\s*\{.*("base_code"|"program"\s*:\s*\{\s*"regions")',
    Content.WEB_PAGE: rb"(?i)\s*<(!doctype|html|\?xml)",
    Content.PICKLE: rb"\x80[\x02-\x05]|\(dp\d|\}q|ccollections\n",
    Content.STABLEHLO: rb".\0\0\0.*ML\xefR.StableHLO",
    Content.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Content.TAR: rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|.{257}ustar",
    # The versions of the format and the optimiser. Before Lite 2.3, a count and the first block.
    Content.LITE: rb"[\0-\x02]\0[\w.+-]{4,15}\0|[^\0]\0{11}\xff{4}",
    Content.TENSORRT: rb"[fp]trt\0{4}",
    # The version of the format, then its producer's name or its graph.
    Content.ONNX: rb"\x08[\x03-\x0f](\x12[\0-\x40][ -~]|\x3a)",
    # A parameter's version, width and size; or the size and type of a merged model's network.
    Content.BEFORE_FLUID: rb"\0{4}[\x04\x08]\0{3}.{5}\0{3}|.{4}\0{4}\n(\x02|\x0crecurrent_)nn",
}


def identify(data: bytes) -> Content:
    matches = (c for c, start in _SIGNATURES.items() if re.match(start, data[:HEAD_BYTES], re.S))
    return next(matches, Content.UNKNOWN)


def content_of(path: Path) -> Content:
    """What the file at `path` holds. A stray file that cannot be read holds nothing we know."""
    try:
        with opened(path) as file:
            return identify(file.read(HEAD_BYTES))
    except FormatError:
        return Content.UNKNOWN


@contextlib.contextmanager
def reporting(action: str, path: PathLike) -> Iterator[None]:
    """Turn what the operating system refuses into an error that names `path`."""
    try:
        yield
    except OSError as error:
        exact = "" if shown(path) == str(path) else f": {shown(path)}"
        raise FormatError(f"cannot {action} {path}: {error.strerror or error}{exact}") from error


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with reporting("read", path):
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise FormatError(f"{path} is {'a folder' if path.is_dir() else 'special'}, not a file")
        with path.open("rb") as file:
            yield file


def inside(folder: Path, name: str, what: str = "variable") -> Path:
    """The path that `name` has in `folder`. A slash in it makes a subfolder."""
    if not stays_inside(name):
        raise FormatError(f"the {what} {name!r} does not name a file inside {folder}")
    return folder / os.fsdecode(name.encode(errors="surrogateescape"))  # UTF-8, in any locale


def stays_inside(name: str) -> bool:
    """Windows takes either slash as a separator, so its rules are the stricter."""
    path = PureWindowsPath(name)
    rooted = name.startswith(("/", "\\")) or (os.name == "nt" and path.drive)
    return not (rooted or ".." in re.split(r"[/\\]", name) or "\0" in name or not path.parts)


def has_file(folder: Path, name: str) -> bool:
    return stays_inside(name) and os.path.isfile(inside(folder, name))


def visible(folder: Path) -> list[Path]:
    """The entries of `folder`, less hidden ones and what macOS leaves in archives."""
    with reporting("read", folder):
        return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def with_suffix(prefix: Path, suffix: str) -> Path:
    """Unlike `Path.with_suffix`, this keeps the end of a prefix such as `model_v1.2`."""
    return Path(f"{prefix}{suffix}")


def shown(path: PathLike) -> str:
    """A path for a message: quoted if it has characters that a terminal would hide."""
    text = str(path)
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def listing(names: Iterable[object], most: int = 5) -> str:
    items = [str(name) for name in names]
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
