"""Compiled code, kept by what was compiled: in memory, and on disk for other processes.

JAX has a cache on disk too, and it serves where it is switched on. But that takes a setting of the
whole process, which a library should not change.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from fluidjax.cache import Cache, count_compilation

NO_CACHE = "FLUIDJAX_NO_CACHE"
_CACHE_BYTES = 2**30
_KEPT_IN_MEMORY = 32

_in_memory: Cache[list[Any]] = Cache(_KEPT_IN_MEMORY)


def compiled(lowered: Any, options: Mapping[str, Any], device: Any) -> Any:
    """`lowered.compile(options)`, unless the same has been compiled before."""
    flags = os.environ.get("XLA_FLAGS", "")
    about = jax.__version__, device.client.platform_version, device.device_kind, device.id, flags
    text = f"{about} {_processor()} {sorted(options.items())} {lowered.as_text()}"
    key = hashlib.sha256(text.encode()).hexdigest()
    # The text holds only a number for a Python function that the code calls.
    shareable = "_callback" not in text
    slot = _in_memory.get((key, lowered.in_tree, lowered.out_tree), list) if shareable else []
    if not slot:
        is_ours = shareable and not jax.config.values["jax_compilation_cache_dir"]
        folder = cache_folder("executables") if is_ours else None
        code = folder and _read(folder / key, lowered, device)
        if not code:
            code = lowered.compile(dict(options))
            count_compilation()
            if folder:
                _write(folder / key, code)
        slot.append(code)
    return slot[0]


@functools.cache
def _processor() -> str:
    from llvmlite import binding

    features = binding.get_host_cpu_features().flatten()
    return f"{platform.machine()} {binding.get_host_cpu_name()} {features}"


def _read(file: Path, lowered: Any, device: Any) -> Any:
    """An entry that is missing or damaged costs one compilation."""
    try:
        data = file.read_bytes()
        if hashlib.sha256(data[32:]).digest() != data[:32]:
            return None
        os.utime(file)
        trees = lowered.in_tree, lowered.out_tree
        return serialize_executable.deserialize_and_load(data[32:], *trees, device.client, [device])
    except (OSError, pickle.UnpicklingError, jax.errors.JaxRuntimeError):
        return None


def _write(file: Path, code: Any) -> None:
    with contextlib.suppress(OSError, ValueError, jax.errors.JaxRuntimeError):
        data = serialize_executable.serialize(code)[0]
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(hashlib.sha256(data).digest() + data)
        os.replace(draft.name, file)
        trim(file.parent)


def cache_folder(name: str) -> Path | None:
    """A folder in the user's cache, unless caching is off or there is no such place."""
    if os.environ.get(NO_CACHE, "0") not in ("", "0"):
        return None
    try:
        chosen = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
        folder = Path(chosen or Path.home() / usual, "fluidjax", name)
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds machine code
    except (OSError, RuntimeError):  # no home, or a read-only one
        return None
    return folder


def trim(folder: Path, limit: int = _CACHE_BYTES) -> None:
    """Delete the oldest files of `folder` until `limit` bytes remain."""
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.is_file()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            os.unlink(path)
