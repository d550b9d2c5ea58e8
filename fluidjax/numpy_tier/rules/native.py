"""The kernels in machine code: as their own primitive, and in place of NumPy where they pay."""

import dataclasses
from typing import Any

import numpy as np

from fluidjax.native.primitive import Kernel
from fluidjax.native.substitutes import FINDERS, substitute
from fluidjax.numpy_tier.rules import convolution, products, windows  # noqa: F401
from fluidjax.numpy_tier.rules.table import RULES, Array, rule


@rule("cpu_kernel")
def cpu_kernel(*arrays: Array, kernel: Kernel) -> list[Array]:
    return kernel.run(*arrays)


def _substitute(name: str) -> None:
    plain = RULES[name]

    def function(*arrays: Array, **params: Any) -> Array:
        is_float32 = params.get("out_dtype", np.float32) == np.float32
        kernel = is_float32 and substitute(name, arrays, params)
        return kernel.run(*arrays)[0] if kernel else plain.function(*arrays, **params)

    RULES[name] = dataclasses.replace(plain, function=function)


for _name in FINDERS:
    _substitute(_name)
