"""Initializers: each adds to the startup program the op that gives a variable its first value."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import Block, Operator, Variable, VarType
from fluidjax.fluid.framework.enums import convert_np_dtype_to_dtype_, numpy_dtype
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError

__all__ = [
    "MSRA",
    "Bilinear",
    "BilinearInitializer",
    "Constant",
    "ConstantInitializer",
    "Initializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
]


class Initializer:
    """Base of the initializers. Override `__call__` to write your own."""

    def __call__(self, var: Variable, block: Block) -> Operator:
        raise NotImplementedError(
            f"{type(self).__name__} does not say how to initialise {var.name}"
        )

    def _compute_fans(self, var: Variable) -> tuple[int, int]:
        """How many inputs feed one output, and how many outputs one input feeds."""
        shape = var.shape or (1,)
        if len(shape) <= 2:
            return shape[0], shape[-1]
        window = math.prod(shape[2:])
        return shape[1] * window, shape[0] * window


def _fill(var: Variable, block: Block, type: str, label: str = "", **attrs: Any) -> Operator:
    """Put the op at the front of `block`. Fluid can only make float16 by way of float32."""
    out = var
    if var.dtype == VarType.FP16:
        name = unique_name.generate(f"{label or type}.{var.name}.tmp")
        out = block.create_var(name=name, shape=var.shape, dtype="float32")
    if attrs.get("seed") == 0:
        attrs["seed"] = block.program.random_seed
    attrs = {"shape": var.shape, "dtype": out.dtype} | attrs
    op = block._prepend_op(type, {}, {"Out": out}, attrs)
    if out is not var:
        dtypes = {"in_dtype": out.dtype, "out_dtype": var.dtype}
        block.append_op("cast", {"X": out}, {"Out": var}, dtypes)
    return op


def _fill_scaled(
    var: Variable, block: Block, label: str, fan: float, uniform: bool, seed: int
) -> Operator:
    """Draw with a variance of 2 / fan."""
    if uniform:
        limit = math.sqrt(6 / fan)
        return _fill(var, block, "uniform_random", label, min=-limit, max=limit, seed=seed)
    return _fill(var, block, "gaussian_random", label, std=math.sqrt(2 / fan), seed=seed)


def array_attributes(array: np.ndarray) -> dict[str, Any]:
    """The attributes with which `assign_value` makes `array`."""
    fields = {"float32": "fp32", "int32": "int32", "int64": "int64", "bool": "bool"}
    if array.dtype.name not in fields:
        raise BuildTypeError(f"a constant array must be one of {list(fields)}, not {array.dtype}")
    return {
        "shape": array.shape or (1,),
        "dtype": convert_np_dtype_to_dtype_(array.dtype),
        f"{fields[array.dtype.name]}_values": array.ravel(),
    }


def _fill_array(var: Variable, block: Block, label: str, array: np.ndarray) -> Operator:
    if array.size != math.prod(var.shape):
        # As in Fluid, the array wins: a table may be longer than was declared.
        message = (
            f"{var.name!r} is declared as {var.shape}, but starts as an array of {array.shape}"
        )
        warnings.warn(message, stacklevel=2)
    dtype = np.float32 if var.dtype == VarType.FP16 else numpy_dtype(var.dtype)
    return _fill(var, block, "assign_value", label, **array_attributes(array.astype(dtype)))


@dataclasses.dataclass(eq=False)
class ConstantInitializer(Initializer):
    """The same value everywhere."""

    value: float = 0.0
    force_cpu: bool = False

    def __call__(self, var: Variable, block: Block) -> Operator:
        attrs = {"value": float(self.value), "force_cpu": self.force_cpu}
        return _fill(var, block, "fill_constant", "constant_init", **attrs)


@dataclasses.dataclass(eq=False)
class UniformInitializer(Initializer):
    """Uniform in [low, high), but for `diag_num` elements, `diag_step` apart, set to `diag_val`."""

    low: float = -1.0
    high: float = 1.0
    seed: int = 0
    diag_num: int = 0
    diag_step: int = 0
    diag_val: float = 1.0

    def __post_init__(self) -> None:
        if self.high < self.low:
            raise BuildError(f"Uniform needs low <= high, but they are {self.low} and {self.high}")

    def __call__(self, var: Variable, block: Block) -> Operator:
        attrs = {"min": self.low, "max": self.high, "seed": self.seed, "diag_num": self.diag_num}
        attrs |= {"diag_step": self.diag_step, "diag_val": self.diag_val}
        return _fill(var, block, "uniform_random", "", **attrs)


@dataclasses.dataclass(eq=False)
class NormalInitializer(Initializer):
    """Normal, with mean `loc` and standard deviation `scale`."""

    loc: float = 0.0
    scale: float = 1.0
    seed: int = 0

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _fill(var, block, "gaussian_random", mean=self.loc, std=self.scale, seed=self.seed)


@dataclasses.dataclass(eq=False)
class TruncatedNormalInitializer(Initializer):
    """Normal, cut off two standard deviations from the mean."""

    loc: float = 0.0
    scale: float = 1.0
    seed: int = 0

    def __call__(self, var: Variable, block: Block) -> Operator:
        type = "truncated_gaussian_random"
        return _fill(var, block, type, mean=self.loc, std=self.scale, seed=self.seed)


@dataclasses.dataclass(eq=False)
class XavierInitializer(Initializer):
    """Glorot's: a variance of 2 / (fan_in + fan_out)."""

    uniform: bool = True
    fan_in: float | None = None
    fan_out: float | None = None
    seed: int = 0

    def __call__(self, var: Variable, block: Block) -> Operator:
        fans = zip((self.fan_in, self.fan_out), self._compute_fans(var), strict=True)
        fan = sum(own if given is None else given for given, own in fans)
        return _fill_scaled(var, block, "xavier_init", fan, self.uniform, self.seed)


@dataclasses.dataclass(eq=False)
class MSRAInitializer(Initializer):
    """He's: a variance of 2 / fan_in."""

    uniform: bool = True
    fan_in: float | None = None
    seed: int = 0
    _squared_gain = 2.0

    def __call__(self, var: Variable, block: Block) -> Operator:
        fan = (self.fan_in or self._compute_fans(var)[0]) * 2 / self._squared_gain
        return _fill_scaled(var, block, "masra_init", fan, self.uniform, self.seed)


class BilinearInitializer(Initializer):
    """Square filters with which a transposed convolution interpolates."""

    def __call__(self, var: Variable, block: Block) -> Operator:
        if len(var.shape) != 4 or var.shape[2] != var.shape[3]:
            raise BuildError(f"Bilinear needs square filters, but {var.name!r} is {var.shape}")
        size = var.shape[3]
        factor = math.ceil(size / 2)
        centre = 1 - (1 + factor % 2) / (2 * factor)
        flat = np.arange(math.prod(var.shape)).reshape(var.shape)
        # Under Python 3 Fluid's row is a true quotient, and models were trained from that.
        columns, rows = flat % size, flat / size % size
        tent = (1 - abs(columns / factor - centre)) * (1 - abs(rows / factor - centre))
        return _fill_array(var, block, "bilinear_init", tent)


@dataclasses.dataclass(eq=False)
class NumpyArrayInitializer(Initializer):
    """The elements of an array, which are stored in the program."""

    value: np.ndarray

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _fill_array(var, block, "numpy_array_init", np.asarray(self.value))


Constant = ConstantInitializer
Uniform = UniformInitializer
Normal = NormalInitializer
TruncatedNormal = TruncatedNormalInitializer
Xavier = XavierInitializer
MSRA = MSRAInitializer
Bilinear = BilinearInitializer
