"""The terse way to write a layer: one call per op, with slots and attributes as keywords."""

import functools
from collections.abc import Mapping
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.ir.schemas import schemas


class Layer(LayerHelper):
    """One call of a layer. `options` are `act`, `bias_attr` and the like, as for `LayerHelper`."""

    def __init__(self, layer_type: str, name: str | None = None, **options: Any) -> None:
        super().__init__(layer_type, name=name, **options)

    def ops(self, type: str, outputs: str, /, **arguments: Any) -> tuple[Variable, ...]:
        """Append an op, and return a variable for each word of `outputs`.

        They are named `<layer>.tmp_N` in that order, unless `arguments` supplies them. `Slot!`
        stops gradients, and `Slot:int64` gives a dtype that inference cannot. The other arguments
        are inputs, outputs or attributes, as the op's schema says; None leaves one out.
        """
        schema = schemas()[type]
        inputs = {slot: arguments.pop(slot) for slot in schema.inputs if slot in arguments}
        written = {slot: arguments.pop(slot) for slot in schema.outputs if slot in arguments}
        assert arguments.keys() <= schema.attribute_types.keys(), (type, sorted(arguments))
        default_dtype = None if mode.tracer else _first_dtype(inputs, arguments.get("dtype"))
        results = []
        for slot, dtype, stops in _parsed(outputs):
            if written.get(slot) is None:
                written[slot] = self.temporary(dtype or default_dtype, stops)
            results.append(written[slot])
        self.append_op(type, inputs, written, arguments)
        return tuple(results)

    def op(self, type: str, outputs: str = "Out", /, **arguments: Any) -> Variable:
        """As `ops`, but return the first output alone."""
        return self.ops(type, outputs, **arguments)[0]

    def ops_from(
        self, outputs: str, parameters: Mapping[str, Any], /, **arguments: Any
    ) -> tuple[Variable, ...]:
        """As `ops`, for the op of the layer's own name, where the two have much the same signature.

        Inputs and attributes that `arguments` lacks come from `parameters`, the layer's `locals()`,
        whatever their case and underscores: `gt_boxes` is the input `GtBoxes`.
        """
        names = _matching(self.layer_type, tuple(parameters))
        matched = {name: parameters[key] for key, name in names.items()}
        return self.ops(self.layer_type, outputs, **matched | arguments)

    def temporary(self, dtype: Any, stop_gradient: bool = False) -> Variable:
        return self.create_variable_for_type_inference(dtype, stop_gradient)

    def named(self, name: str | None, dtype: Any) -> Variable | None:
        """The output of those few layers whose `name`, if given, is the variable's own."""
        return None if name is None else self.create_variable(name=name, dtype=dtype)

    def integers(
        self,
        values: Any,
        attribute: str,
        tensor_slot: str,
        list_slot: str,
        *,
        unknown: int = -1,
        dtype: str = "int32",
    ) -> dict[str, Any]:
        """The arguments for integers given as one variable, or as a list that may hold some."""
        if isinstance(values, Variable):
            return {tensor_slot: frozen(values)}
        values = list(values)
        arguments = {attribute: [unknown if isinstance(v, Variable) else v for v in values]}
        if any(isinstance(value, Variable) for value in values):
            arguments[list_slot] = [self._integer_variable(value, dtype) for value in values]
        return arguments

    def _integer_variable(self, value: Any, dtype: str) -> Variable:
        if isinstance(value, Variable):
            return frozen(value)
        out = self.temporary(dtype, stop_gradient=True)
        attrs = {"value": value, "str_value": str(int(value)), "force_cpu": True}
        return apply("fill_constant", Out=out, shape=[1], dtype=out.dtype, **attrs)


def _first_dtype(inputs: Mapping[str, Any], default: Any) -> Any:
    operands = (x for xs in inputs.values() for x in listed(xs) if isinstance(x, Variable))
    return next((x.dtype for x in operands), default)


@functools.cache
def _parsed(outputs: str) -> list[tuple[str, str, bool]]:
    """For each word: the slot, any dtype, and whether gradients stop."""
    return [(*word.replace("!", "").partition(":")[::2], "!" in word) for word in outputs.split()]


@functools.cache
def _matching(type: str, parameters: tuple[str, ...]) -> dict[str, str]:
    """The input or attribute for each of the parameters that has one."""
    schema = schemas()[type]
    names = {_plain(name): name for name in (*schema.inputs, *schema.attribute_types)}
    return {key: names[_plain(key)] for key in parameters if _plain(key) in names}


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def apply(
    type: str, name: str | None = None, outputs: str = "Out", /, **arguments: Any
) -> Variable:
    """A layer that is one op, and is named after it."""
    return Layer(type, name).op(type, outputs, **arguments)


def frozen(x: Variable) -> Variable:
    """`x`, marked as needing no gradient."""
    x.stop_gradient = True
    return x


def scalar(value: Any, attribute: str, slot: str) -> dict[str, Any]:
    """The argument for a number that may be given as a variable instead."""
    return {slot: frozen(value)} if isinstance(value, Variable) else {attribute: value}


def one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise BuildError(f"{name} must be one of {list(choices)}, not {value!r}")
