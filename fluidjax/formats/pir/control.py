"""PIR's `if` and `while`, whose blocks yield values, as Fluid's, whose blocks write variables."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluidjax.formats.attributes import AttrType, encode
from fluidjax.formats.kinds import Kind
from fluidjax.formats.pir.builder import Builder, Draft, Untranslatable, Value
from fluidjax.formats.pir.compounds import cast
from fluidjax.formats.pir.syntax import Block, TensorType, Type
from fluidjax.values.dtypes import INT32

# Translates a block with these arguments into the open one, and returns what it yields.
Translate: TypeAlias = Callable[[Block, Sequence[Value]], list[Value]]


def branch(
    b: Builder,
    translate: Translate,
    blocks: Sequence[Block],
    condition: Value,
    types: Sequence[Type],
) -> list[Value]:
    """Two conditional blocks and a choice between their results, as Paddle 2 writes `cond`."""
    choice, opposite, sides = cast(b, condition, dtype=INT32), b.op("logical_not", X=condition), []
    for block, taken in zip(blocks, (condition, opposite), strict=True):
        sides.append(results := _variables(b, types))
        with b.sub_block() as draft:
            for value, result in zip(translate(block, ()), results, strict=True):
                b.copy(value, result)
        reads = draft.outer(draft.reads) or None
        _run(
            b,
            draft,
            "conditional_block",
            "Scope",
            Cond=taken,
            Input=reads,
            is_scalar_condition=True,
        )
    return [
        b.op("select_input", like=yes.type, X=[no, yes], Mask=choice)
        for yes, no in zip(*sides, strict=True)
    ]


def loop(
    b: Builder,
    translate: Translate,
    blocks: Sequence[Block],
    condition: Value,
    initial: Sequence[Value],
    types: Sequence[Type],
) -> list[Value]:
    """The condition and each carried value get a variable, which every turn overwrites."""
    (body,), results = blocks, _variables(b, types)
    carried = [b.copy(condition), *(b.copy(*pair) for pair in zip(initial, results, strict=True))]
    names = {x.name for x in carried}
    with b.sub_block() as draft:
        # An array stays in its variable, where the loop knows to look for it.
        arguments = [
            dataclasses.replace(x, block=None if x.type.is_array else draft.index) for x in results
        ]
        # All are handed over at once, so one that is about to be overwritten is copied first.
        moves = [
            (b.copy(new) if new.name in names else new, old)
            for new, old in zip(translate(body, arguments), carried, strict=True)
            if new.name != old.name
        ]
        for new, old in moves:
            b.copy(new, old)
    reads = draft.outer(draft.reads | draft.writes) or None
    _run(b, draft, "while", "StepScopes", Condition=carried[0], X=reads)
    return results


def _variables(b: Builder, types: Sequence[Type]) -> list[Value]:
    variables = [b.variable(type) for type in types if isinstance(type, TensorType)]
    if len(variables) != len(types):
        raise Untranslatable("one of its results is a list")
    return variables


def _run(b: Builder, draft: Draft, type: str, scopes: str, **given: Any) -> None:
    given["sub_block"] = encode("sub_block", draft.index, AttrType.BLOCK)
    b.emit(type, given, {"Out": draft.outer(draft.writes), scopes: b.plumbing(Kind.STEP_SCOPES)})
