"""Boxes laid out over the cells of a feature map. Only the inputs' shapes matter."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.detection.geometry import around
from fluidjax.ops.registry import op


def cell_grid(height: int, width: int, dtype: Any) -> Array:
    """The (x, y) of each cell, as [height, width, 2]."""
    columns, rows = jnp.meshgrid(jnp.arange(width, dtype=dtype), jnp.arange(height, dtype=dtype))
    return jnp.stack([columns, rows], axis=-1)


def _steps(features: Array, image: Array, step_w: float, step_h: float) -> tuple[float, float]:
    if step_w and step_h:
        return step_w, step_h
    return image.shape[3] / features.shape[3], image.shape[2] / features.shape[2]


def _tile(features: Array, steps: Sequence[float], offset: float, boxes: Any) -> Array:
    """Put a copy of `boxes` in each cell."""
    cells = cell_grid(features.shape[2], features.shape[3], features.dtype)
    centers = (cells + offset) * jnp.asarray(steps, features.dtype)
    return jnp.tile(centers, 2)[:, :, None] + np.asarray(boxes, features.dtype).reshape(-1, 4)


def _with_variances(boxes: Array, variances: Sequence[float]) -> tuple[Array, Array]:
    return boxes, jnp.broadcast_to(np.asarray(variances, boxes.dtype), boxes.shape)


def _image_extent(image: Array, dtype: Any) -> Array:
    return jnp.asarray([image.shape[3], image.shape[2]] * 2, dtype)


@op("prior_box", inputs="Input Image", outputs="Boxes Variances")
def prior_box(
    features: Array,
    image: Array,
    *,
    min_sizes: Sequence[float],
    variances: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Array, Array]:
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise ValueError(f"{len(max_sizes)} max_sizes do not pair with {len(min_sizes)} min_sizes")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]

    sizes = []
    for index, side in enumerate(min_sizes):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            large = math.sqrt(side * max_sizes[index])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (large, large))
        sizes += shapes

    steps = _steps(features, image, step_w, step_h)
    boxes = _tile(features, steps, offset, around(0, np.array(sizes)))
    boxes /= _image_extent(image, boxes.dtype)
    return _with_variances(jnp.clip(boxes, 0, 1) if clip else boxes, variances)


@op("density_prior_box", inputs="Input Image", outputs="Boxes Variances")
def density_prior_box(
    features: Array,
    image: Array,
    *,
    variances: Sequence[float],
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    densities: Sequence[int] = (),
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Array, Array]:
    if len(fixed_sizes) != len(densities):
        raise ValueError(
            f"{len(fixed_sizes)} fixed_sizes do not pair with {len(densities)} densities"
        )
    steps = _steps(features, image, step_w, step_h)
    span = int(np.asarray(steps, features.dtype).sum() / 2)
    priors = []
    for side, density in zip(fixed_sizes, densities, strict=True):
        shifts = (np.arange(density) + 0.5) * (span // density) - span / 2
        for root, y, x in itertools.product(np.sqrt(fixed_ratios), shifts, shifts):
            priors.append(around(np.array([x, y]), np.array([side * root, side / root])))

    boxes = _tile(features, steps, offset, priors) / _image_extent(image, features.dtype)
    boxes = jnp.clip(boxes, 0, 1) if clip else _pull_in(boxes)
    return _with_variances(boxes.reshape(-1, 4) if flatten_to_2d else boxes, variances)


def _pull_in(boxes: Array) -> Array:
    return jnp.concatenate([jnp.maximum(boxes[..., :2], 0), jnp.minimum(boxes[..., 2:], 1)], -1)


@op("anchor_generator", inputs="Input", outputs="Anchors Variances")
def anchor_generator(
    features: Array,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Array, Array]:
    steps = np.asarray(stride, features.dtype)
    ratios = np.asarray(aspect_ratios, features.dtype)
    widths = np.floor(np.sqrt(steps.prod() / ratios) + 0.5)
    bases = np.stack([widths, np.floor(widths * ratios + 0.5)], axis=-1)
    sizes = bases[:, None] * (np.asarray(anchor_sizes)[:, None] / steps)
    anchors = _tile(features, stride, 0, around(offset * (steps - 1), sizes - 1))
    return _with_variances(anchors, variances)
