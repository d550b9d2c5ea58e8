"""Running each op alone on Paddle's inputs, so that rounding cannot add up and blame a later op."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import Context, Environment, has_effects, is_random
from fluidjax.bridge.numpy_program import NumpyProgram
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FluidError
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import consumers
from fluidjax.ir.program import GRAD
from fluidjax.runtime.tensor import LoDTensor
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of
from fluidjax_converters.comparison import SMALLEST_SCALE, Difference, as_values, compare


@dataclasses.dataclass(frozen=True)
class Divergence:
    """An op whose result differs. `index` counts the ops between feeds and fetches."""

    index: int
    type: str
    description: str
    difference: Difference


@dataclasses.dataclass(frozen=True)
class OpComparison:
    """What the ops did with Paddle's inputs.

    Attributes:
        compared: How many ops were compared.
        divergences: Those of them that differ, in order.
        drawn: The types of the random ops, whose results were taken from Paddle.
    """

    compared: int
    divergences: Sequence[Divergence]
    drawn: Sequence[str]


def as_operand(array: np.ndarray, lod: list[list[int]]) -> Any:
    """As ops take it. A LoD that does not describe the rows, as a dense slot's, is dropped."""
    tensor = LoDTensor.holding(array)
    tensor.set_lod(lod)
    return tensor.load("") if tensor.has_valid_recursive_sequence_lengths() else tensor.data


def draws(op: OpNode) -> bool:
    attrs = (op.forward or op).attrs
    return is_random(op) and attrs.get("use_random", True) and not attrs.get("is_test")


def is_given(op: OpNode) -> bool:
    """Whether only Paddle can say what the op gives: it draws, reads, or calls the script."""
    return draws(op) or (has_effects(op.forward or op) and (op.forward or op).block is None)


def op_by_op(
    computation: Computation,
    env: Environment,
    recorded: Callable[[VarNode], Any],
    tolerance: float,
) -> OpComparison:
    """Compare every op with Paddle's.

    Args:
        env: The state and the feed.
        recorded: Gives Paddle's value of a result, or None if it has none.
    """
    readers, targets = consumers(computation.ops), set(computation.targets)
    context, compared, divergences = computation.context(KeySource.of(0)), 0, []
    for op in computation.ops:
        used = [node for node in op.writes() if node in readers or node in targets]
        expected = {node: value for node in used if (value := recorded(node)) is not None}
        if is_given(op) and (len(expected) == len(used) or not draws(op)):
            env |= expected
        else:
            differences = _run_alone(op, used, expected, env, context, tolerance)
            compared += bool(differences)
            if wrong := [each for each in differences if not each.passed and not draws(op)]:
                divergences.append(Divergence(op.index, op.type, repr(op.source), wrong[0]))
        for node in op.reads():
            if readers[node][-1] is op:
                env.pop(node, None)
    drawn = sorted({op.type for op in computation.ops if draws(op) and not op.forward})
    return OpComparison(compared, divergences, drawn)


def _run_alone(
    op: OpNode,
    used: Sequence[VarNode],
    expected: Environment,
    env: Environment,
    context: Context,
    tolerance: float,
) -> list[Difference]:
    """Compare the op's results, and leave Paddle's in `env`."""
    try:
        NumpyProgram([op], used, context).run(env, context)
    except FluidError as error:
        env |= expected
        return [Difference(node.name, np.inf, False, str(error)) for node in used[:1]]
    differences = []
    for node, value in expected.items():
        if (ours := env[node]) is not None:
            scale = _smallest_scale(op, values_of(value).size, env)
            differences.append(difference(node.name, ours, value, tolerance, scale))
        env[node] = value if ours is None or differences[-1].mismatch else like(ours, value)
    return differences


def like(ours: Any, theirs: Any) -> Any:
    """Paddle's numbers in our form, since kernels leave LoDs where nothing reads them."""
    array = values_of(theirs)
    if not array.size:  # Fluid gives every empty tensor one shape.
        return ours
    if isinstance(ours, Ragged):
        return jax.device_get(ours).trimmed().with_values(array.astype(ours.values.dtype))
    return array.astype(ours.dtype) if isinstance(ours, np.ndarray) else ours


def difference(
    name: str, ours: Any, theirs: Any, tolerance: float, scale: float = SMALLEST_SCALE
) -> Difference:
    got, expected = as_values([ours, theirs])
    if len(got) == len(expected) == 1:
        if not got[0][0].size and not expected[0][0].size:
            return Difference(name, 0.0, True)
        if not (got[0][1] and expected[0][1]):
            got, expected = [(got[0][0], [])], [(expected[0][0], [])]
    return compare(name, got, expected, tolerance, scale)


def _smallest_scale(op: OpNode, size: int, env: Mapping[VarNode, Any]) -> float:
    """A gradient may be tiny, or a sum that cancels, so it is judged by its terms."""
    read = (values_of(env[node]) for node in op.reads() if GRAD in node.name and node in env)
    if not (terms := [x for x in read if isinstance(x, np.ndarray) and x.size]):
        return SMALLEST_SCALE
    if op.forward is None:
        return min(max(float(abs(x).max()) for x in terms), SMALLEST_SCALE)
    # The rounding error of a sum grows as the root of its length.
    return max(float(abs(x).max()) * math.sqrt(max(x.size / max(size, 1), 1)) for x in terms)
