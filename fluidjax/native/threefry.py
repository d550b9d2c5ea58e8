"""JAX's random words, for the tier that has no XLA to draw them: Threefry-2x32 of 20 rounds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fluidjax.native import llvm, machine
from fluidjax.native.functions import Int, Pointers, native
from fluidjax.native.launch import Plan, fields_of, launch, read_fields, shares

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


class Counters(NamedTuple):
    """A unit is `chunk` of them."""

    size: int
    chunk: int


def random_words(schedule: tuple[int, int, int], size: int) -> Any:
    """A uint32 for each counter below `size`, which fits one, under a key's three words."""
    chunk, units = shares(size, size, machine.lanes(), 4 * machine.cores())
    plan = Plan(_threefry, units, Counters(size, chunk), (3,), ((size,),), 60 * size, integers=1)
    return launch(plan, np.array(schedule, np.uint32).view(np.int32))[0].view(np.uint32)


@native
def _threefry(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Counters, fields_of(job))
    first, words = unit * p.chunk, [llvm.splat(job[1].to("i32")[i]) for i in range(3)]
    for place, mask in llvm.vectors(llvm.minimum(p.size - first, p.chunk)):
        high, low = words[0], llvm.lane_numbers() + (first + place).cast("trunc", "i32") + words[1]
        for block in range(5):
            for rotation in ROTATIONS[block % 2]:
                high += low
                low = (low << rotation | low >> 32 - rotation) ^ high
            high += words[(block + 1) % 3]
            low += words[(block + 2) % 3] + (block + 1)
        (job[2] + first + place).store((high ^ low).cast("bitcast", llvm.vector_of()), mask)
