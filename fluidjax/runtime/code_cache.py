"""Compiled code, kept by what was compiled: in memory, and on disk for other processes.

JAX has a cache on disk too, and it serves where it is switched on. But that takes a setting of the
whole process, which a library should not change.
"""

import contextlib
import os
import pickle
import platform
from collections.abc import Mapping
from typing import Any

import jax
from jax.experimental import serialize_executable

from fluidjax.cache import Cache, Entry, count_compilation
from fluidjax.native import machine

_KEPT_IN_MEMORY = 32

_in_memory: Cache[list[Any]] = Cache(_KEPT_IN_MEMORY)


def compiled(lowered: Any, options: Mapping[str, Any], device: Any) -> Any:
    """`lowered.compile(options)`, unless the same has been compiled before."""
    text = lowered.as_text()
    entry = Entry.of(
        "executables",
        *(jax.__version__, os.environ.get("XLA_FLAGS"), sorted(options.items()), text),
        *(device.client.platform_version, device.device_kind, device.id),
        *(platform.machine(), machine.processor()),
    )
    # The text holds only a number for a Python function that the code calls.
    shareable = "_callback" not in text
    slot = _in_memory.get((entry, lowered.in_tree, lowered.out_tree), list) if shareable else []
    if not slot:
        is_ours = shareable and not jax.config.values["jax_compilation_cache_dir"]
        code = _read(entry, lowered, device) if is_ours else None
        count_compilation(from_disk=code is not None)
        if code is None:
            code = lowered.compile(dict(options))
            if is_ours:
                with contextlib.suppress(ValueError, jax.errors.JaxRuntimeError):
                    entry.write(serialize_executable.serialize(code)[0])
        slot.append(code)
    return slot[0]


def _read(entry: Entry, lowered: Any, device: Any) -> Any:
    if data := entry.read():
        trees = lowered.in_tree, lowered.out_tree
        with contextlib.suppress(pickle.UnpicklingError, jax.errors.JaxRuntimeError):
            return serialize_executable.deserialize_and_load(data, *trees, device.client, [device])
    return None
