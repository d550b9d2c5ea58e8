"""A JAX function as a kernel: traced once with open sizes, then run in NumPy at any size."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from fluidjax.cache import Cache
from fluidjax.numpy_tier.codegen import Body, Module, indented
from fluidjax.numpy_tier.equations import Equations, Value
from fluidjax.numpy_tier.rules.table import frozen
from fluidjax.numpy_tier.sizes import Guards

# Takes the leaves of the arguments. It returns None if their sizes are not those it was made for.
Kernel = Callable[..., Any]

# An integer up to this may be an axis, which code looks up in sets, so it is never left open.
_LARGEST_AXIS = 8
_KERNELS_KEPT, _STRUCTURES_KEPT = 128, 256

_cotangent_p = core.Primitive("cotangent")
_cotangent_p.def_abstract_eval(lambda *, index, aval: aval)


class Known(NamedTuple):
    """An argument whose values the trace may use. Each other value needs another trace."""

    value: Any


class OpenIntegers(NamedTuple):
    """An integer array whose elements the trace gets as sizes, in a NumPy array of objects."""

    array: np.ndarray


@functools.cache
def _fields(kind: type) -> tuple[str, ...] | None:
    return (
        tuple(f.name for f in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else None
    )


def flatten(x: Any, leaves: list[Any]) -> Hashable:
    """What a kernel depends on, besides sizes. Arrays and integers go to `leaves`."""
    kind: Any = type(x)
    if kind is np.ndarray:
        leaves.append(x)
        return x.dtype, x.ndim
    if kind is int:
        leaves.append(x)
        return int
    if kind is OpenIntegers:
        leaves += x.array.ravel().tolist()
        return kind, x.array.shape
    if kind is Known:
        arrays, structure = jax.tree.flatten(x.value)
        return structure, *((a.dtype, a.shape, a.tobytes()) for a in map(np.asarray, arrays))
    if kind is list or kind is tuple:
        return kind, *[flatten(item, leaves) for item in x]
    if (fields := _fields(kind)) is not None:
        return kind, *[flatten(getattr(x, name), leaves) for name in fields]
    if isinstance(x, jax.Array | np.generic):
        return flatten(frozen(x), leaves)
    return x  # type: ignore[no-any-return]


def _unflatten(x: Any, leaves: Iterator[Any]) -> Any:
    """`x`, around other leaves."""
    if isinstance(x, np.ndarray | jax.Array | np.generic) or type(x) is int:
        return next(leaves)
    if isinstance(x, OpenIntegers):
        sizes = np.empty(x.array.size, object)
        sizes[:] = [next(leaves) for _ in sizes]
        return sizes.reshape(x.array.shape)
    if isinstance(x, Known):
        return jax.tree.map(np.array, x.value)
    if type(x) in (list, tuple):
        return type(x)([_unflatten(item, leaves) for item in x])
    kind: Any = type(x)
    if (fields := _fields(kind)) is not None:
        return kind(*[_unflatten(getattr(x, name), leaves) for name in fields])
    return x


class Pullback(NamedTuple):
    """In a traced function's result: what the kernel is to return as a function, to call later.

    Attributes:
        like: The arrays whose cotangents `function` takes, in a list.
    """

    function: Callable[[list[Any]], Any]
    like: Sequence[Any]


@dataclasses.dataclass
class _Variants:
    """The kernels for one structure of arguments.

    Attributes:
        ways: The values of `open_sizes` that are still worth a try.
    """

    ways: tuple[bool, ...]
    kernels: list[Kernel] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Recent:
    """One caller's last kernel, which it keeps however many others the function's callers need."""

    found: tuple[Hashable, Kernel] | None = None


class Kernels:
    """The kernels of one function. Threads may share them."""

    def __init__(self, open_sizes: bool = True) -> None:
        self._new = functools.partial(_Variants, (True, False) if open_sizes else (False,))
        self._variants: Cache[_Variants] = Cache(_STRUCTURES_KEPT)

    def run(
        self,
        function: Callable[[Any], tuple[Any, Pullback | None]],
        argument: Any,
        recent: Recent | None = None,
    ) -> Any:
        """The function's result and its pullback or, if it cannot be traced, the exception."""
        structure, recent = flatten(argument, leaves := list[Any]()), recent or Recent()
        if (last := recent.found) and last[0] == structure and (result := last[1](*leaves)):
            return result
        variants = self._variants.get(structure, self._new)
        for kernel in variants.kernels:
            if result := kernel(*leaves):
                recent.found = structure, kernel
                return result
        failure = Exception()
        for open_sizes in variants.ways:
            try:
                kernel = make_kernel(function, argument, open_sizes=open_sizes)
            except Exception as error:
                failure = error
                continue
            variants.ways = variants.ways if open_sizes else (False,)
            variants.kernels = [kernel, *variants.kernels[: _KERNELS_KEPT - 1]]
            recent.found = structure, kernel
            return kernel(*leaves)
        return failure

    def give_up(self, argument: Any) -> None:
        """Trace no more for arguments like this, since the failure was no fault of theirs."""
        self._variants.get(flatten(argument, []), self._new).ways = ()


def make_kernel(
    function: Callable[[Any], tuple[Any, Pullback | None]], argument: Any, *, open_sizes: bool
) -> Kernel:
    """Trace `function` on values like `argument`. The kernel returns its result and pullback."""
    guards = Guards()
    try:
        return _make_kernel(function, argument, open_sizes, guards)
    finally:
        guards.thread = None


def _make_kernel(
    function: Callable[[Any], tuple[Any, Pullback | None]],
    argument: Any,
    open_sizes: bool,
    guards: Guards,
) -> Kernel:
    flatten(argument, leaves := list[Any]())
    module = Module()

    def size(expression: str, value: int, largest_fixed: int = 1) -> Any:
        is_open = open_sizes and value > largest_fixed
        return (guards.open if is_open else guards.fixed)(expression, value)

    names = [f"a{index}" for index in range(len(leaves))]
    numbers = {
        name: size(name, x, _LARGEST_AXIS)
        for name, x in zip(names, leaves, strict=True)
        if type(x) is int
    }
    specs = {
        name: jax.ShapeDtypeStruct(
            [size(f"{name}.shape[{i}]", n) for i, n in enumerate(x.shape)], x.dtype
        )
        for name, x in zip(names, leaves, strict=True)
        if name not in numbers
    }
    results: list[Any] = []
    arrays: list[list[Any]] = []

    def traced(*tracers: Any) -> list[Any]:
        given = numbers | dict(zip(specs, tracers, strict=True))
        result, pullback = function(_unflatten(argument, map(given.__getitem__, names)))
        results.append(result)
        if pullback:
            avals = (jax.typeof(y).strip_weak_type() for y in pullback.like)
            seeds = [_cotangent_p.bind(index=i, aval=aval) for i, aval in enumerate(avals)]
            results.extend([pullback.function(seeds), len(seeds)])
        arrays.extend(_arrays_in(result) for result in results[:2])
        return [x for some in arrays for x in some]

    program = Equations(jax.make_jaxpr(traced)(*specs.values()))
    outputs = iter(program.outputs)
    values = [{id(x): next(outputs) for x in some} for some in arrays]
    lines = [f"{module.name(x)} = {name}" for name, x in zip(specs, program.inputs, strict=True)]
    lines += _lines(module, program, results, values, arrays)
    # The guards come first, but generating the rest may add to them.
    source = [f"def kernel({', '.join(names)}):", *indented([*guards.lines, *lines])]
    return module.compile(source, "kernel")


def _arrays_in(result: Any) -> list[Any]:
    found: list[Any] = []
    Module().spell(result, lambda x: "_" if _is_array(x) and not found.append(x) else None)  # type: ignore[func-returns-value]
    return found


def _is_array(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic)


def _lines(
    module: Module,
    program: Equations,
    results: Sequence[Any],
    values: Sequence[dict[int, Value]],
    arrays: Sequence[Sequence[Any]],
) -> list[str]:
    wanted = [[of[id(x)] for x in some] for of, some in zip(values, arrays, strict=True)]

    def returned(part: int, body: Body) -> str:
        def array(x: Any) -> str | None:
            if not _is_array(x):
                return None
            value = values[part][id(x)]
            return body.result(value) if value.shape else f"asarray({body.result(value)})"

        return module.spell(results[part], array)

    first = program.needed_for(wanted[0])
    if len(wanted) == 1:
        body = Body(module, first, wanted[0])
        return [*body.lines(), f"return {returned(0, body)}, None"]
    done = set(first)
    later = [e for e in program.needed_for(wanted[1], effects=False) if e not in done]
    seeds = {e.params["index"]: e.outputs[0] for e in later if e.name == "cotangent"}
    made = {y for equation in later for y in equation.outputs}
    kept = {x for x in (*(x for e in later for x in e.inputs), *wanted[1]) if x not in made}
    forward = Body(module, first, wanted[0], kept)
    backward = Body(module, [e for e in later if e.name != "cotangent"], wanted[1])
    parameters = (module.name(seeds[i]) if i in seeds else f"_{i}" for i in range(results[2]))
    return [
        *forward.lines(),
        f"def pullback({', '.join(parameters)}):",
        *indented([*backward.lines(shared=kept), f"return {returned(1, backward)}"]),
        f"return {returned(0, forward)}, pullback",
    ]
