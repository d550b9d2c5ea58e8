"""Settings for the whole process, which a command may choose and a library may not."""

import _thread
import contextlib
import ctypes
import functools
import glob
import os
import platform
import re
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import jax

from fluidjax.cache import NO_CACHE, cache_folder, freeze_objects, trim

# glibc's numbers for them, and the values that keep large temporaries from page-faulting anew.
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**31 - 1),
    "MALLOC_MMAP_MAX_": (-4, 0),
    "MALLOC_ARENA_MAX": (-8, 1),
}
_DAMAGED = "Error reading persistent compilation cache entry for '(.*?)'"


def tune_memory() -> None:
    _tune_allocator()
    freeze_objects()


def _tune_allocator() -> None:
    """Have glibc keep the memory that XLA frees. A setting in the environment is left alone."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for variable, setting in _ALLOCATOR.items():
            if variable not in os.environ:
                mallopt(*setting)


@functools.cache
def keep_interrupts() -> None:
    """Python drops a Ctrl-C that lands in a weak reference's callback, and JAX has many."""
    report = sys.unraisablehook

    def retry_or_report(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            report(unraisable)

    sys.unraisablehook = retry_or_report


def configure_cache(*, enabled: bool) -> None:
    """Keep compiled programs between runs, in JAX's folder if one is set, or else in ours."""
    if not enabled:
        os.environ[NO_CACHE] = "1"
        _configure("jax_enable_compilation_cache", False)
        return
    # A full disk costs one compilation, which is no cause for alarm.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        _configure("jax_persistent_cache_min_compile_time_secs", 0)
    chosen = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if chosen is None and (folder := cache_folder("xla")):
        _configure("jax_compilation_cache_dir", chosen := str(folder))
        _drop_damaged_entries(folder)
        with contextlib.suppress(OSError):
            trim(folder)
    if chosen and not chosen.isprintable():  # XLA's own caches take only a path that is Unicode
        _configure("jax_persistent_cache_enable_xla_caches", "none")


def _drop_damaged_entries(folder: Path) -> None:
    """JAX never replaces an entry. Its warning names only the function, so all of those go."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *where: Any, **more: Any) -> None:
        if not (damaged := re.match(_DAMAGED, str(message))):
            return show(message, *where, **more)
        for entry in folder.glob(f"{glob.escape(damaged[1])}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _DAMAGED)
    warnings.showwarning = drop_or_show


def _configure(name: str, value: object) -> None:
    jax.config.update(name, value)
