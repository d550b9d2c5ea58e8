"""The table of operators, from the registry."""

import collections
import dataclasses
import json
from collections.abc import Iterator, Sequence

from fluidjax.bridge.attributes import allowed_values
from fluidjax.ir.backward.grad_op_makers import has_gradient
from fluidjax.ops.registry import OpDef, definitions, refusals

_INTRODUCTION = """\
# Operators

fluidjax runs the {supported} op types below, and refuses [{refused}](#refused). This page is
generated from the registry by `fluidjax ops --markdown > docs/operators.md`. To add an op, see
[Adding an op](adding-an-op.md).

- **Gradient:** whether the backward pass goes through the op. Its `_grad` op then runs too.
- **Runs in:** XLA, or the host for the reason given. An op of XLA also leaves it when one program
  needs that, as when a shape depends on values; `fluidjax inspect` shows where.
- **Limits:** the attribute values that are accepted, and what the op does not do.
"""


@dataclasses.dataclass(frozen=True)
class Entry:
    """A row of the table. `host_reason` is empty for an op that runs in XLA."""

    type: str
    gradient: bool
    host_reason: str
    limits: str


def supported() -> list[Entry]:
    """The ops that programs may hold: not gradients, nor those that only our passes write."""
    known = definitions()
    return [
        Entry(
            type,
            has_gradient(type) and known[type].traits.gradient is not False,
            known[type].host,
            " ".join(_limits(known[type])),
        )
        for type in sorted(known)
        if not known[type].traits.internal and not type.endswith(("_grad", "_grad2"))
    ]


def refused() -> dict[str, str]:
    return dict(sorted(refusals().items()))


def _limits(definition: OpDef) -> Iterator[str]:
    if text := " ".join(definition.limits.split()):
        opening = text.capitalize()[0] if text.split()[0].isalpha() else text[0]
        yield f"{opening}{text[1:].removesuffix('.')}."
    for name in definition.attributes:
        if allowed := allowed_values(definition, name):
            choices = ", ".join(json.dumps(value) for value in allowed)
            yield f"`{name.rstrip('_')}`: {choices}."
    for name, value in definition.traits.assumes.items():
        yield f"`{name}`: {json.dumps(value)}."
    if trust := definition.traits.trust:
        yield f"It {trust}, so a saved program needs `program.trust()`."


def markdown(entries: Sequence[Entry], refused: dict[str, str]) -> str:
    by_reason = collections.defaultdict(list)
    for type, reason in refused.items():
        by_reason[reason].append(f"`{type}`")
    rows = (
        _row(
            f"`{entry.type}`",
            "yes" if entry.gradient else "no",
            f"host: {entry.host_reason}" if entry.host_reason else "XLA",
            entry.limits,
        )
        for entry in entries
    )
    lines = [
        _INTRODUCTION.format(supported=len(entries), refused=len(refused)),
        "## Supported\n\n| Op | Gradient | Runs in | Limits |\n|---|---|---|---|",
        *rows,
        "\n## Refused\n\n| Ops | Reason |\n|---|---|",
        *(_row(", ".join(types), reason) for reason, types in by_reason.items()),
    ]
    return "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
