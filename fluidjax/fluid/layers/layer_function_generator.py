"""What scripts that define their own layers import."""

import re
from collections.abc import Callable
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer
from fluidjax.ir.schemas import schemas

__all__ = ["autodoc", "generate_activation_fn", "generate_layer_fn", "templatedoc"]


def generate_layer_fn(op_type: str) -> Callable[..., Variable]:
    """A layer for an op. It takes the inputs in order or in snake case, and then attributes."""
    if op_type not in schemas():
        raise ValueError(f"Fluid has no op {op_type!r}")
    schema = schemas()[op_type]
    slots = {re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", s).lower(): s for s in schema.inputs}
    outputs = sorted(schema.outputs, key=lambda slot: slot != "Out")

    def layer(*inputs: Any, name: str | None = None, act: Any = None, **others: Any) -> Variable:
        arguments = {slots.get(key, key): value for key, value in others.items()}
        if unknown := arguments.keys() - {*schema.inputs, *schema.attribute_types, "out"}:
            raise TypeError(f"{op_type} has no input or attribute {min(unknown)!r}")
        unfilled = [slot for slot in schema.inputs if slot not in arguments]
        if len(inputs) > len(unfilled):
            raise TypeError(f"{op_type} takes only {unfilled} by position; name its attributes")
        arguments |= zip(unfilled, inputs, strict=False)
        arguments[outputs[0]] = arguments.pop("out", None)
        helper = Layer(op_type, name, act=act)
        return helper.append_activation(helper.op(op_type, " ".join(outputs), **arguments))

    layer.__name__ = op_type
    return layer


generate_activation_fn = generate_layer_fn


def templatedoc(op_type: str | None = None) -> Callable[[Any], Any]:
    """A decorator that changes nothing: Fluid's filled a docstring in from its C++ sources."""
    return lambda function: function


autodoc = templatedoc
