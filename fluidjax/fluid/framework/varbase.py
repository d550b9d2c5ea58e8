"""VarBase and ParamBase: variables that have a value."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from fluidjax.errors import FluidError
from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.framework.block import Block
from fluidjax.fluid.framework.enums import VarType, convert_np_dtype_to_dtype_, numpy_dtype
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.program import default_main_program
from fluidjax.fluid.framework.variable import Parameter, Variable
from fluidjax.ir.program import GRAD
from fluidjax.runtime.eager.values import NOTHING, Tensor, Value, zeros
from fluidjax.runtime.tensor import LoDTensor, SelectedRows
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_traced
from fluidjax.values.tensor_array import ListArray

_numbers = itertools.count()


def active_tracer(purpose: str) -> Any:
    if mode.tracer is None:
        raise BuildError(f"{purpose} needs dygraph mode: call it inside fluid.dygraph.guard()")
    return mode.tracer


def value_of(given: Any, owner: str) -> Value:
    """A copy of what a user hands over."""
    if isinstance(given, VarBase):
        return given.current
    given = given.load(owner) if isinstance(given, LoDTensor) else given
    if not isinstance(given, np.ndarray | np.generic | jax.Array | Ragged):
        raise BuildTypeError(f"{owner} takes a NumPy array or a variable, not a {type(given)}")
    if type(given) is np.ndarray:
        value = Value.of(np.array(given, order="C"))
    else:
        value = Value.of(jax.tree.map(_own, given))
    convert_np_dtype_to_dtype_(value.form.dtype)
    return value


def _own(array: Any) -> Any:
    return array if isinstance(array, jax.core.Tracer) else np.array(array, order="C")


class VarBase(Tensor, Variable):
    """An array, with the gradient that the last `backward` to reach it has left."""

    _name: str | None = None
    # What it was declared with, which counts until it has a value.
    _shape: Sequence[int] = ()
    _declared: Any = None
    persistable = False
    op, error_clip, is_data, belong_to_optimizer = None, None, False, False

    def __init__(
        self,
        value: Any = None,
        place: Any = None,
        persistable: bool = False,
        zero_copy: bool | None = None,
        name: str | None = None,
    ) -> None:
        self._name, self.persistable = name or None, bool(persistable)
        if value is not None:
            self.current = value_of(value, "a variable")

    @classmethod
    def holding(cls, value: Value) -> Self:
        variable = cls.__new__(cls)
        variable.current = value
        return variable

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = f"generated_var_{next(_numbers)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def stop_gradient(self) -> bool:
        return self.stops

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        self.stops, self.chose = bool(stops), True

    @property
    def shape(self) -> list[int]:  # type: ignore[override]
        return list(self._shape if self.current is NOTHING else self.current.form.shape)

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        if self.current is NOTHING:
            return numpy_dtype("float32" if self._declared is None else self._declared)
        return self.current.form.dtype

    @property
    def dtype(self) -> VarType:
        return convert_np_dtype_to_dtype_(self.numpy_dtype)

    @property
    def kind(self) -> int:
        return VarType.LOD_TENSOR if self.current.form.rows is None else VarType.SELECTED_ROWS

    @property
    def lod_level(self) -> int:
        return len(getattr(self.current.data, "offsets", ()))

    @property
    def block(self) -> Block:  # type: ignore[override]
        return default_main_program().global_block()

    def describe(self, **properties: Any) -> None:
        """Nothing to do: its value describes it."""

    def _read(self) -> Any:
        if self.current is NOTHING:
            raise FluidError(f"{self.name!r} has no value yet")
        return self.current.read()

    def numpy(self) -> np.ndarray:  # type: ignore[override]
        """A copy of the value."""
        data = self._read()
        return np.array(data if type(data) is np.ndarray else data.values, order="C")

    def value(self) -> _Contents:
        return _Contents(self)

    def set_value(self, value: Any) -> None:  # type: ignore[override]
        """Take a copy of an array or a variable of the same shape and dtype."""
        self._take(self._fitting(value))

    def _fitting(self, given: Any) -> Value:
        value = value_of(given, f"{self.name!r}")
        new, old = value.form, self.current.form
        if value is NOTHING:
            raise BuildError(f"{self.name!r} cannot be set from {given.name!r}, which has no value")
        if self.current is not NOTHING and (new.shape, new.dtype) != (old.shape, old.dtype):
            raise BuildError(
                f"{self.name!r} is {old.dtype}{list(old.shape)}, "
                f"so it cannot be set to {new.dtype}{list(new.shape)}"
            )
        return value

    def _take(self, value: Value) -> None:
        if mode.tracer:
            mode.tracer.tape.write(self, value)
        else:
            self.current = value

    def detach(self) -> VarBase:  # type: ignore[override]
        """The same value, in a variable that gradients do not pass."""
        detached = VarBase.holding(self.current)
        detached.stop_gradient = True
        return detached

    def _copy_to(self, place: Any, blocking: bool = True) -> VarBase:
        return self.detach()  # a value moves to wherever an op needs it

    def backward(  # type: ignore[override]
        self, backward_strategy: Any = None, retain_graph: bool = False
    ) -> None:
        """Replace the gradient of each variable that this depends on with that of its sum."""
        active_tracer("backward").backward(self, retain_graph)

    def gradient(self) -> Any:
        """None if there is none. A sparse one is a pair: values, and the rows that they add to."""
        if self.cotangent is NOTHING:
            return None
        if isinstance(data := self.cotangent.read(), SparseRows):
            sparse = SelectedRows.holding(data)
            return np.array(sparse.get_tensor()), np.array(sparse.rows(), np.int64)
        return VarBase.holding(self.cotangent).numpy()

    def _grad_ivar(self) -> VarBase | None:
        return None if self.cotangent is NOTHING else _Gradient(self)

    def _grad_name(self) -> str:
        return self.name + GRAD

    def clear_gradient(self) -> None:  # type: ignore[override]
        """A dense gradient becomes zeros, which an optimizer still applies. A sparse one goes."""
        form = self.cotangent.form
        is_dense = self.cotangent is not NOTHING and form.rows is None
        self.cotangent = Value.of(zeros(form.shape, form.dtype)) if is_dense else NOTHING

    def _item(self, purpose: str) -> Any:
        if math.prod(self.shape) != 1:
            raise BuildTypeError(f"{purpose} takes one element, but {self.name!r} is {self.shape}")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self._item("a condition"))

    def __float__(self) -> float:
        return float(self._item("float"))

    def __int__(self) -> int:
        return int(self._item("int"))

    def __index__(self) -> int:
        return int(self._item("an index"))

    def __len__(self) -> int:
        if not self.shape:
            raise BuildTypeError(f"{self.name!r} has no axes, and so no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Variable]:  # type: ignore[override]
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __getstate__(self) -> dict[str, Any]:
        kept = vars(self).keys() - {"origin", "cotangent"}
        return {name: vars(self)[name] for name in kept} | {"current": self.current.read()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, current=Value.of(state["current"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Optimizers know parameters by name, so the copy gets one of its own."""
        copied = copy.copy(self)
        copied._name = self._name and unique_name.generate(f"{self._name}_deepcopy")
        return copied

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        if self.current is NOTHING:
            return f"name {self.name}, shape: {self.shape}, not inited"
        data = self.current.data if is_traced(self.current.data) else self.numpy()
        return f"name {self.name}, dtype: {self.dtype} shape: {self.shape}\n{data}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.numpy_dtype}, shape={self.shape})"


def tensor_array_of(items: Any) -> VarBase:
    """A list of variables as one, for an op that takes a tensor array. No gradient passes."""
    array = ListArray(tuple(item._read() for item in items))
    form = items[0].current.form if items else NOTHING.form
    return VarBase.holding(Value(array, form._replace(is_regular=False)))


class ParamBase(VarBase, Parameter):
    """A variable that optimizers update."""

    persistable, is_weight, is_distributed = True, True, False

    def __init__(self, shape: Sequence[int], dtype: Any, **kwargs: Any) -> None:
        self._name, self._shape, self._declared = kwargs.get("name"), tuple(shape), dtype
        self.stop_gradient = kwargs.get("stop_gradient", False)
        self._configure(**kwargs)


class _Gradient(VarBase):
    """A variable's gradient itself, so that writing to this changes that."""

    def __init__(self, owner: VarBase) -> None:
        self._owner, self._name = owner, owner._grad_name()

    @property
    def current(self) -> Value:
        return self._owner.cotangent

    @current.setter
    def current(self, value: Value) -> None:
        self._owner.cotangent = value


class _Contents(LoDTensor):
    """What `value` returns: the variable itself, with the methods of a scope's tensor."""

    def __init__(self, variable: VarBase) -> None:
        self._variable, self.lock = variable, contextlib.nullcontext

    def get_tensor(self) -> LoDTensor:
        return self

    def get_selected_rows(self) -> SelectedRows:
        return SelectedRows.holding(self._variable._read())

    @property
    def data(self) -> Any:
        data = self._variable.current.read()
        return data.values if isinstance(data, Ragged) else data

    @data.setter
    def data(self, array: Any) -> None:
        self._variable._take(value_of(array, "set"))

    @property
    def offsets(self) -> list[np.ndarray]:
        return list(getattr(self._variable.current.read(), "offsets", ()))

    @offsets.setter
    def offsets(self, levels: list[np.ndarray]) -> None:
        self.data = Ragged.from_offsets(self.data, levels) if levels else self.data
