"""Arithmetic and comparison operators work between variables and with numbers, and integers
divide as in C.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    leaf,
    outcome,
    randn,
    report,
    rng,
    size,
    to_variable,
)

rng.seed(21)
out = {}


def augmented(x, y):
    z = x
    z += y
    z *= 2
    assert z is not x
    return z


a, b, row = np.abs(randn(2, 3)) + 0.5, np.abs(randn(2, 3)) + 0.5, randn(3)

with dygraph.guard():
    for name, function in {
        "add": lambda x, y: x + y + 2 + (1.5 + x),
        "subtract": lambda x, y: (x - y) * (x - 2) * (3 - y),
        "multiply": lambda x, y: x * y * 2 * (0.5 * x),
        "divide": lambda x, y: x / y + x / 4 + 3 / y,
        "power": lambda x, y: x**y + x**2 + 2**y,
        "negate": lambda x, y: -x * y,
        "numpy_number": lambda x, y: x * np.float32(2) + y / np.float64(4),
        "built_in_sum": lambda x, y: sum([x, y, x]),
        "augmented": augmented,
        "row_on_the_right": lambda x, y: x * y[0],
        "row_on_the_left": lambda x, y: y[0] - x,
        "one_element": lambda x, y: y[0, 0] * x,
        "both_stretch": lambda x, y: x[:, :1] + y[:1],
    }.items():
        x, y = leaf(a), leaf(b)
        z = function(x, y)
        assert np.allclose(
            z.numpy(), function(a, b) if name != "augmented" else (a + b) * 2, atol=1e-4
        ), name
        z.backward()
        out[name] = [z.shape, size(z.numpy()), size(x.gradient()), size(y.gradient())]

    x, y = to_variable(np.float32([1, 2, 3])), to_variable(np.float32([3, 2, 1]))
    comparisons = [x < y, x <= y, x > y, x >= y, x == y, x != y, x > 1, x <= 2]
    out["comparisons"] = [result.numpy().astype("int64") for result in comparisons]
    out["comparison_dtype"] = str(comparisons[0].dtype)
    out["conditions"] = [
        int(bool(x[0] < y[0])),
        int(bool(x[0] > y[0])),
        int(bool(x[0])),
        int(bool(x[0] - 1)),
    ]
    out["condition_of_many"] = outcome(lambda: bool(x < y))
    assert len({x, y, x}) == 2

    n = to_variable(np.int64([7, -7]))
    out["integers"] = [
        [str(r.numpy().dtype), r.numpy()] for r in (n + 1, n * 2, n / 2, n // 2, n % 3, 10 - n, -n)
    ]
    out["float_remainder"] = (x * 1.5 % 2).numpy()

report(out)
