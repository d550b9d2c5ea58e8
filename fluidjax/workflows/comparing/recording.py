"""Reading what `paddle_recorder.py` wrote, and pairing two programs' ops."""

import dataclasses
import difflib
import functools
import json
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.ir import Operator, Program
from fluidjax_converters.op_by_op import as_operand


@dataclasses.dataclass(frozen=True)
class Step:
    """One run of a program.

    Attributes:
        given: The state that no earlier step left so: initial weights, and what the script set.
        lods: The LoD of every array that was recorded.
    """

    prefix: Path
    version: str
    fetches: Sequence[str]
    given: Sequence[str]
    lods: Mapping[str, list[list[int]]]

    @functools.cached_property
    def program(self) -> Program:
        return Program.parse_from_string(self.prefix.with_suffix(".program").read_bytes())

    @functools.cached_property
    def _arrays(self) -> Any:
        return np.load(self.prefix.with_suffix(".npz"))

    def names(self, kind: str) -> list[str]:
        return [key.partition("/")[2] for key in self.lods if key.startswith(f"{kind}/")]

    def value(self, key: str) -> Any:
        return as_operand(self._arrays[key], self.lods[key])

    def close(self) -> None:
        self._arrays.close()


def read_steps(folder: Path) -> list[Step]:
    paths = sorted(folder.glob("[0-9]*.json"), key=lambda path: int(path.stem))
    return [Step(path.with_suffix(""), **json.loads(path.read_text())) for path in paths]


def _likeness(op: Operator) -> Hashable:
    """Temporaries may be numbered otherwise, but weights have the same names on both sides."""
    read = filter(None, map(op.block.find_var, op.input_arg_names))
    return op.type, *sorted(x.name for x in read if x.persistable and x.holds_data)


def counterparts(ours: Program, theirs: Program) -> dict[int, int]:
    """For the position of each of our ops, that of the same op in their program."""
    mine, other = (list(map(_likeness, p.global_block().ops)) for p in (ours, theirs))
    if mine == other:
        return dict(enumerate(range(len(mine))))
    runs = difflib.SequenceMatcher(None, mine, other, autojunk=False).get_matching_blocks()
    return {a + i: b + i for a, b, size in runs for i in range(size)}
