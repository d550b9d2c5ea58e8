"""Layers that draw random numbers. A `seed` of 0 leaves the choice to the program's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import Variable, convert_np_dtype_to_dtype_, device_guard
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import Layer, apply
from fluidjax.fluid.layers.tensor import shape_arguments

__all__ = [
    "gaussian_random", "gaussian_random_batch_size_like", "randint", "randn", "random_crop",
    "randperm", "sampling_id", "uniform_random", "uniform_random_batch_size_like",
]  # fmt: skip


def _shape(layer: Layer, shape: Any) -> dict[str, Any]:
    return layer.integers(shape, "shape", "ShapeTensor", "ShapeTensorList", dtype="int64")


def uniform_random(
    shape: Any, dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """Uniform in [min, max)."""
    layer, dtype = Layer("uniform_random"), convert_np_dtype_to_dtype_(dtype)
    sizes = _shape(layer, shape)
    return layer.op("uniform_random", dtype=dtype, min=min, max=max, seed=seed, **sizes)


def gaussian_random(
    shape: Any, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """Normal."""
    attrs = {"mean": mean, "std": std, "seed": seed, "dtype": convert_np_dtype_to_dtype_(dtype)}
    return apply("gaussian_random", **attrs, **shape_arguments(shape))


def _batch_size_like(type: str, input: Variable, dtype: Any, **attrs: Any) -> Variable:
    dtype = convert_np_dtype_to_dtype_(dtype)
    return apply(f"{type}_batch_size_like", Input=input, dtype=dtype, **attrs)


def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """As `uniform_random`, with one size taken from `input`."""
    return _batch_size_like("uniform_random", **locals())


def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
) -> Variable:
    """As `gaussian_random`, with one size taken from `input`."""
    return _batch_size_like("gaussian_random", **locals())


def _draw(
    layer: Layer, type: str, out: Variable, device: str | None, stop_gradient: bool, **attrs: Any
) -> Variable:
    out.stop_gradient = stop_gradient
    with device_guard(device):
        return layer.op(type, Out=out, dtype=out.dtype, **attrs)


def randn(
    shape: Sequence[int],
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Standard normal."""
    layer = Layer("randn", name)
    out = layer.temporary(dtype) if out is None else out
    return _draw(layer, "gaussian_random", out, device, stop_gradient, shape=shape)


def randint(
    low: int,
    high: int | None = None,
    shape: Any = None,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Integers in [low, high), or in [0, low)."""
    low, high = (0, low) if high is None else (low, high)
    if low >= high:
        raise BuildError(f"randint has no integer to draw in [{low}, {high})")
    layer, dtype = Layer("randint", name), dtype or "int64"
    sizes = _shape(layer, [1] if shape is None else shape)
    if out is None:
        out = layer.create_variable(name=name, dtype=dtype) if name else layer.temporary(dtype)
    attrs = {"low": low, "high": high, "seed": seed}
    return _draw(layer, "randint", out, device, stop_gradient, **attrs, **sizes)


def randperm(
    n: int,
    out: Variable | None = None,
    dtype: Any = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Variable:
    """The integers below `n`, shuffled."""
    layer = Layer("randperm")
    out = layer.temporary(dtype) if out is None else out
    return _draw(layer, "randperm", out, device, stop_gradient, n=n, seed=seed)


def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """A column for each row, drawn with that row's probabilities."""
    return apply("sampling_id", X=x, min=min, max=max, seed=seed)


def random_crop(x: Variable, shape: Sequence[int], seed: int | Variable | None = None) -> Variable:
    """For each example, a block of the last axes at a random position."""
    layer, first_seed = Layer("random_crop"), None
    if not isinstance(seed, Variable):
        # From NumPy's global state, so that a script which seeds that is repeatable.
        first_seed = np.random.randint(-(2**16), 2**16) if seed is None else seed
        name = unique_name.generate("random_crop_seed")
        seed = layer.create_variable(name=name, dtype="int64", persistable=True)
    state = {"Seed": seed, "SeedOut": seed, "startup_seed": first_seed}
    return layer.op("random_crop", X=x, shape=shape, **state)
