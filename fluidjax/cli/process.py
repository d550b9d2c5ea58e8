"""Settings for the whole process, which a command may choose and a library may not."""

import contextlib
import ctypes
import os
import platform
import sys
import warnings
from pathlib import Path

import jax

# glibc's numbers for them, and the values that keep large temporaries from page-faulting anew.
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**31 - 1),
    "MALLOC_MMAP_MAX_": (-4, 0),
    "MALLOC_ARENA_MAX": (-8, 1),
}
_CACHE_BYTES = 2**30


def tune_allocator() -> None:
    """Have glibc keep the memory that XLA frees. A setting in the environment is left alone."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for variable, setting in _ALLOCATOR.items():
            if variable not in os.environ:
                mallopt(*setting)


def configure_cache(*, enabled: bool) -> None:
    """Keep compiled programs between runs, in JAX's folder if one is set, or else in ours."""
    if not enabled:
        _configure("jax_enable_compilation_cache", False)
        return
    # A full disk or a damaged entry costs one compilation, which is no cause for alarm.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        _configure("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or a read-only one
            folder = _user_cache() / "fluidjax" / "xla"
            folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds machine code
            _configure("jax_compilation_cache_dir", str(folder))
            trim(folder, _CACHE_BYTES)


def _configure(name: str, value: object) -> None:
    jax.config.update(name, value)  # type: ignore[no-untyped-call]


def trim(folder: Path, limit: int) -> None:
    """Delete the oldest files of `folder` until `limit` bytes remain."""
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.is_file()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            os.unlink(path)


def _user_cache() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA"):
        return Path(chosen)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
