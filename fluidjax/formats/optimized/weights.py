"""Weights that a quantiser stored narrower than their program declares them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluidjax.errors import FormatError
from fluidjax.formats.framework_pb2 import ProgramDesc, VarDesc
from fluidjax.formats.tensors import Stored
from fluidjax.values.dtypes import FLOAT32


def widened(
    desc: ProgramDesc, variables: Mapping[str, VarDesc], values: Mapping[str, Stored]
) -> dict[str, Stored]:
    """`values`, with float32 in place of float16, and of the integers that the ops explain."""
    narrow = {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype in (np.int8, np.int16, np.float16)
        if variables[name].type.lod_tensor.tensor.data_type == FLOAT32
    }
    wide = {name: x.astype(np.float32) for name, x in narrow.items() if x.dtype == np.float16}
    for op in (op for block in desc.blocks for op in block.ops if len(wide) < len(narrow)):
        scales = {attr.name: attr.floats or attr.float64s for attr in op.attrs}
        for name in {name for slot in op.inputs for name in slot.arguments} & narrow.keys():
            if op.type == "dequantize_linear":
                wide.setdefault(name, narrow[name].astype(np.float32))
            elif steps := scales.get(f"{name}_quant_scale"):
                axis = 0 if "conv" in op.type else -1
                wide.setdefault(
                    name, _restored(name, narrow[name], np.array(steps, np.float32), axis)
                )
    return {**values, **wide}


def _restored(name: str, levels: NDArray[Any], steps: NDArray[Any], axis: int) -> NDArray[Any]:
    if not levels.ndim or steps.size not in (1, levels.shape[axis]):
        raise FormatError(
            f"the quantised weight {name!r} is {list(levels.shape)}, but has {steps.size} scales"
        )
    return np.ascontiguousarray((levels.swapaxes(axis, -1) * steps).swapaxes(axis, -1))
