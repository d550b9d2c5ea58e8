"""Which image a box belongs to: from a LoD, or from the counts that Paddle 2 passes instead."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from fluidjax.ops.checks import check
from fluidjax.ops.rows import as_ragged
from fluidjax.ops.versions import PADDLE_2_4
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable
from fluidjax.values.ragged import values_of

Host: TypeAlias = NDArray[Any]
Counted: TypeAlias = tuple[Ragged | Array, Ragged | Array, Array]


def check_images(boxes: Ragged, images: int) -> None:
    """Fail unless `boxes` has one sequence for each image."""
    real = boxes.offsets[-2][-1] if len(boxes.offsets) > 1 else boxes.count
    _check_count(boxes.num_sequences if real is None else real, images)


def _check_count(count: Any, images: int) -> None:
    if not (is_comparable(count) and is_comparable(images)):
        count = jnp.asarray(count)  # open sizes that are spelt differently may still be equal
    check(count == images, f"the boxes belong to {{}} images, but the batch has {images}", count)


def locate(
    boxes: Ragged | Array, images: int, counts: Array | None = None
) -> tuple[Array, Array, Array]:
    """The boxes with zeros for padding, the image of each, and whether each is real."""
    rows = as_ragged(boxes)
    if counts is not None:
        _check_count(counts.size, images)
        check(counts >= 0, "an image cannot have {} boxes", counts)
        total = counts.sum()
        check(total == rows.num_rows, "{} boxes are counted, but {} given", total, rows.num_rows)
        owners = jnp.searchsorted(jnp.cumsum(counts), jnp.arange(rows.capacity), side="right")
    elif rows.offsets:
        check_images(rows, images)
        owners = rows.sequence_ids
    else:
        raise ValueError("the boxes need a LoD, or their number in each image")
    return rows.masked(), jnp.minimum(owners, images - 1).astype(np.int32), rows.mask


def per_box(boxes: Ragged | Array, values: Array) -> Ragged | Array:
    """Wrap one row per box in the padding of `boxes`, without their LoD."""
    return boxes.without_lod().with_values(values) if isinstance(boxes, Ragged) else values


def split_images(x: Any, counts: Host | None = None) -> list[Host]:
    """The rows of each image, on the host."""
    rows = np.asarray(values_of(x))
    if counts is not None:
        offsets = Ragged.from_lengths(rows, counts.ravel().tolist()).offsets
    elif isinstance(x, Ragged) and x.offsets:
        offsets = x.offsets
    else:
        raise ValueError("the boxes need a LoD, or their number in each image")
    return [rows[start:end] for start, end in itertools.pairwise(offsets[-1])]


def zip_images(*inputs: Any) -> Iterable[tuple[Host, ...]]:
    """The inputs image by image. A ragged one gives a sequence, and a dense one a row."""
    columns = [split_images(x) if isinstance(x, Ragged) else x for x in inputs]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"the inputs differ in their number of images: {list(map(len, columns))}")
    return zip(*columns, strict=True)


def join_images(parts: Sequence[Host], dtype: Any = None) -> Ragged:
    """One sequence per image."""
    values = np.concatenate(parts, dtype=dtype, casting="unsafe")
    return Ragged.from_lengths(values, [len(part) for part in parts])


def counted(boxes: Ragged, details: Ragged, paddle_version: int) -> Counted:
    """Two results with a row for each box, and the boxes of each image. 2.4 dropped their LoD."""
    if paddle_version < PADDLE_2_4:
        return boxes, details, boxes.lengths
    return boxes.values, details.values, boxes.lengths
