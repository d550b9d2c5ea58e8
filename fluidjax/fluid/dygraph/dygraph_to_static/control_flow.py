"""What rewritten conditions and loops call. Each is Python's own, unless a tensor decides it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.dygraph_to_static.nests import map_nests
from fluidjax.fluid.dygraph.dygraph_to_static.numbers import (
    Number,
    Size,
    as_variable,
    is_number,
    sizes_of,
)
from fluidjax.fluid.framework import Variable, VarType, default_main_program
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers import nn, ops, tensor
from fluidjax.fluid.layers.control_flow import arrays, blocks
from fluidjax.fluid.layers.control_flow.branches import select_input, when
from fluidjax.fluid.layers.control_flow.loops import While, assign_together

Thunk = Callable[[], Any]
_UNBOUND: Any = type("Unbound", (), {"__repr__": lambda self: "no value"})()


def is_staged(x: Any) -> bool:
    return isinstance(x, Variable) and not mode.tracer


def is_array(x: Any) -> bool:
    return isinstance(x, Variable) and x.type == VarType.LOD_TENSOR_ARRAY


def _truth(x: Any) -> Variable:
    if not isinstance(x, Variable):
        return as_variable(bool(x))
    return x if x.dtype == VarType.BOOL else tensor.cast(x, "bool")


def not_(x: Any) -> Any:
    return nn.logical_not(_truth(x)) if is_staged(x) else not x


def _connect(combine: Any, settled_by: bool, x: Any, *rest: Thunk) -> Any:
    for later in rest:
        if is_staged(x):
            x = combine(_truth(x), _truth(later()))
        elif bool(x) != settled_by:
            x = later()
    return x


and_ = functools.partial(_connect, nn.logical_and, False)
or_ = functools.partial(_connect, nn.logical_or, True)


def may_hold(x: Any) -> Any:
    """Fluid's programs have no assertions, so one on a tensor is left out."""
    return is_staged(x) or x


class Places:
    """The variables, and the attributes of variables, that some statements may change.

    Args:
        closure: A function that mentions the variables, and so has their cells.
        paths: For each place, whether it is a list that is appended to.
    """

    def __init__(self, closure: Any, paths: Mapping[str, bool]) -> None:
        self._cells = dict(
            zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True)
        )
        self._paths = {
            path: grows for path, grows in paths.items() if path.split(".")[0] in self._cells
        }

    def _holder(self, path: str) -> tuple[Any, str]:
        root, *names = path.split(".")
        *between, last = "cell_contents", *names
        return functools.reduce(getattr, between, self._cells[root]), last

    def get(self) -> dict[str, Any]:
        values = dict.fromkeys(self._paths, _UNBOUND)
        for path in values:
            with contextlib.suppress(ValueError, AttributeError):
                values[path] = getattr(*self._holder(path))
        return values

    def set(self, values: Mapping[str, Any]) -> None:
        """Lists and dicts are copied, so that `values` stays as it is."""
        for path, value in values.items():
            if value is _UNBOUND:
                with contextlib.suppress(ValueError, AttributeError):
                    delattr(*self._holder(path))
            else:
                setattr(*self._holder(path), map_nests(lambda x: x, value))

    def staged(self) -> dict[str, Any]:
        """The values, with a tensor array for each list whose length a tensor is to decide."""
        values = self.get()
        for path, items in values.items():
            if self._paths[path] and type(items) is list:
                values[path] = arrays.create_array("float32")
                for item in items:
                    append(values[path], item)
        return values


def append(array: Variable, item: Any) -> None:
    if not (isinstance(item, Variable) or is_number(item)):
        raise BuildError(f"a list whose length depends on a tensor holds tensors, not {item!r}")
    arrays.array_write(as_variable(item), arrays.array_length(array), array)


def _blank(value: Any) -> Any:
    """What stands for a value on the paths that do not assign it, and so do not use it."""
    return map_nests(lambda x: as_variable(0, x) if _is_tensor(x) else x, value)


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Variable) and not is_array(x)


def _pairwise(function: Callable[[Any, Any], Any], name: str, first: Any, second: Any) -> Any:
    """`function` of two versions of a value, leaf by leaf, where they are tensors or numbers."""
    first = _blank(second) if first is _UNBOUND else first
    second = _blank(first) if second is _UNBOUND else second

    def combine(x: Any, y: Any) -> Any:
        if all(isinstance(z, Variable) or is_number(z) for z in (x, y)):
            return function(x, y)
        if x is not y and not (isinstance(x, str) and x == y):
            raise BuildError(
                f"a tensor decides whether {name} is {x!r} or {y!r}, which no program can"
            )
        return x

    return map_nests(combine, first, second)


def _like(x: Variable, original: Any) -> Variable:
    return Number.of(x) if isinstance(original, Number) else x


def _exported(values: Any) -> Any:
    """The values that the current block has made, in variables that outlive it."""
    body = default_main_program().current_block()

    def export(x: Any) -> Any:
        if not isinstance(x, Variable) or x.block is not body:
            return x
        outer = blocks.parent_of(body).create_var(x.type, shape=x.shape, dtype=x.dtype)
        return _like(tensor.assign(x, outer), x)

    return map_nests(export, values)


def _branches(test: Variable, then: Thunk, otherwise: Thunk) -> dict[str, Any]:
    """The values that one of two functions returns by name, as `test` says."""
    test, results = tensor.assign(_truth(test)), []
    for condition, branch in (nn.logical_not(test), otherwise), (test, then):
        with when(condition):
            results.append(_exported(branch()))
    mask = tensor.cast(test, "int32")

    def selected(x: Any, y: Any) -> Any:
        if x is y or (is_number(x) and is_number(y) and x == y):
            return x
        x, y = as_variable(x, y), as_variable(y, x)
        if x.dtype != y.dtype:
            raise BuildError(f"one branch gives {x.numpy_dtype}, and the other {y.numpy_dtype}")
        return _like(select_input([x, y], mask), x)

    return {
        name: _pairwise(selected, name, results[0][name], results[1][name]) for name in results[0]
    }


def choose(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    if not is_staged(test):
        return then() if test else otherwise()
    return _branches(test, lambda: {"a result": then()}, lambda: {"a result": otherwise()})[
        "a result"
    ]


def _run(procedure: Thunk, places: Places, values: Mapping[str, Any]) -> dict[str, Any]:
    places.set(values)
    procedure()
    return places.get()


def if_(test: Any, then: Thunk, otherwise: Thunk, places: Places) -> None:
    if not is_staged(test):
        then() if test else otherwise()
        return
    before = places.staged()
    places.set(
        _branches(test, *(functools.partial(_run, f, places, before) for f in (then, otherwise)))
    )


def while_(test: Thunk, body: Thunk, places: Places) -> None:
    while not is_staged(goes_on := test()):
        if not goes_on:
            return
        body()
    _loop(goes_on, test, body, places)


def _loop(starts: Variable, test: Thunk, body: Thunk, places: Places) -> None:
    before = places.staged()
    # A first run, in a block that nothing runs, shows what `total = 0` is to become.
    with blocks.sub_block():
        trial = _run(body, places, before)

    def carrier(x: Any, later: Any) -> Any:
        if is_array(x) or (x is later and isinstance(x, Variable)):
            return x
        if isinstance(x, Number) and isinstance(later, Variable) and x.dtype != later.dtype:
            x = _like(tensor.cast(x, later.dtype), later)
        return _like(tensor.assign(x := as_variable(x, later)), x)

    fresh = {name for name, value in before.items() if value is _UNBOUND}
    carried = {
        name: _blank(trial[name]) if name in fresh else _pairwise(carrier, name, x, trial[name])
        for name, x in before.items()
    }
    loop = While(tensor.assign(_truth(starts)))
    sources, targets = list[Variable](), list[Variable]()

    def carry(target: Any, source: Any) -> None:
        if _is_tensor(target) and source is not target:
            sources.append(as_variable(source, target))
            targets.append(target)

    with loop.block():
        after = _run(body, places, carried)
        carry(loop.cond_var, _truth(test()))
        for name in carried:
            map_nests(carry, carried[name], after[name])
        assign_together(sources, targets)
    places.set(carried)


@dataclasses.dataclass
class _Items:
    """A sequence whose length is known only when the program runs."""

    count: Any
    item: Callable[[Variable], Any]


def _items(x: Any) -> Any:
    if not is_staged(x):
        return x
    if is_array(x):
        return _Items(arrays.array_length(x), functools.partial(arrays.array_read, x))
    return _Items(sizes_of(x)[0], x.__getitem__)


def iterable(function: Any, *arguments: Any) -> Any:
    """`range`, `enumerate` or `zip` at the head of a `for`."""
    if function is range and any(is_staged(x) or isinstance(x, Size) for x in arguments):
        bounds: list[Any] = [Number.of(tensor.cast(as_variable(x), "int64")) for x in arguments]
        start, stop, step = ([0] * (len(bounds) == 1) + bounds + [1])[:3]
        span: Any = stop - start
        count = span if len(arguments) < 3 else ops.ceil(span / step)
        return _Items(count, lambda index: index * step + start)
    first, *others = map(_items, arguments)
    if function is enumerate and isinstance(first, _Items):
        return _Items(first.count, lambda index: (index + sum(others), first.item(index)))
    if function is zip and all(isinstance(x, _Items) for x in (first, *others)):
        counts = (tensor.cast(as_variable(x.count), "int64") for x in (first, *others))
        count = functools.reduce(nn.elementwise_min, counts)
        return _Items(count, lambda index: tuple(x.item(index) for x in (first, *others)))
    return function(*map(_unrolled, arguments))


def _unrolled(x: Any) -> Any:
    """Beside a Python sequence, a tensor is taken at the length that the example has."""
    if not isinstance(items := _items(x), _Items):
        return x
    if not isinstance(items.count, int):
        raise BuildError(
            "a Python sequence cannot be zipped with one whose length a tensor decides"
        )
    return map(items.item, range(items.count))  # type: ignore[arg-type]


def for_(source: Any, goes_on: Thunk, body: Callable[[Any], None], places: Places) -> None:
    if not isinstance(items := _items(source), _Items):
        for item in source:
            if_(goes_on(), functools.partial(body, item), lambda: None, places)
            if goes_on() is False:
                return
        return
    index, count = as_variable(0), tensor.cast(as_variable(items.count), "int64")

    def test() -> Any:
        return and_(goes_on(), lambda: index < count)

    def turn() -> None:
        body(items.item(Number.of(tensor.assign(index))))
        tensor.assign(index + 1, index)

    _loop(test(), test, turn, places)
