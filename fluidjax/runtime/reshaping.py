"""Declaring parameters anew, for a model that is saved with a head of another size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fluidjax.bridge.shapes import ShapeError, infer_shapes
from fluidjax.errors import FormatError
from fluidjax.formats.files import listing
from fluidjax.formats.variables import needed_names
from fluidjax.ir import Program


def with_shapes(program: Program, params: Mapping[str, Any]) -> Program:
    """`program`, or a copy that declares the shapes of `params`, and of what is made from them."""
    declared = {variable.name: variable.shape for variable in program.list_vars()}
    shapes = {
        name: value.shape
        for name in sorted(needed_names(program.to_proto()) & params.keys())
        if isinstance(value := params[name], np.ndarray) and _differs(declared[name], value.shape)
    }
    if not shapes:
        return program
    program, changed = program.copy(), set(shapes)
    for variable in program.list_vars():
        if variable.name in shapes:
            variable.describe(shape=shapes[variable.name])
    for op in (op for block in program.blocks for op in block.ops):
        if op.type != "fetch" and changed.intersection(op.input_arg_names):
            try:
                infer_shapes(op)
            except ShapeError as error:
                new = listing(f"{n!r} {list(x)} for {list(declared[n])}" for n, x in shapes.items())
                raise FormatError(f"the model cannot take {new}: {error}") from None
            changed.update(op.output_arg_names)
    return program


def _differs(declared: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Another rank is a mistake, which saving reports."""
    sizes = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and any(0 <= old != new for old, new in sizes)
