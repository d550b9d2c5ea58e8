"""The bytes of a text file, unpacked and piped, in blocks of whole lines."""

from __future__ import annotations

import codecs
import concurrent.futures
import contextlib
import gzip
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

from fluidjax.data.background import closing, on_cancel
from fluidjax.errors import FormatError, UnsupportedError
from fluidjax.formats.files import shown

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 28

# What bash reports when a pipeline such as `... | head` stops reading on purpose.
_BROKEN_PIPE = 128 + 13


def check_exists(path: str) -> None:
    if path.startswith(("hdfs:", "afs:")):
        raise UnsupportedError(f"{path}: HDFS and AFS are not read; copy or mount the file")
    if not os.path.exists(path):
        raise FormatError(f"{shown(path)}: no such file")
    if os.path.isdir(path):
        raise FormatError(f"{path}: expected a file of instances, found a folder")


def read_blocks(path: str, command: str | None) -> Generator[bytes, None, None]:
    """Yield the file, or what `command` makes of it, in blocks that end with a line break."""
    try:
        with closing(_piped(path, command) if command else _unpacked(path)) as pieces:
            yield from _whole_lines(pieces, path)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FormatError(f"{path}: cannot read the file: {reason}") from None


def _whole_lines(pieces: Iterable[bytes], path: str) -> Iterator[bytes]:
    pending: list[bytes | memoryview] = []
    for piece in pieces:
        # A carriage return at the very end may be half of a CRLF.
        end = 1 + (piece.rfind(b"\n") if b"\n" in piece else piece.rfind(b"\r", 0, -1))
        if end:
            yield b"".join([*pending, memoryview(piece)[:end]])
            pending = []
        pending.append(piece[end:])
        if sum(map(len, pending)) > MAX_LINE_BYTES:
            raise FormatError(f"{path}: a line is longer than {MAX_LINE_BYTES >> 20} MiB")
    if any(pending):
        yield b"".join([*pending, b"\n"])


def _unpacked(path: str) -> Iterator[bytes]:
    with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
        yield file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        while piece := file.read(BLOCK_BYTES):
            yield piece


def _piped(path: str, command: str) -> Iterator[bytes]:
    if not (bash := shutil.which("bash")):
        raise UnsupportedError(f"{path}: the pipe command {command!r} needs bash")
    with (
        tempfile.TemporaryFile() as complaints,
        concurrent.futures.ThreadPoolExecutor(1, "fluidjax-pipe") as pool,
    ):
        # A session of its own lets one signal reach every stage of the pipeline.
        child = subprocess.Popen(
            [bash, "-o", "pipefail", "-c", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
            start_new_session=True,
        )
        assert child.stdin and child.stdout
        try:
            writing = pool.submit(_write_all, _unpacked(path), child.stdin)
            with on_cancel(lambda: _kill(child)):
                while piece := child.stdout.read(BLOCK_BYTES):
                    yield piece
                child.wait()
                writing.result()
        finally:
            _kill(child)
            child.wait()
            child.stdout.close()
        complaints.seek(0)
        said = complaints.read().decode(errors="replace")
    if child.returncode not in (0, _BROKEN_PIPE):
        failure = f"{path}: the pipe command {command!r} failed with status {child.returncode}"
        raise FormatError(f"{failure}: {said[-2000:].strip()}" if said.strip() else failure)
    sys.stderr.write(said)


def _write_all(pieces: Iterable[bytes], pipe: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), pipe, closing(pieces) as pieces:
        pipe.writelines(pieces)


def _kill(child: subprocess.Popen[Any]) -> None:
    if child.returncode is not None:
        return
    if sys.platform == "win32":
        child.kill()
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
