"""Ops that look at a run rather than compute."""

import itertools
from typing import Any

import jax
import numpy as np

from fluidjax.ops import checks
from fluidjax.ops.registry import op
from fluidjax.ops.rows import exact_rows, masked_rows
from fluidjax.ops.specs import OpSignature, OutputSpecs, needs_shapes
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact, namespace
from fluidjax.values.tagged import untag


@needs_shapes
def _print_shape(op: OpSignature) -> OutputSpecs:
    return {"Out": op["In"]}


@op(
    "print",
    inputs="In",
    effects=True,
    ignores="print_tensor_name print_tensor_layout",
    limits="The variable's name is not printed, and `first_n` counts anew for each compilation.",
    calls_back=True,
    shape=_print_shape,
)
def print_(
    x: Any,
    *,
    message: str = "",
    first_n: int = -1,
    summarize: int = -1,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "BOTH",
    is_forward: bool = True,
) -> Any:
    calls = itertools.count(1)

    def show(value: Any) -> None:
        if 0 < first_n < next(calls):
            return
        value = jax.device_get(value)
        lod = value.lod() if isinstance(value, Ragged) else []
        array = np.asarray(exact_rows(value))
        lines = [message] if message else []
        lines += [f"  - lod: {lod}"] * print_tensor_lod
        lines += [f"  - shape: {list(array.shape)}"] * print_tensor_shape
        lines += [f"  - dtype: {array.dtype}"] * print_tensor_type
        shown = array.ravel()[: None if summarize < 0 else summarize]
        print(*lines, f"  - data: [{' '.join(map(str, shown))}]", sep="\n", flush=True)

    if print_phase.upper() in ("BOTH", "FORWARD" if is_forward else "BACKWARD"):
        jax.debug.callback(show, untag(x), ordered=True)
    return x


@op("check_finite", inputs="X?", outputs="", effects=True, folds=True, measures=True, internal=True)
def check_finite(x: Any, *, culprit: str, result: str) -> None:
    values = x.values if isinstance(x, SparseRows) else masked_rows(untag(x))
    if is_inexact(values):
        message = f"FLAGS_check_nan_inf: {culprit} wrote NaN or infinity to {result!r}"
        checks.check(
            namespace(values).isfinite(values).all(), message.replace("{", "{{").replace("}", "}}")
        )


@op("get_places", inputs="", folds=True)
def get_places(*, device_count: int = 0, device_type: str = "AUTO") -> Any:
    """The numbers of the devices that a program may use."""
    backend = {"CPU": "cpu", "CUDA": "gpu"}.get(device_type)
    return np.arange(device_count or jax.local_device_count(backend))
