"""Running some layers and not others, as a single condition says."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Block, Variable, VarType
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.layers.control_flow import blocks
from fluidjax.fluid.layers.control_flow.conditions import equal
from fluidjax.fluid.layers.nn import logical_and, logical_not
from fluidjax.fluid.layers.tensor import assign, cast, fill_constant
from fluidjax.fluid.layers.utils import assert_same_structure, map_structure
from fluidjax.ir.program import GRAD

__all__ = ["Switch", "case", "cond", "switch_case"]

Branch: TypeAlias = Callable[[], Any]


class ConditionalBlock:
    """Runs its block if a scalar condition holds or, otherwise, if no input is empty."""

    def __init__(
        self, inputs: Sequence[Variable], is_scalar_condition: bool = False, name: str | None = None
    ) -> None:
        if is_scalar_condition:
            blocks.check_condition("a branch", inputs[0])
        self.inputs, self.is_scalar_condition = inputs, is_scalar_condition
        self.helper = Layer("conditional_block", name)

    @contextlib.contextmanager
    def block(self) -> Iterator[Block]:
        with blocks.sub_block() as body:
            yield body
        reads, writes = blocks.interface(body)
        outputs = {"Out": writes, "Scope": blocks.step_scopes(blocks.parent_of(body))}
        self._append("conditional_block", body, {"Input": reads}, outputs)
        if body.backward_block_idx not in (-1, body.idx):
            training = body.program.block(body.backward_block_idx)
            reads, _ = blocks.interface(training)
            inputs = {"Input": reads, "Out@GRAD": _gradients(writes), **outputs}
            with body.program._backward_role_guard():
                gradients = {"Input@GRAD": _gradients(reads)}
                self._append("conditional_block_grad", training, inputs, gradients)

    def _append(self, type: str, body: Block, inputs: Any, outputs: Any) -> None:
        attrs = {"sub_block": body, "is_scalar_condition": self.is_scalar_condition}
        self.helper.append_op(type, {"Cond": self.inputs, **inputs}, outputs, attrs)


def _gradients(names: Sequence[str]) -> list[str]:
    return [name + GRAD for name in names]


def when(condition: Variable) -> contextlib.AbstractContextManager[Block]:
    return ConditionalBlock([condition], is_scalar_condition=True).block()


class Switch:
    """Runs the first `with switch.case(condition):` that holds, or `with switch.default():`."""

    def __init__(self, name: str | None = None) -> None:
        self.helper = Layer("switch", name)
        self._entered = False
        self._none_so_far: Variable | None = None

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered = False

    def case(self, condition: Variable) -> contextlib.AbstractContextManager[Block]:
        if not self._entered:
            raise ValueError("call Switch.case inside `with Switch() as switch:`")
        earlier, fails = self._none_so_far, logical_not(blocks.check_condition("a case", condition))
        self._none_so_far = fails if earlier is None else logical_and(earlier, fails)
        return when(condition if earlier is None else logical_and(earlier, condition))

    def default(self) -> contextlib.AbstractContextManager[Block]:
        if self._none_so_far is None:
            raise ValueError("a Switch needs a case before its default")
        return when(self._none_so_far)


def select_input(inputs: Sequence[Variable], mask: Variable) -> Variable:
    """`inputs[mask]`."""
    layer, first = Layer("select_input"), inputs[0]
    out = layer.create_variable(first.type, shape=first.shape, dtype=first.dtype)
    return layer.op("select_input", X=inputs, Mask=mask, Out=out)


def select_output(input: Variable, outputs: list[Variable], mask: Variable) -> list[Variable]:
    """`outputs`, of which the one at `mask` gets `input`."""
    Layer("select_output").append_op("select_output", {"X": input, "Mask": mask}, {"Out": outputs})
    return outputs


def _branch(condition: Variable, function: Branch) -> Any:
    """What `function` returns, in variables that outlive its block."""
    with when(condition) as body:

        def exported(x: Any) -> Variable | None:
            if x is None:
                return None
            if not isinstance(x, Variable):
                raise TypeError(f"a branch must return variables or None, not {x!r}")
            outer = blocks.parent_of(body).create_var(x.type, shape=x.shape, dtype=x.dtype)
            return assign(x, outer)

        return map_structure(exported, function())


def cond(
    pred: Variable,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
) -> Any:
    """`true_fn()` if `pred` holds, and `false_fn()` if not. They must return nests alike."""
    if mode.tracer:
        taken = true_fn if pred else false_fn
        return None if taken is None else taken()
    if_true = None if true_fn is None else _branch(pred, true_fn)
    if_false = None if false_fn is None else _branch(logical_not(pred), false_fn)
    if if_true is None and if_false is None:
        return None

    def chosen(*pair: Any) -> Variable | None:
        if (pair[0] is None) != (pair[1] is None):
            raise ValueError("one branch of cond returns a variable where the other returns None")
        return None if pair[0] is None else select_input(pair, mask)

    try:
        assert_same_structure(if_true, if_false, check_types=False)
    except ValueError as error:
        raise ValueError(f"the branches of cond must return nests alike, but {error}") from None
    mask = cast(pred, "int32")
    return map_structure(chosen, if_false, if_true)


def _pairs(what: str, items: Any) -> list[tuple[Any, Branch]]:
    for item in items:
        if not (isinstance(item, tuple | list) and len(item) == 2 and callable(item[1])):
            raise TypeError(f"expected a pair of {what} and a function, not {item!r}")
    return [(key, function) for key, function in items]


def _first_that_holds(pairs: Sequence[tuple[Variable, Branch]], default: Branch) -> Any:
    if not pairs:
        return default()
    return cond(*pairs[0], functools.partial(_first_that_holds, pairs[1:], default))


def case(pred_fn_pairs: Any, default: Branch | None = None, name: str | None = None) -> Any:
    """Call the first function whose condition holds; else `default`, or else the last one."""
    pairs = _pairs("a condition", pred_fn_pairs)
    if not (pairs or default):
        raise ValueError("case needs at least one branch")
    return _first_that_holds(pairs, default or pairs.pop()[1])


def switch_case(
    branch_index: Variable, branch_fns: Any, default: Branch | None = None, name: str | None = None
) -> Any:
    """Call the function with this index; else `default`, or else that of the greatest index."""
    items = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs = _pairs("an index", list(enumerate(items)) if all(map(callable, items)) else items)
    indices = [index for index, _ in pairs]
    if not all(isinstance(index, int) for index in indices):
        raise TypeError(f"the indices of switch_case must be integers, but are {indices}")
    if len(set(indices)) < len(indices) or not (pairs or default):
        raise ValueError(f"switch_case needs branches with distinct indices, but has {indices}")
    if default is None:
        *pairs, (_, default) = sorted(pairs)
    if branch_index.dtype != VarType.INT64:
        branch_index = cast(branch_index, "int64")
    tests = [(equal(branch_index, fill_constant([1], "int64", i)), call) for i, call in pairs]
    return _first_that_holds(tests[::-1], default)
