"""Keeping small values known while tracing, so that they can still decide shapes and loops."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.numpy_tier.eager import evaluate_now
from fluidjax.ops import checks
from fluidjax.ops.calling import NeedsExactRows, call
from fluidjax.ops.registry import OpDef
from fluidjax.values.arrays import is_traced

# Values up to this size count as shape arithmetic, and are computed while tracing if they can be.
SMALL = 64


def call_keeping_known(
    definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """`call`, with NumPy results if the arguments and the results are small and known."""
    run = functools.partial(call, definition, attributes=attributes)
    # The result of a block or a collective depends on more than the arguments.
    needs_context = "sub_block" in attributes or attributes.get("axis_name")
    if definition.folds or needs_context or not _is_small(arguments, attributes):
        return run(arguments)
    return _while_tracing(run, arguments)


def _is_small(arguments: Sequence[Any], attributes: Mapping[str, Any]) -> bool:
    leaves = jax.tree.leaves(arguments)
    known = all(isinstance(x, np.ndarray) and x.size <= SMALL and x.dtype != object for x in leaves)
    return bool(leaves) and known and not is_traced(attributes)


def _while_tracing(run: Callable[[Any], list[Any]], arguments: Sequence[Any]) -> list[Any]:
    """Compute an op on known values now, so that its results are known too, if they are small."""
    shapes = []
    with contextlib.suppress(NeedsExactRows, *NOT_KNOWN), checks.collect():
        shapes = jax.tree.leaves(jax.eval_shape(lambda: run(arguments)))
    if not all(isinstance(shape.size, int) and shape.size <= SMALL for shape in shapes):
        return run(arguments)
    results: list[Any] = evaluate_now(lambda: run(arguments))
    return results
