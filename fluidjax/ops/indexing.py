"""Reading and writing at places that another tensor names."""

import math
from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import checked_index, positive_axis
from fluidjax.ops.checks import check, check_index
from fluidjax.ops.reductions import value_range
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise, exact_rows
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.ops.versions import FLUID, FLUID_1_6_2, PADDLE_2_5, PADDLE_3
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable, is_inexact, is_traced, namespace, per_row
from fluidjax.values.ragged import values_of


def _as_vector(index: Array) -> Array:
    """Indices may come as a column."""
    if index.ndim > 2 or index.shape[1:] not in ((), (1,)):
        raise ValueError(f"the indices must be a vector or a column, not of shape {index.shape}")
    return index.ravel() if index.ndim else index


def _checked(index: Array, size: int, paddle_version: int) -> Array:
    return checked_index(index, size, from_end=paddle_version >= PADDLE_3)


def _take(x: Array, index: Array, axis: int, paddle_version: int) -> Array:
    index = _checked(index, x.shape[positive_axis(axis, x.ndim)], paddle_version)
    return namespace(x, index).take(x, index, axis, mode="clip")


def _last_mentions(rows: Array, size: int) -> Array:
    """For each of `rows`, the position of its last occurrence. Rows past `size` do not count."""
    positions = jnp.arange(rows.shape[0], dtype=np.int32)
    return jnp.zeros(size, np.int32).at[rows].max(positions, mode="drop")[rows]


@op("gather", inputs="X Index", overrides={"axis": "Axis"}, folds=True)
def gather(
    x: Ragged | Array,
    index: Ragged | Array,
    *,
    axis: int = 0,
    overwrite: bool = True,
    paddle_version: int = FLUID,
) -> Ragged | Array:
    """Until 2.5, `overwrite` gives a row that is read twice the gradient of its last reading."""
    table, rows = values_of(x), _as_vector(values_of(index))
    if positive_axis(axis, table.ndim):
        return _take(exact_rows(x), _as_vector(exact_rows(index)), axis, paddle_version)
    size = x.num_rows if isinstance(x, Ragged) else table.shape[0]
    if paddle_version >= PADDLE_3:
        rows = namespace(rows, size).where((rows < 0) & (rows >= -size), rows + size, rows)
    inside = (rows >= 0) & (rows < size)
    if isinstance(index, Ragged):
        inside, rows = inside | ~index.mask, jnp.where(index.mask, rows, table.shape[0])
    check(inside, "index {} is outside the range [0, {})", rows, size)
    out = namespace(table, rows).take(table, rows, 0, mode="clip")
    if (
        overwrite
        and paddle_version < PADDLE_2_5
        and is_inexact(out)
        and is_traced(out)
        and rows.ndim
    ):
        is_last = _last_mentions(rows, table.shape[0]) == jnp.arange(rows.shape[0])
        out = jnp.where(per_row(is_last, out), out, lax.stop_gradient(out))
    if isinstance(index, Ragged):
        return index.without_lod().with_values(index.with_values(out).masked(out.dtype.type(0)))
    return out


@op("index_select", inputs="X Index", rows=RowWise(when=lambda x, _, *, dim: dim % x.ndim != 0))
def index_select(x: Array, index: Array, *, dim: int = 0, paddle_version: int = FLUID) -> Array:
    return _take(x, _as_vector(index), dim, paddle_version)


def _coordinates(x: Array, index: Array, paddle_version: int) -> tuple[Array, ...]:
    """The last axis of `index`, as one array for each leading axis of `x`."""
    if index.shape[-1] > x.ndim:
        raise ValueError(f"{index.shape[-1]} coordinates are too many for {x.ndim} dimensions")
    sizes = enumerate(x.shape[: index.shape[-1]])
    return tuple(_checked(index[..., axis], size, paddle_version) for axis, size in sizes)


@op("gather_nd", inputs="X Index", lod="Out")
def gather_nd(x: Array, index: Array, *, paddle_version: int = FLUID) -> Array:
    if index.shape[-1] == 0:
        return jnp.broadcast_to(x, index.shape[:-1] + x.shape)
    return jnp.asarray(x)[_coordinates(x, index, paddle_version)]


@op("scatter_nd_add", inputs="X Index Updates", lod="Out")
def scatter_nd_add(x: Array, index: Array, updates: Array, *, paddle_version: int = FLUID) -> Array:
    updates = updates.reshape(index.shape[:-1] + x.shape[index.shape[-1] :])
    if index.shape[-1] == 0:
        return x + updates.sum(tuple(range(index.ndim - 1)), x.dtype)
    return jnp.asarray(x).at[_coordinates(x, index, paddle_version)].add(updates)


def _overwrite(x: Array, rows: Array, updates: Array) -> Array:
    """Write `updates` to `rows`, in order. XLA alone would let any of the repeats win.

    As in Paddle, an update that a later one overwrites still receives that row's gradient.
    """
    written = lax.stop_gradient(jnp.asarray(updates)[_last_mentions(rows, x.shape[0])])
    out = jnp.asarray(x).at[rows].set(written)
    return with_gradient_of(out, out.at[rows].add(updates)) if is_inexact(x) else out


@op("scatter", inputs="X Ids Updates")
def scatter(
    x: Array, ids: Array, updates: Array, *, overwrite: bool = True, paddle_version: int = FLUID
) -> Array:
    """Without `overwrite`, each named row becomes the sum of its updates."""
    rows = _checked(_as_vector(ids), x.shape[0], paddle_version).ravel()
    updates = updates[: rows.shape[0]] if ids.ndim else updates
    updates = updates.reshape(rows.shape[0], *x.shape[1:])
    if overwrite:
        return _overwrite(x, rows, updates)
    return jnp.asarray(x).at[rows].set(0).at[rows].add(updates)


@op("index_add", inputs="X Index AddValue", lod="Out")
def index_add(
    x: Array, index: Array, value: Array, *, axis: int = 0, paddle_version: int = FLUID
) -> Array:
    axis = positive_axis(axis, x.ndim)
    place = (slice(None),) * axis + (_checked(index, x.shape[axis], paddle_version),)
    return jnp.asarray(x).at[place].add(value)


@op("index_put", inputs="x indices* value", outputs="out", lod="out")
def index_put(x: Array, indices: list[Array], value: Array, *, accumulate: bool = False) -> Array:
    if len(indices) == 1 and indices[0].dtype == bool and value.size == 1:
        mask, value = per_row(indices[0], x), value.reshape(())
        return jnp.where(mask, x + value if accumulate else value, x)
    # A mask decides a shape here, so JAX's error asks the bridge for its value.
    places = [p for i in indices for p in (jnp.nonzero(i) if i.dtype == bool else (i,))]
    sizes, rest = x.shape[: len(places)], x.shape[len(places) :]
    places = [checked_index(p, n, from_end=True) for p, n in zip(places, sizes, strict=True)]
    rows = jnp.ravel_multi_index(places, sizes, mode="clip")
    table = jnp.reshape(x, (math.prod(sizes), *rest))
    updates = jnp.broadcast_to(value, rows.shape + rest).reshape(rows.size, *rest)
    if accumulate:
        return table.at[rows.ravel()].add(updates).reshape(x.shape)
    return _overwrite(table, rows.ravel(), updates).reshape(x.shape)


@op("index_sample", inputs="X Index", rows=RowWise("X Index"), lod={"Out": "Index"})
def index_sample(x: Array, index: Array) -> Array:
    return jnp.take_along_axis(x, checked_index(index, x.shape[1]), 1, mode="clip")


def _flat_places(x: Array, index: Array, axis: int) -> Array:
    """For each entry of `index`, its own place in `x`, but for the coordinate along `axis`."""
    axis = positive_axis(axis, x.ndim)
    message = "the indices must not be larger than the input along the other axes"
    for each, (size, whole) in enumerate(zip(index.shape, x.shape, strict=True)):
        if each != axis and not is_comparable(whole - size):
            check(jnp.asarray(size) <= whole, message)
        elif each != axis and size > whole:
            raise ValueError(message)
    places = list(jnp.indices(index.shape, index.dtype, sparse=True))
    places[axis] = checked_index(index, x.shape[axis], from_end=True)
    flat = jnp.zeros((), index.dtype)
    for place, size in zip(places, x.shape, strict=True):
        flat = flat * size + jnp.clip(place, 0, size - 1)
    return flat


@op("take_along_axis", inputs="Input Index", outputs="Result")
def take_along_axis(x: Array, index: Array, *, axis: int) -> Array:
    return jnp.ravel(x)[_flat_places(x, index, axis)]


@op("put_along_axis", inputs="Input Index Value", outputs="Result", lod="Result")
def put_along_axis(
    x: Array,
    index: Array,
    value: Array,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"] = "assign",
    include_self: bool = True,
) -> Array:
    places, flat = _flat_places(x, index, axis).ravel(), jnp.ravel(x)
    updates = jnp.ravel(value[tuple(map(slice, index.shape))])
    if reduce == "assign":
        return _overwrite(flat, places, updates).reshape(x.shape)
    hits = jnp.zeros_like(flat).at[places].add(1)
    if reduce in ("add", "mean"):
        out = jnp.where(include_self | (hits == 0), flat, 0).at[places].add(updates)
        out = out if reduce == "add" else out / jnp.maximum(hits + include_self, 1)
    elif reduce in ("mul", "multiply"):
        out = _multiply_at(jnp.where(include_self | (hits == 0), flat, 1), places, updates)
    else:
        start = flat if include_self else flat.at[places].set(value_range(x)[reduce == "amin"])
        out = start.at[places].max(updates) if reduce == "amax" else start.at[places].min(updates)
    return out.astype(x.dtype).reshape(x.shape)


def _multiply_at(x: Array, places: Array, factors: Array) -> Array:
    """`x.at[places].multiply(factors)`, which JAX cannot differentiate if places repeat."""
    order = jnp.argsort(places)
    places = places[order]

    def combine(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return right[0], jnp.where(left[0] == right[0], left[1], 1) * right[1]

    _, products = lax.associative_scan(combine, (places, factors[order]))
    ends = jnp.where(jnp.append(places[1:] != places[:-1], True), places, x.shape[0])
    return x * jnp.ones_like(x).at[ends].set(products, mode="drop")


@op("repeat_interleave", overrides={"repeats": "RepeatsTensor"}, lod="Out", ignores="output_size")
def repeat_interleave(x: Array, *, repeats: Sequence[int] = (0,), dim: int = 0) -> Array:
    if min(repeats, default=0) < 0:
        raise ValueError(f"cannot repeat a negative number of times: {list(repeats)}")
    return jnp.repeat(x, repeats[0] if len(repeats) == 1 else np.asarray(repeats), dim)


@op("where", inputs="Condition X Y", rows=RowWise("Condition X Y"), lod={"Out": "X"}, folds=True)
def where(condition: Array, x: Array, y: Array) -> Array:
    return namespace(condition, x, y).where(condition, x, y)


@op("multiplex", inputs="Ids X*", rows=RowWise("Ids X"), lod="")
def multiplex(ids: Array, xs: list[Array]) -> Array:
    return jnp.stack(xs)[checked_index(ids.ravel(), len(xs)), jnp.arange(xs[0].shape[0])]


@op("shard_index", rows=ROW_WISE)
def shard_index(
    x: Array,
    *,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    paddle_version: int = FLUID,
) -> Array:
    check_index(x, index_num, "index")
    check_index(shard_id, nshards, "shard")
    size = index_num // nshards if paddle_version < FLUID_1_6_2 else -(-index_num // nshards)
    shard, local = jnp.divmod(x, size)
    return jnp.where(shard == shard_id, local, ignore_value)
