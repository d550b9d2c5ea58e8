"""This machine's peak rate of float32 arithmetic, and the arithmetic that a case needs.

python benchmarks/peak.py [FOLDER]
"""

from __future__ import annotations

import dataclasses
import math
import os
import subprocess
import sys
import time
from typing import NamedTuple

import contender
import numpy as np

from fluidjax.native import llvm, machine
from fluidjax.native.functions import Int, Pointers, native
from fluidjax.native.launch import Plan, launch
from fluidjax.numpy_tier.rules.table import RULES

CHAINS, STEPS, UNITS_PER_CORE = 12, 20_000, 64


class NoFields(NamedTuple):
    pass


@native
def spin(job: Pointers, unit: Int) -> None:
    x = job[1].load()
    totals = [llvm.Variable(x + float(chain)) for chain in range(CHAINS)]
    for _ in llvm.loop(0, STEPS):
        for total in totals:
            total.value = llvm.intrinsic("fma", x, x, total.value)
    (job[2] + unit * machine.lanes()).store(sum(total.value for total in totals))


def gigaflops(repeats=15):
    """The median of some runs, of about 5 ms each."""
    units, lanes, seconds = UNITS_PER_CORE * machine.cores(), machine.lanes(), []
    work = units * STEPS * CHAINS * lanes
    plan = Plan(spin, units, NoFields(), (lanes,), ((units, lanes),), work)
    for _ in range(repeats):
        start = time.perf_counter()
        launch(plan, np.ones(lanes, np.float32))
        seconds.append(time.perf_counter() - start)
    return 2 * work / np.median(seconds) / 1e9


def operations(folder):
    """The multiplications and additions of a case's products and convolutions, taken directly."""
    plain = {"FLUIDJAX_TIER": "numpy", "FLUIDJAX_OPTIMIZE": "0"}
    return float(
        subprocess.check_output([sys.executable, __file__, folder], env=os.environ | plain)
    )


def count_operations(folder):
    counts = []

    def counting(name, depth):
        plain = RULES[name]

        def function(x, y, **params):
            result = plain.function(x, y, **params)
            counts.append(2 * result.size * depth(x, y, **params))
            return result

        RULES[name] = dataclasses.replace(plain, function=function)

    def of_product(x, y, dimension_numbers, **_):
        return math.prod(x.shape[axis] for axis in dimension_numbers[0][0])

    def of_convolution(x, y, dimension_numbers, lhs_dilation, **_):
        return y.size / y.shape[dimension_numbers.rhs_spec[0]] / math.prod(lhs_dilation)

    counting("dot_general", of_product)
    counting("conv_general_dilated", of_convolution)
    run, batches, _ = contender.start(contender.parse_options(["fluidjax", folder]))
    run(batches[0])
    return sum(counts)


if __name__ == "__main__":
    print(count_operations(sys.argv[1]) if sys.argv[1:] else f"{gigaflops():.0f} GFLOP/s")
