"""The tracer: what runs the ops that layers append in dygraph mode."""

from __future__ import annotations

import contextlib
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.attributes import static_attributes
from fluidjax.bridge.shapes import ShapeError, users_line
from fluidjax.errors import OpError
from fluidjax.fluid import unique_name
from fluidjax.fluid.dygraph.op_cache import Slots, find_op
from fluidjax.fluid.framework import Block, default_main_program, default_startup_program
from fluidjax.fluid.framework.enums import numpy_dtype
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.framework.varbase import ParamBase, VarBase
from fluidjax.fluid.framework.variable import parameter_shape
from fluidjax.numpy_tier.eager import evaluate_now
from fluidjax.ops.registry import definitions
from fluidjax.runtime.eager.backward import backward, gradients
from fluidjax.runtime.eager.tape import Tape
from fluidjax.runtime.eager.values import Value
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of

__all__ = ["Tracer"]

# Told of each op before it runs. It returns what to call afterwards.
Listener = Callable[[str, Slots, Slots, Slots], Callable[[], None]]


class Tracer:
    """Stands in for a block, for as long as a `guard` lasts.

    Attributes:
        _train_mode: Whether ops go on the tape. Every layer's `eval`, and `no_grad`, clear it.
    """

    def __init__(self, place: Any = None, tape: Any = None) -> None:
        self._expected_place, self._train_mode = place, True
        self.tape = tape or Tape(device_of(place), Options.resolve())
        self.listener: Listener | None = None
        self.parameters = weakref.WeakValueDictionary[str, ParamBase]()

    def train_mode(self) -> None:
        self._train_mode = True

    def eval_mode(self) -> None:
        self._train_mode = False

    @property
    def is_test(self) -> bool:
        return not self._train_mode

    @contextlib.contextmanager
    def setting(self, **attributes: Any) -> Iterator[None]:
        previous = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(previous)

    def enter(self, layer: Any) -> None:
        """With no optimizer to end a step, coming back to a layer does."""
        if not self._train_mode:
            self.tape.runner.enter(layer)

    def finish(self) -> None:
        self.tape.runner.end()

    def backward(self, root: VarBase, retain_graph: bool) -> None:
        backward(self.tape, root, retain_graph)

    def gradients(self, *args: Any, **kwargs: Any) -> list[Any]:
        return gradients(self.tape, *args, **kwargs)

    def to_variable(self, value: Any, name: str | None = None) -> VarBase:
        return VarBase(value, name=name)

    def temporary(self, dtype: Any) -> VarBase:
        variable = VarBase.__new__(VarBase)
        variable._declared = dtype
        return variable

    def create_var(
        self,
        block: Block,
        type: Any = None,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        *args: Any,
        persistable: bool | None = None,
        **kwargs: Any,
    ) -> VarBase:
        variable = self.temporary(dtype)
        variable._name, variable.persistable = name, bool(persistable)
        variable._shape = () if shape is None else tuple(shape)
        return variable

    def create_parameter(
        self, block: Block, shape: Sequence[int], dtype: Any, *args: Any, **kwargs: Any
    ) -> ParamBase:
        name = kwargs["name"] = kwargs.get("name") or unique_name.generate("_param_base")
        if name in unique_name.parameter_names:
            raise BuildError(
                f"there already is a parameter {name!r}, and in dygraph mode a name does not share "
                "one. Use the same layer again, or choose another name"
            )
        parameter = ParamBase(parameter_shape(name, shape), dtype, **kwargs)
        if initializer := kwargs.get("initializer"):
            with self.setting(listener=None, _train_mode=False):
                initializer(parameter, block)
        unique_name.parameter_names.add(name)
        self.parameters[name] = parameter
        return parameter

    def trace_op(
        self,
        type: str,
        inputs: Slots | None,
        outputs: Slots | None,
        attrs: Slots | None,
        stop_gradient: bool = False,
    ) -> None:
        """Run an op, and put its results in the variables of `outputs`."""
        inputs, outputs, attrs = inputs or {}, outputs or {}, attrs or {}
        done = self.listener and self.listener(type, inputs, outputs, attrs)
        if type in _CONSTANTS and all(x is None for x in inputs.values()):
            (out,) = listed(outputs["Out"])
            self.tape.write(out, Value.of(_CONSTANTS[type](attrs)))
            out.origin = None
        else:
            op, arguments = find_op(type, inputs, outputs, attrs)
            seed = _chosen_seed() if op.draws else 0
            try:
                self.tape.apply(op, arguments, self._train_mode and not stop_gradient, seed)
            except OpError as error:
                message = re.sub(r"<(\d+)>", lambda at: arguments[int(at[1])].name, str(error))
                raise ShapeError(users_line() + message) from None
        if done:
            done()


def _chosen_seed() -> int:
    return default_main_program().random_seed or default_startup_program().random_seed


def _filled(attrs: Slots) -> Any:
    definition = definitions()["fill_constant"]
    given = {name: value for name, value in attrs.items() if value is not None}
    given["value"] = float(np.float32(given.get("value", 0)))
    try:
        given["shape"] = [int(size) for size in given.get("shape", ())]
        with jax.enable_x64(True):
            return evaluate_now(lambda: definition.function(**static_attributes(definition, given)))
    except (ValueError, TypeError) as error:
        raise ShapeError(f"{users_line()}fill_constant failed: {error}") from None


def _given(attrs: Slots) -> Any:
    values = max((x for name, x in attrs.items() if name.endswith("_values")), key=len)
    return np.array(values, numpy_dtype(attrs["dtype"])).reshape(attrs["shape"])


# Scripts make these with ever new values, each of which would be an op to set up and to trace.
_CONSTANTS = {"fill_constant": _filled, "assign_value": _given}
