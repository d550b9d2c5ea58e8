"""@declarative turns an if, a for and a while on tensors into a program that answers as eager
code does.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fluid,
    report,
    to_variable,
)

out = {}


@dygraph.declarative
def branch(x):
    if fluid.layers.reduce_mean(x) > 0:
        y = x * 2
    else:
        y = x - 1
    return y


@dygraph.declarative
def repeat(x, count):
    total = fluid.layers.zeros([3], "float32")
    for _ in range(count.numpy()[0]):
        total = total * 0.5 + x
    return total


@dygraph.declarative
def grow(x):
    turns = fluid.layers.zeros([1], "float32")
    while fluid.layers.reduce_sum(x) < 40:
        x = x * 2
        turns = turns + 1
    return x, turns


def results():
    x = np.float32([1, 2, 4])
    return {
        "branch": [branch(to_variable(sign * x)).numpy() for sign in (1, -1)],
        "repeat": [
            repeat(to_variable(x), to_variable(np.int32([count]))).numpy() for count in (1, 4)
        ],
        "grow": [
            np.concatenate([part.numpy() for part in grow(to_variable(x / scale))])
            for scale in (1, 64)
        ],
    }


with dygraph.guard():
    out.update(results())
    out["from_an_array"] = branch(np.float32([3, 4, 5])).numpy()
    dygraph.ProgramTranslator().enable(False)
    for name, eager in results().items():
        assert np.allclose(eager, out[name]), name
    dygraph.ProgramTranslator().enable(True)

report(out)
