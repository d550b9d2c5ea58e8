"""The best tags of packed sequences under a linear-chain CRF."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

from fluidjax.native import llvm
from fluidjax.native.functions import Int, Pointers, native
from fluidjax.native.launch import Plan, fields_of, launch, read_fields
from fluidjax.native.llvm import Variable, loop, select, when
from fluidjax.native.primitive import Kernel
from fluidjax.native.recurrent import bounds_of


class Tagging(NamedTuple):
    """A unit is a sequence."""

    rows: int
    tags: int


@dataclasses.dataclass(frozen=True)
class Viterbi(Kernel):
    """From offsets, emissions and Fluid's transitions to each real row's tag, and working space."""

    def run(self, *arrays: Any) -> list[Any]:
        offsets, x, _ = arrays
        rows, tags = x.shape
        reach, shapes = (offsets.size, x.size, (tags + 2) * tags), ((rows,), x.shape)
        plan = Plan(
            _viterbi, offsets.size - 1, Tagging(rows, tags), reach, shapes, 4 * x.size * tags, 1
        )
        return launch(plan, *arrays)


@native
def _viterbi(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Tagging, fields_of(job))
    offsets, emitted, transition, path, scores = (job[i] for i in range(1, 6))
    start, length = bounds_of(offsets, unit, p.rows)
    with when(length > 0):
        for row in loop(start, start + length):
            for place, mask in llvm.vectors(p.tags):
                best = Variable((transition + place).load(mask))
                with when(row > start):
                    best.value = llvm.filled(-math.inf)
                    for tag in loop(0, p.tags):
                        step = (transition + (tag + 2) * p.tags + place).load(mask)
                        best.value = llvm.larger(
                            step + scores[(row - 1) * p.tags + tag], best.value
                        )
                at = row * p.tags + place
                (scores + at).store(best.value + (emitted + at).load(mask), mask)
        later = Variable(-1)
        for turn in loop(0, length):
            row, peak, chosen = start + length - 1 - turn, Variable(-math.inf), Variable(0)
            for tag in loop(0, p.tags):
                onward = select(later.value < 0, p.tags + tag, (tag + 2) * p.tags + later.value)
                score = scores[row * p.tags + tag] + transition[onward]
                # As for `argmax`, the first of equals wins, and NaN beats all.
                with when((score > peak.value) | ((score != score) & (peak.value == peak.value))):
                    peak.value, chosen.value = score, tag
            later.value, path[row] = chosen.value, chosen.value.cast("sitofp", llvm.FLOAT)
