"""Adam's update in one pass and in place, where XLA makes three."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from fluidjax.native import llvm, machine
from fluidjax.native.functions import Int, Pointers, native
from fluidjax.native.launch import Plan, fields_of, launch, read_fields, shares
from fluidjax.native.primitive import Kernel


class Elements(NamedTuple):
    """A unit is `chunk` of them."""

    size: int
    chunk: int


@dataclasses.dataclass(frozen=True)
class Adam(Kernel):
    """From the weights, both moments, the gradient and five numbers, to the first three.

    The numbers are the rate, both decays, epsilon, and 0 if nothing is to change.
    """

    def run(self, *arrays: Any) -> list[Any]:
        size, shape = arrays[0].size, arrays[0].shape
        chunk, units = shares(size, size, machine.lanes(), 4 * machine.cores())
        reach, fields = (*[size] * 4, 5), Elements(size, chunk)
        return launch(
            Plan(_adam, units, fields, reach, (shape,) * 3, 30 * size, in_place=3), *arrays
        )


@native
def _adam(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Elements, fields_of(job))
    first, (rate, decay1, decay2, epsilon, proceeds) = unit * p.chunk, (job[5][i] for i in range(5))
    operands, results = [job[i] + first for i in (1, 2, 3, 4)], [job[i] + first for i in (6, 7, 8)]
    for place, mask in llvm.vectors(llvm.minimum(p.size - first, p.chunk)):
        *old, gradient = ((x + place).load(mask) for x in operands)
        mean = old[1] * decay1 + gradient * (1.0 - decay1)
        square = old[2] * decay2 + gradient * (1.0 - decay2) * gradient
        weights = old[0] - mean / (llvm.intrinsic("sqrt", square) + epsilon) * rate
        for result, new, kept in zip(results, (weights, mean, square), old, strict=True):
            (result + place).store(llvm.select(proceeds != 0.0, new, kept), mask)
