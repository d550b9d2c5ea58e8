"""What is left to XLA, and whether this process may still use it."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from fluidjax.errors import UnsupportedError
from fluidjax.numpy_tier.rules.table import RULES, frozen, is_key

_started = _forked = False
# Held by a thread that traces in the background: a child would inherit its locks, but not it.
unforked = threading.RLock()


def note_start() -> None:
    global _started
    _started = True


def is_usable() -> bool:
    """XLA's threads do not survive a fork, so in the child whatever needs them hangs."""
    return not _forked


def require_usable(purpose: str) -> None:
    if _forked:
        raise UnsupportedError(
            f"{purpose} needs XLA, which cannot run in a process that was forked after it had "
            "started. Start the worker with multiprocessing's 'spawn' or 'forkserver' method."
        )


def _before_fork() -> None:
    unforked.acquire()
    if _started and not _forked:
        jax.block_until_ready([x for x in jax.live_arrays() if not x.is_deleted()])


def _after_fork() -> None:
    global _forked
    _forked = _started
    unforked.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=unforked.release, after_in_child=_after_fork
    )


def through_xla(
    primitive: core.Primitive, avals: Sequence[Any], *operands: Any, **params: Any
) -> Any:
    """Run a primitive that has no rule, such as a decomposition. It is compiled for each shape."""
    require_usable(f"the primitive {primitive.name}")

    def enter(x: Any, aval: Any) -> Any:
        return (
            jax.random.wrap_key_data(RULES["random_unwrap"].function(x))
            if is_key(aval.dtype)
            else x
        )

    def leave(y: Any) -> Any:
        if is_key(y.dtype):
            return RULES["random_wrap"].function(np.asarray(jax.random.key_data(y)))
        return frozen(y).copy()

    with jax.core.eval_context():
        results = primitive.bind(*map(enter, operands, avals), **params)
        return list(map(leave, results)) if primitive.multiple_results else leave(results)
