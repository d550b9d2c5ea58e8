"""Constant and random tensors."""

from typing import Any

import numpy as np

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.enums import convert_np_dtype_to_dtype_
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layers import create_parameter
from fluidjax.fluid.layers.builder import Layer, apply, frozen
from fluidjax.fluid.toplevel.paddle2 import get_default_dtype, new_op, require_static

__all__ = [
    "arange", "assign", "bernoulli", "create_parameter", "empty", "empty_like", "eye", "full",
    "full_like", "linspace", "meshgrid", "multinomial", "normal", "ones", "ones_like", "rand",
    "randint", "randn", "randperm", "standard_normal", "to_tensor", "uniform", "zeros",
    "zeros_like",
]  # fmt: skip

Name = str | None


def assign(x: Any, output: Variable | None = None) -> Variable:
    if not isinstance(x, Variable):
        x = np.asarray(x)
        x = x.astype("float32") if x.dtype == np.float64 else x
    return layers.assign(x, output)


def to_tensor(
    data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True
) -> Variable:
    require_static("a tensor with a value")
    if dtype is None and isinstance(data, np.ndarray | np.generic):
        dtype = data.dtype
    made = assign(data) if dtype is None else assign(data).astype(dtype)
    made.stop_gradient = stop_gradient
    return made


def full(shape: Any, fill_value: Any, dtype: Any = None, name: Name = None) -> Variable:
    return layers.fill_constant(shape, dtype or "float32", fill_value)


def zeros(shape: Any, dtype: Any = None, name: Name = None) -> Variable:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None, name: Name = None) -> Variable:
    return full(shape, 1, dtype)


def full_like(x: Variable, fill_value: float, dtype: Any = None, name: Name = None) -> Variable:
    dtype = convert_np_dtype_to_dtype_(dtype or x.dtype)
    return apply("fill_any_like", name, "Out!", X=x, value=fill_value, dtype=dtype)


def zeros_like(x: Variable, dtype: Any = None, name: Name = None) -> Variable:
    return full_like(x, 0, dtype, name)


def ones_like(x: Variable, dtype: Any = None, name: Name = None) -> Variable:
    return full_like(x, 1, dtype, name)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, name: Name = None
) -> Variable:
    bounds = (0, start, step) if end is None else (start, end, step)
    dtype = dtype or ("float32" if any(isinstance(x, float) for x in bounds) else "int64")
    start, end, step = (x.astype(dtype) if isinstance(x, Variable) else x for x in bounds)
    return layers.range(start, end, step, dtype)


def linspace(start: Any, stop: Any, num: Any, dtype: Any = None, name: Name = None) -> Variable:
    return layers.linspace(start, stop, num, dtype or "float32")


def eye(
    num_rows: int, num_columns: int | None = None, dtype: Any = None, name: Name = None
) -> Variable:
    return layers.eye(num_rows, num_columns, dtype=dtype or "float32")


def meshgrid(*args: Any, name: Name = None) -> list[Variable]:
    axes, layer = [x for some in args for x in listed(some)], Layer("meshgrid", name)
    grids = [layer.temporary(x.dtype) for x in axes]
    layer.append_op("meshgrid", {"X": axes}, {"Out": grids})
    return grids


def uniform(
    shape: Any,
    dtype: Any = None,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    name: Name = None,
) -> Variable:
    return layers.uniform_random(shape, dtype or get_default_dtype(), min, max, seed)


def rand(shape: Any, dtype: Any = None, name: Name = None) -> Variable:
    return uniform(shape, dtype, 0.0, 1.0)


def randn(shape: Any, dtype: Any = None, name: Name = None) -> Variable:
    return layers.gaussian_random(shape, dtype=dtype or get_default_dtype())


standard_normal = randn


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: Name = None) -> Variable:
    like = next((x for x in (mean, std) if isinstance(x, Variable)), None)
    noise = randn(shape) if like is None else randn(layers.shape(like), like.dtype)
    drawn: Variable = (noise if like is None else layers.reshape(noise, like.shape)) * std + mean
    return drawn


def randint(
    low: int = 0, high: int | None = None, shape: Any = (1,), dtype: Any = None, name: Name = None
) -> Variable:
    return layers.randint(low, high, shape, dtype=dtype, stop_gradient=True)


def randperm(n: int, dtype: Any = "int64", name: Name = None) -> Variable:
    return layers.randperm(n, dtype=dtype)


def bernoulli(x: Variable, name: Name = None) -> Variable:
    return frozen(new_op("bernoulli", {"X": x}))


def multinomial(
    x: Variable, num_samples: int = 1, replacement: bool = False, name: Name = None
) -> Variable:
    return frozen(new_op("multinomial", {"X": x}, num_samples=num_samples, replacement=replacement))
