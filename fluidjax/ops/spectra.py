"""Fourier transforms, and the framing of signals."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.registry import op

Normalization: TypeAlias = Literal["forward", "backward", "ortho"]


@op("fft_c2c")
def fft_c2c(x: Array, *, axes: Sequence[int], normalization: Normalization, forward: bool) -> Array:
    return (jnp.fft.fftn if forward else jnp.fft.ifftn)(x, axes=axes, norm=normalization)


def _opposite(normalization: Normalization) -> str:
    """What gives the same scale when a transform is computed as its conjugate's opposite."""
    return {"forward": "backward", "backward": "forward", "ortho": "ortho"}[normalization]


@op("fft_r2c")
def fft_r2c(
    x: Array, *, axes: Sequence[int], normalization: Normalization, forward: bool, onesided: bool
) -> Array:
    transform = jnp.fft.rfftn if onesided else jnp.fft.fftn
    if forward:
        return transform(x, axes=axes, norm=normalization)
    return transform(x, axes=axes, norm=_opposite(normalization)).conj()


@op("fft_c2r")
def fft_c2r(
    x: Array,
    *,
    axes: Sequence[int],
    normalization: Normalization,
    forward: bool,
    last_dim_size: int = 0,
) -> Array:
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size or 2 * (x.shape[axes[-1]] - 1)]
    if forward:
        return jnp.fft.irfftn(x.conj(), sizes, axes, _opposite(normalization))
    return jnp.fft.irfftn(x, sizes, axes, normalization)


def _frame_places(count: int, frame_length: int, hop_length: int) -> np.ndarray:
    return np.arange(count)[:, None] * hop_length + np.arange(frame_length)


@op("frame")
def frame(x: Array, *, frame_length: int, hop_length: int, axis: Literal[0, -1] = -1) -> Array:
    """The result starts with (frame, sample) for axis 0, and ends in (sample, frame) for -1."""
    if not 0 < frame_length <= x.shape[axis]:
        raise ValueError(f"a frame of {frame_length} does not fit into {x.shape[axis]} samples")
    count = 1 + (x.shape[axis] - frame_length) // hop_length
    places = _frame_places(count, frame_length, hop_length)
    return x[places] if axis == 0 else x[..., places.T]


@op("overlap_add")
def overlap_add(x: Array, *, hop_length: int, axis: Literal[0, -1] = -1) -> Array:
    count, frame_length = x.shape[:2] if axis == 0 else x.shape[:-3:-1]
    places = _frame_places(count, frame_length, hop_length)
    length = (count - 1) * hop_length + frame_length
    if axis == 0:
        return jnp.zeros((length, *x.shape[2:]), x.dtype).at[places].add(x)
    return jnp.zeros((*x.shape[:-2], length), x.dtype).at[..., places.T].add(x)


@op("stft", inputs="X Window")
def stft(
    x: Array, window: Array, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Array:
    frames = frame(x, frame_length=n_fft, hop_length=hop_length) * window[:, None]
    scale: Normalization = "ortho" if normalized else "backward"
    return fft_r2c(frames, axes=[-2], normalization=scale, forward=True, onesided=onesided)
