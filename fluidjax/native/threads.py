"""Sharing a job's units of work among threads. No result depends on which thread did a unit.

A job is an array of addresses: its fields, its operands, then its results. The first two fields are
the number of threads and of units.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import os
from collections.abc import Iterator

import numpy as np

from fluidjax.native import llvm, machine
from fluidjax.native.functions import Floats, Int, Pointers, aligned_empty, constant_address, native
from fluidjax.native.llvm import Pointer, Variable, loop, repeat, when

MOST_THREADS = 256
# What the threads share, by cache line. Each thread's cursor follows.
_TAKEN, _ROUND, _OPEN, _THREADS, _TASK, _JOB, _SLEEPING, _INSIDE, _CURSORS = (
    0,
    8,
    9,
    10,
    11,
    12,
    16,
    24,
    32,
)
_LINE = 8
# Waking a thread takes as long as a small layer, so it first yields this often: for about 0.1 ms.
_PATIENCE = 200
_FUTEX, _WAIT, _WAKE = 202, 128, 129
_FLUSH_SUBNORMALS = 0x9FC0  # as XLA does

# The most threads that a kernel may use, if fewer than the machine allows.
limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("limit", default=None)

_shared = aligned_empty((_CURSORS + _LINE * MOST_THREADS,), np.int64)
_shared[:] = 0
# Never freed: the helpers still read it while Python tears its modules down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_shared))


def _board() -> Pointer:
    return constant_address("fluidjax_board", _shared.ctypes.data)


def _set_float_mode(mode: Pointer) -> None:
    llvm.call("llvm.x86.sse.ldmxcsr", "void", mode)


def _flush_subnormals() -> Pointer:
    """Returns the mode to restore."""
    modes = llvm.stack(2, "i32")
    llvm.call("llvm.x86.sse.stmxcsr", "void", modes)
    modes[1] = _FLUSH_SUBNORMALS
    _set_float_mode(modes + 1)
    return modes


def _do(task: Pointer, job: Pointer, unit: Int) -> None:
    llvm.emit(llvm.INT, f"call i64 {task.address.text}({job.address}, {unit})")


@native
def _take_part(me: Int) -> None:
    """Do a share, which is the same part of the image from layer to layer, then help the others."""
    board = _board()
    task, job = board.to(llvm.POINTER)[_TASK], board.to(llvm.POINTER)[_JOB].to(llvm.POINTER)
    threads, units = board[_THREADS], job[0].to(llvm.INT)[1]
    for turn in loop(0, threads):
        owner = (me + turn) % threads
        with repeat() as only_while:
            unit = (board + _CURSORS + owner * _LINE).atomic("add", 1)
            only_while(unit < units * (owner + 1) // threads)
            _do(task, job, unit)


@native
def _serve(me: Int) -> None:
    board, seen, idle = _board(), Variable(0), Variable(0)
    _flush_subnormals()
    with repeat():
        now = (board + _ROUND).atomic_load()
        idle.value += 1
        with when(now != seen.value):
            seen.value = now
            (board + _INSIDE).atomic("add", 1)
            with when((board + _OPEN).atomic_load() != 0), when(me < board[_THREADS]):
                _take_part(me)
                idle.value = 0
            (board + _INSIDE).atomic("add", -1)
        llvm.call("sched_yield", "i32")
        with when(idle.value > _PATIENCE):
            (board + _SLEEPING).atomic("add", 1)
            llvm.call("syscall", llvm.INT, _FUTEX, board + _ROUND, _WAIT, seen.value, 0)
            (board + _SLEEPING).atomic("add", -1)


@native
def run(task: Floats, job: Pointers) -> None:
    """Do all units. A caller that finds the threads taken works alone."""
    board, fields, mode = _board(), job[0].to(llvm.INT), _flush_subnormals()
    threads, units, alone = fields[0], fields[1], Variable(1)
    with when(threads > 1):
        alone.value = (board + _TAKEN).atomic("xchg", 1)
    with when(alone.value != 0):
        for unit in loop(0, units):
            _do(task, job, unit)
    with when(alone.value == 0):
        board[_THREADS], board.to(llvm.POINTER)[_TASK], board.to(llvm.POINTER)[_JOB] = (
            threads,
            task,
            job,
        )
        for thread in loop(0, threads):
            board[_CURSORS + thread * _LINE] = units * thread // threads
        (board + _OPEN).atomic("xchg", 1)
        (board + _ROUND).atomic("add", 1)
        with when((board + _SLEEPING).atomic_load() != 0):
            llvm.call("syscall", llvm.INT, _FUTEX, board + _ROUND, _WAKE, MOST_THREADS, 0)
        _take_part(0)
        # Only a unit that is under way is waited for, never a thread that has yet to wake.
        (board + _OPEN).atomic("xchg", 0)
        with repeat() as only_while:
            only_while((board + _INSIDE).atomic_load() != 0)
            llvm.call("sched_yield", "i32")
        (board + _TAKEN).atomic("xchg", 0)
    _set_float_mode(mode)


@contextlib.contextmanager
def limited(count: int | None) -> Iterator[None]:
    token = limit.set(count)
    try:
        yield
    finally:
        limit.reset(token)


def available() -> int:
    return min(machine.cores(), limit.get() or MOST_THREADS, MOST_THREADS)


@functools.cache
def start() -> None:
    """Start the helpers. Where one cannot be had, the others do its share."""
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    for number in range(1, min(machine.cores(), MOST_THREADS)):
        entry, argument = ctypes.c_void_p(_serve.address()), ctypes.c_void_p(number)
        libc.pthread_create(ctypes.byref(thread), None, entry, argument)


def _forget() -> None:
    _shared[:] = 0
    start.cache_clear()
    machine.cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
