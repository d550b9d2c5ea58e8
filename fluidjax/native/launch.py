"""Starting a kernel: at once on NumPy's arrays, or through JAX's FFI on traced ones."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import struct
import typing
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.native import llvm, threads
from fluidjax.native.functions import Function, Ints, Pointers, aligned_empty, native
from fluidjax.native.llvm import loop, when

Shape = tuple[int, ...]

_MOST_ARRAYS = 16
# Less work than this, in multiplications, is done before another thread has heard of it.
_WORTH_A_THREAD = 200_000

# XLA's C API (xla/ffi/api/c_api.h) as of this version, which XLA checks when a handler registers.
_FFI_VERSION = 0, 3
# Places in its structures, counted in words: the call frame's, an extension's and a buffer's.
_EXTENSION, _ARGUMENTS, _RESULTS, _COUNT, _LIST = 1, 5, 10, 2, 4
_TYPE, _METADATA, _VERSION, _TRAITS, _DATA, _ASKS_FOR_METADATA = 1, 3, 3, 4, 3, 1


@dataclasses.dataclass(frozen=True)
class Plan:
    """One call of a kernel, for arrays of given sizes.

    Attributes:
        task: Takes the job, and the number of a unit.
        fields: A named tuple of numbers and of such tuples, for `read_fields`.
        reach: For each operand, the number of elements that it must have.
        work: About how many multiplications the call is worth.
        integers: How many of the first operands are int32. The others are float32.
        in_place: How many of the first results may take the memory of the first operands.
    """

    task: Function
    units: int
    fields: tuple[Any, ...]
    reach: tuple[int, ...]
    results: tuple[Shape, ...]
    work: int
    integers: int = 0
    in_place: int = 0

    @functools.cached_property
    def _packed(self) -> bytes:
        return struct.pack(_format(type(self.fields)), *jax.tree.leaves(self.fields))

    def header(self) -> bytes:
        count = min(threads.available(), self.units, self.work // _WORTH_A_THREAD + 1)
        return struct.pack("qq", count, self.units) + self._packed


@functools.cache
def _members(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) or tuple(typing.get_type_hints(kind).values())


@functools.cache
def _format(kind: Any) -> str:
    return {int: "q", float: "d"}.get(kind) or "".join(map(_format, _members(kind)))


def read_fields(kind: Any, fields: Ints) -> tuple[Any, Ints]:
    """The fields as values, and where they end."""
    if kind is int:
        return fields[0], fields + 1
    if kind is float:
        return fields.to("double")[0].cast("fptrunc", llvm.FLOAT), fields + 1
    items = []
    for member in _members(kind):
        item, fields = read_fields(member, fields)
        items.append(item)
    return getattr(kind, "_make", tuple)(items), fields


def fields_of(job: Pointers) -> Ints:
    return job[0].to(llvm.INT) + 2  # type: ignore[no-any-return]


def launch(plan: Plan, *operands: Any) -> list[Any]:
    """The results. Trailing operands that the plan does not reach may be left out."""
    operands += operands[:1] * (len(plan.reach) - len(operands))
    for index, (x, reach) in enumerate(zip(operands, plan.reach, strict=True)):
        dtype = np.dtype(np.int32 if index < plan.integers else np.float32)
        if reach and (x.dtype != dtype or x.size < reach):
            raise TypeError(f"{plan.task.name} needs {reach} of {dtype}, not {x.dtype}{x.shape}")
    threads.start()
    if isinstance(operands[0], np.ndarray):
        results = list(map(aligned_empty, plan.results))
        if plan.units:
            header = np.frombuffer(plan.header(), np.int64)
            arrays = [header, *map(np.ascontiguousarray, operands), *results]
            job = struct.pack(f"{len(arrays)}Q", *[x.ctypes.data for x in arrays])
            _caller(plan.task)(job)
        return results
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in plan.results]
    if not plan.units:
        return [jax.numpy.zeros(spec.shape, spec.dtype) for spec in specs]
    # In 32 bits, which is all that the caller's mode may allow.
    header = np.frombuffer(plan.header(), np.int32)
    aliases = {index + 1: index for index in range(plan.in_place)}
    call = jax.ffi.ffi_call(_target(plan.task), specs, input_output_aliases=aliases)
    return list(call(header, *operands))


@functools.cache
def _caller(task: Function) -> Callable[[bytes], None]:
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(threads.run.address())
    return functools.partial(run, task.address())


@functools.cache
def _target(task: Function) -> str:
    handler = ctypes.CFUNCTYPE(None)(_handler.of(task=task).address())
    jax.ffi.register_ffi_target(task.name, jax.ffi.pycapsule(handler), platform="cpu")
    return task.name


@native
def _handler(frame: Pointers, *, task: Function) -> None:
    extension, is_call = frame[_EXTENSION], llvm.Variable(1)
    with when(extension.is_set()), when(extension.to("i32")[2 * _TYPE] == _ASKS_FOR_METADATA):
        metadata, is_call.value = extension.to(llvm.POINTER)[_METADATA].to("i32"), 0
        metadata[2 * _VERSION], metadata[2 * _VERSION + 1] = _FFI_VERSION
        metadata[2 * _TRAITS] = 0
    with when(is_call.value != 0):
        job = place = llvm.stack(_MOST_ARRAYS, llvm.POINTER)
        for buffers in frame + _ARGUMENTS, frame + _RESULTS:
            count, listed = buffers.to(llvm.INT)[_COUNT], buffers[_LIST].to(llvm.POINTER)
            for index in loop(0, count):
                place[index] = listed[index].to(llvm.POINTER)[_DATA]
            place += count
        threads.run(task.pointer(), job)


def shares(size: int, most: int, multiple: int = 1, wanted: int = 1) -> tuple[int, int]:
    """Cut `size` into even parts of at most `most`, `wanted` if it can: their size and number."""
    parts = max(-(-size // most), wanted)
    each = max(-(-size // (parts * multiple)), 1) * multiple
    return each, -(-size // each)


def extent(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first that such a view reaches to the last."""
    return all(sizes) * (1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True)))
