"""Compiling functions when they are first needed, and keeping their code for other processes."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import os
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fluidjax import cache
from fluidjax.native import llvm, machine
from fluidjax.native.llvm import Pointer, Value

# The annotations of a function's parameters.
Int: TypeAlias = Any
Float: TypeAlias = Any
Floats: TypeAlias = Pointer
Ints: TypeAlias = Pointer
Pointers: TypeAlias = Pointer

_SCALARS = {"Int": llvm.INT, "Float": llvm.FLOAT}
_ELEMENTS = {"Floats": llvm.FLOAT, "Ints": llvm.INT, "Pointers": llvm.POINTER}

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


@dataclasses.dataclass(frozen=True)
class Function:
    """A function in machine code, which returns 0. Calling it records a call.

    Attributes:
        constants: The values of the body's keyword-only parameters.
    """

    body: Callable[..., None]
    constants: tuple[tuple[str, Any], ...] = ()

    def of(self, **constants: Any) -> Function:
        return Function(self.body, tuple(constants.items()))

    @property
    def name(self) -> str:
        parts = (getattr(x, "name", x) for _, x in self.constants)
        return "_".join(map(str, ["fluidjax", self.body.__name__.strip("_"), *parts]))

    def __call__(self, *arguments: Any) -> None:
        llvm.writer.get().calls.append(self)
        llvm.call(self.name, llvm.INT, *arguments)

    def pointer(self) -> Pointer:
        """Its address, in the code that is being written."""
        return constant_address(self.name, self.address())

    def address(self) -> int:
        with _compiling:
            return _load(self)


def native(body: Callable[..., None]) -> Function:
    """Decorates a body. Its module must leave annotations unevaluated."""
    return Function(body)


def constant_address(name: str, address: int, element: str = llvm.INT) -> Pointer:
    """An address that differs between processes, so the code has only a name for it."""
    from llvmlite import binding

    binding.add_symbol(name, address)
    llvm.writer.get().declarations[f"@{name} = external global i8"] = None
    return Pointer(Value(llvm.POINTER, f"@{name}"), element)


@functools.cache
def _load(function: Function) -> int:
    from llvmlite import binding

    source, calls = _write(function)
    for other in calls:
        other.address()
    entry = cache.Entry.of(
        "kernels", binding.llvm_version_info, machine.processor(), _features(), source
    )
    if (code := entry.read()) is None:
        entry.write(code := _compile(source))
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(function.name)
    return address


def _write(function: Function) -> tuple[str, list[Function]]:
    parameters = inspect.signature(function.body).parameters.values()
    kinds = [p.annotation for p in parameters if p.kind is not p.KEYWORD_ONLY]
    values = [Value(_SCALARS.get(kind, llvm.POINTER), f"%a{i}") for i, kind in enumerate(kinds)]
    pairs = zip(values, kinds, strict=True)
    arguments = [x if kind in _SCALARS else Pointer(x, _ELEMENTS[kind]) for x, kind in pairs]
    token = llvm.writer.set(writer := llvm.Writer())
    try:
        function.body(*arguments, **dict(function.constants))
    finally:
        llvm.writer.reset(token)
    width = f'"min-legal-vector-width"="{32 * machine.lanes()}" "probe-stack"="inline-asm"'
    header = f"define i64 @{function.name}({', '.join(map(str, values))}) nounwind {width} {{"
    lines = [*writer.declarations, header, *writer.stack, *writer.lines, "ret i64 0", "}"]
    return "\n".join(lines), writer.calls


def _features() -> str:
    return ",".join(f"+{name}" for name in ("avx2", "fma", *machine.chosen().features))


def _target() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine("x86-64", _features(), opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    from llvmlite import binding

    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target())


def _compile(source: str) -> bytes:
    """The loops are written as they should run, so a few passes do, in a fifth of the time."""
    from llvmlite import binding

    module, target = binding.parse_assembly(source), _target()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_verifier()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(
        module, binding.create_pass_builder(target, binding.create_pipeline_tuning_options())
    )
    code: bytes = target.emit_object(module)
    return code


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array that starts at a cache line, which suits vectors and spares JAX a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    array: np.ndarray = buffer[start : start + size].view(dtype).reshape(shape)
    return array
