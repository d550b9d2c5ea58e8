"""`fluid.core.ops`: each op as a function, whose attributes follow as names and values in turn."""

import functools
from collections.abc import Callable
from typing import Any

from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.framework.varbase import active_tracer
from fluidjax.ir.schemas import schemas

# The optional inputs that a function takes all the same, and the outputs that it is handed.
_TAKEN = {
    "assign": "X",
    "gru_unit": "Bias",
    "instance_norm": "Scale Bias",
    "label_smooth": "PriorDist",
    "layer_norm": "Scale Bias",
}
_HANDED = {
    "accuracy": "Correct Total",
    "adam": "ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut",
    "batch_norm": "MeanOut VarianceOut",
    "fill_constant": "Out",
    "matmul": "Out",
    "momentum": "ParamOut VelocityOut",
    "sgd": "ParamOut",
}


def _call(type: str, *arguments: Any) -> Any:
    """After the inputs come any outputs that are handed over, and the length of each list."""
    tracer, schema = active_tracer(f"core.ops.{type}"), schemas()[type]
    taken, handed = _TAKEN.get(type, "").split(), _HANDED.get(type, "").split()
    reads = [name for name, slot in schema.inputs.items() if not slot.optional or name in taken]
    writes = {name: slot.many for name, slot in schema.outputs.items() if not slot.optional}
    leading = [*reads, *(name for name, many in writes.items() if many or name in handed)]
    pairs = arguments[len(leading) :]
    if len(arguments) < len(leading) or len(pairs) % 2:
        raise BuildTypeError(f"core.ops.{type} takes {leading}, then names and values in turn")
    given = list(arguments[: len(leading)])
    inputs, outputs = {name: given.pop(0) for name in reads}, {}
    for name, many in writes.items():
        if name in handed:
            outputs[name] = given.pop(0)
        elif many:
            outputs[name] = [tracer.temporary(None) for _ in range(given.pop(0))]
        else:
            outputs[name] = tracer.temporary(None)
    tracer.trace_op(type, inputs, outputs, dict(zip(pairs[::2], pairs[1::2], strict=True)))
    results = tuple(outputs.values())
    return results[0] if len(results) == 1 else results


def __getattr__(type: str) -> Callable[..., Any]:
    if type not in schemas():
        raise AttributeError(f"Fluid has no op {type!r}")
    return functools.partial(_call, type)
