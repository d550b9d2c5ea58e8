"""Random numbers. They have Fluid's distributions, but not its sequences."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.activations import softmax
from fluidjax.ops.axes import as_matrix
from fluidjax.ops.checks import check
from fluidjax.ops.creation import SHAPE_INPUTS, checked_shape, with_batch_of
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, stated_shape
from fluidjax.values import Ragged
from fluidjax.values.dtypes import FLOAT32, INT64, dtype_of


def _drawn(draw: Callable[[tuple[int]], Array], shape: Sequence[int]) -> Array:
    """Draw a vector, which XLA compiles several times faster than an image, and reshape it."""
    return draw((math.prod(checked_shape(shape)),)).reshape(shape)


@op("uniform_random", inputs="", overrides=SHAPE_INPUTS, shape=stated_shape)
def uniform_random(
    *,
    rng: Array,
    shape: Sequence[int] = (),
    min: float | Array = -1.0,
    max: float | Array = 1.0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    dtype: int = FLOAT32,
) -> Array:
    values = _drawn(lambda n: jax.random.uniform(rng, n, dtype_of(dtype), min, max), shape)
    if diag_num > 0:
        if (diag_num - 1) * (diag_step + 1) >= values.size:
            raise ValueError(f"a diagonal of {diag_num} values does not fit into {list(shape)}")
        diagonal = np.arange(diag_num) * (diag_step + 1)
        return values.ravel().at[diagonal].set(diag_val).reshape(shape)
    return values


@op("uniform_random_batch_size_like", inputs="Input", contents={"Input": "shape"})
def uniform_random_batch_size_like(
    x: Ragged | Array,
    *,
    rng: Array,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    dtype: int = FLOAT32,
) -> Ragged | Array:
    def draw(shape: Sequence[int]) -> Array:
        return uniform_random(
            rng=rng,
            shape=shape,
            min=min,
            max=max,
            diag_num=diag_num,
            diag_step=diag_step,
            diag_val=diag_val,
            dtype=dtype,
        )

    return with_batch_of(x, draw, shape, input_dim_idx, output_dim_idx)


@op("gaussian_random", inputs="", overrides=SHAPE_INPUTS, shape=stated_shape)
def gaussian_random(
    *,
    rng: Array,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    std: float = 1.0,
    dtype: int = FLOAT32,
) -> Array:
    return _drawn(lambda n: mean + std * jax.random.normal(rng, n, dtype_of(dtype)), shape)


@op("gaussian_random_batch_size_like", inputs="Input", contents={"Input": "shape"})
def gaussian_random_batch_size_like(
    x: Ragged | Array,
    *,
    rng: Array,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: int = FLOAT32,
) -> Ragged | Array:
    def draw(shape: Sequence[int]) -> Array:
        return gaussian_random(rng=rng, shape=shape, mean=mean, std=std, dtype=dtype)

    return with_batch_of(x, draw, shape, input_dim_idx, output_dim_idx)


@op("truncated_gaussian_random", inputs="", shape=stated_shape, assumes={"a": -2.0, "b": 2.0})
def truncated_gaussian_random(
    *, rng: Array, shape: Sequence[int], mean: float = 0.0, std: float = 1.0, dtype: int = FLOAT32
) -> Array:
    def draw(length: tuple[int]) -> Array:
        return mean + std * jax.random.truncated_normal(rng, -2, 2, length, dtype_of(dtype))

    return _drawn(draw, shape)


@op("randint", inputs="", overrides=SHAPE_INPUTS, shape=stated_shape)
def randint(
    *, rng: Array, low: int, high: int, shape: Sequence[int] = (), dtype: int = INT64
) -> Array:
    if low >= high:
        raise ValueError(f"there is no integer in [{low}, {high})")
    return jax.random.randint(rng, checked_shape(shape), low, high, dtype_of(dtype))


@op("randperm", inputs="")
def randperm(*, rng: Array, n: int, dtype: int = INT64) -> Array:
    return jax.random.permutation(rng, n).astype(dtype_of(dtype))


@op("bernoulli", rows=ROW_WISE)
def bernoulli(x: Array, *, rng: Array) -> Array:
    return jax.random.bernoulli(rng, x).astype(x.dtype)


@op("poisson", rows=ROW_WISE)
def poisson(x: Array, *, rng: Array) -> Array:
    return jax.random.poisson(rng, lax.stop_gradient(x)).astype(x.dtype)


@op("exponential", rows=ROW_WISE)
def exponential(x: Array, *, rng: Array, lambda_: float = 1.0) -> Array:
    return jax.random.exponential(rng, x.shape, x.dtype) / lambda_


@op("dirichlet", inputs="Alpha")
def dirichlet(alpha: Array, *, rng: Array) -> Array:
    return jax.random.dirichlet(rng, alpha, dtype=alpha.dtype)


@op("multinomial")
def multinomial(x: Array, *, rng: Array, num_samples: int = 1, replacement: bool = False) -> Array:
    check(x >= 0, "a probability is negative")
    possible, needed = (x > 0).sum(-1), 1 if replacement else num_samples
    check(possible >= needed, f"cannot draw {needed} of {{}} possible categories", possible)
    shape = (num_samples, *x.shape[:-1])
    draws = jax.random.categorical(rng, jnp.log(x), shape=shape, replace=replacement)
    return jnp.moveaxis(draws, 0, -1).astype(int)


@op("sampling_id", rows=ROW_WISE)
def sampling_id(x: Array, *, rng: Array, min: float = 0.0, max: float = 1.0) -> Array:
    """For each row, the first column at which the running total passes a uniform draw."""
    draw = jax.random.uniform(rng, (len(x), 1), x.dtype, min, max)
    return jnp.argmax((jnp.cumsum(x, 1) > draw).at[:, -1].set(True), 1).astype(int)


@op("gumbel_softmax", lod="Out")
def gumbel_softmax(
    x: Array, *, rng: Array, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Array:
    soft = softmax((x + jax.random.gumbel(rng, x.shape, x.dtype)) / temperature, axis=axis)
    if not hard:
        return soft
    chosen = jax.nn.one_hot(soft.argmax(axis), x.shape[axis], dtype=x.dtype, axis=axis)
    return chosen + (soft - lax.stop_gradient(soft))


@op("rrelu", outputs="Out Noise", rows=ROW_WISE)
def rrelu(
    x: Array, *, rng: Array, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False
) -> tuple[Array, Array]:
    leak = (
        (lower + upper) / 2 if is_test else jax.random.uniform(rng, x.shape, x.dtype, lower, upper)
    )
    slope = jnp.where(x < 0, leak, 1).astype(x.dtype)
    return slope * x, slope


def _draw_seed(key: Array) -> Array:
    return jax.random.randint(key, (1,), 1, np.iinfo(np.int32).max, np.int32)


@op("seed", inputs="", ignores="deterministic rng_name")
def seed(*, rng: Array, seed: int = 0) -> Array:
    return jnp.asarray([seed], np.int32) if seed else _draw_seed(rng)


def key_of(seed: Array) -> Array:
    return jax.random.key(seed.ravel()[0])


def _advance(seed: Array | None, startup_seed: int) -> tuple[Array, Array]:
    """A key, and the next seed, for an op that carries its own seed from step to step."""
    key, next_key = jax.random.split(key_of(jnp.asarray(startup_seed) if seed is None else seed))
    return key, _draw_seed(next_key).astype(int)


def _random_crop_shape(op: OpSignature) -> OutputSpecs:
    x, sizes = op["X"], op.attrs["shape"]
    return {"Out": Spec((*x.shape[: -len(sizes)], *sizes), x.dtype)} if x.shape else {}


@op(
    "random_crop",
    inputs="X Seed?",
    outputs="Out SeedOut",
    creates_state=True,
    shape=_random_crop_shape,
)
def random_crop(
    x: Array, seed: Array | None = None, *, shape: Sequence[int], startup_seed: int = 0
) -> tuple[Array, Array]:
    """Crop the last axes to `shape`, at another place in each instance."""
    key, next_seed = _advance(seed, startup_seed)
    batch, instance = x.shape[: -len(shape)], x.shape[-len(shape) :]
    slack = np.subtract(instance, shape)
    if slack.min() < 0:
        raise ValueError(f"a crop of {list(shape)} does not fit into {list(instance)}")
    corners = jax.random.randint(key, (math.prod(batch), len(shape)), 0, slack + 1)
    crop = jax.vmap(functools.partial(lax.dynamic_slice, slice_sizes=shape))
    return crop(x.reshape(-1, *instance), corners).reshape(*batch, *shape), next_seed


def _shuffled_shape(op: OpSignature) -> OutputSpecs:
    return {"Out": op["X"], "ShuffleIdx": Spec((-1,), np.int64)}


@op(
    "shuffle_batch",
    inputs="X Seed?",
    outputs="Out ShuffleIdx SeedOut",
    lod="Out",
    creates_state=True,
    shape=_shuffled_shape,
)
def shuffle_batch(
    x: Array, seed: Array | None = None, *, startup_seed: int = 0
) -> tuple[Array, Array, Array]:
    """Row i goes to row `ShuffleIdx[i]`, where rows run over all axes but the last."""
    key, next_seed = _advance(seed, startup_seed)
    rows = jnp.asarray(as_matrix(x, x.ndim - 1))
    places = jax.random.permutation(key, len(rows)).astype(int)
    return rows[jnp.argsort(places)].reshape(x.shape), places, next_seed
