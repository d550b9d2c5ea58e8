"""Interpolation, sampling at grids, rearrangement, and the small parts of attention layers."""

import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case
from tests.recorder.cases.convolution import image

RANKS = {"nearest": 2, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def interpolation(draw, method, version, rank=None, **options):
    rank, layout = rank or RANKS[method], draw.choice("NCHW", "NHWC")
    return Op(
        f"{method}_interp{version}",
        X=image(draw, 2, draw.shape(rank, 3, 5), layout),
        interp_method=method,
        data_layout=layout,
        align_corners=draw.choice(False, False, True),
        align_mode=draw.int(0, 2),
        grad="X",
        paddle=PADDLE_2 if version or method == "linear" else FLUID,
        **options,
    )


def sizes(draw, count):
    return draw.ints(count, low=1, high=8, dtype="int32")


@case
def resizing(draw):
    for method, rank in RANKS.items():
        stated = dict(zip(("out_w", "out_h", "out_d"), draw.shape(rank, 1, 7)))
        yield interpolation(draw, method, "", **stated)
        yield interpolation(draw, method, "_v2", scale=[draw.float(0.5, 2) for _ in range(rank)])
    yield interpolation(draw, "nearest", "", scale=2.0)
    yield interpolation(draw, "nearest", "_v2", rank=3, scale=[1.5, 2.0, 0.7])


@case
def bytes_are_truncated(draw):
    for method, rank in [("bilinear", 2), ("trilinear", 3)]:
        x = draw.ints(1, 2, *[3] * rank, low=200, high=203, dtype="uint8")
        yield Op(f"{method}_interp", X=x, interp_method=method, out_d=4, out_h=7, out_w=11)


@case
def sizes_as_tensors(draw):
    yield interpolation(draw, "bilinear", "", OutSize=sizes(draw, 2), scale=2.0)
    yield interpolation(draw, "nearest", "", Scale=draw.floats(1, low=0.5, high=2))
    yield interpolation(draw, "bilinear", "_v2", SizeTensor=[sizes(draw, 1), sizes(draw, 1)])
    yield interpolation(draw, "bicubic", "_v2", OutSize=sizes(draw, 2))
    yield interpolation(draw, "nearest", "_v2", Scale=draw.floats(1, low=0.5, high=2))


@case
def grids(draw):
    shape = np.array([2, 1, 3, 4], "int32")
    yield Op("affine_grid", Theta=draw.floats(2, 2, 3), OutputShape=shape, grad="Theta")
    options = {"align_corners": False, "grad": "Theta", "paddle": PADDLE_2}
    yield Op("affine_grid", Theta=draw.floats(2, 3, 4), output_shape=[2, 1, 2, 1, 3], **options)
    grid = draw.floats(2, 3, 4, 2, low=-1.4, high=1.4)
    yield Op("grid_sampler", X=draw.floats(2, 2, 3, 4), Grid=grid, grad="X Grid")
    for rank, mode, padding in [
        (2, "bilinear", "reflection"),
        (2, "nearest", "border"),
        (3, "bilinear", draw.choice("zeros", "border", "reflection")),
    ]:
        yield Op(
            "grid_sampler",
            X=draw.floats(2, 2, *draw.shape(rank, 2, 4)),
            Grid=draw.floats(2, *draw.shape(rank, 2, 4), rank, low=-3, high=3),
            mode=mode,
            padding_mode=padding,
            align_corners=draw.bool(),
            grad="X Grid",
            paddle=PADDLE_2,
        )


@case
def shuffles(draw):
    x = draw.floats(2, 4, 2, 4)
    yield Op("pixel_shuffle", X=x, upscale_factor=2, grad="X")
    yield Op("space_to_depth", X=x, blocksize=2, grad="X")
    yield Op("shuffle_channel", X=draw.floats(1, 6, 2, 1), group=2)
    # Fluid's gradient repeats the shuffle, which undoes it only if the groups form a square.
    yield Op("shuffle_channel", X=x, group=2, grad="X")
    yield Op("temporal_shift", X=draw.floats(6, 5, 1, 2), seg_num=3, shift_ratio=0.3, grad="X")
    last = {"data_format": "NHWC", "grad": "X", "paddle": PADDLE_2}
    yield Op("pixel_shuffle", X=draw.floats(1, 2, 3, 8), upscale_factor=2, **last)
    yield Op("pixel_unshuffle", X=x, downscale_factor=2, **last)
    yield Op("pixel_unshuffle", X=x, downscale_factor=2, grad="X", paddle=PADDLE_2)
    yield Op("channel_shuffle", X=draw.floats(1, 2, 1, 6), groups=3, **last)
    yield Op("temporal_shift", X=x, seg_num=2, **last)


@case
def columns(draw):
    window = {"kernel_sizes": [2, 3], "strides": [2, 1], "dilations": [2, 1], "grad": "X"}
    yield Op("unfold", X=draw.floats(2, 2, 4, 4), paddings=[1, 0, 0, 2], **window)
    x = draw.floats(2, 12, 4)
    yield Op("fold", X=x, output_sizes=[4, 4], paddings=[1, 0, 1, 0], paddle=PADDLE_2, **window)


@case
def addressing(draw):
    yield Op("add_position_encoding", X=draw.floats(2, 3, 2), alpha=0.5, beta=2.0, grad="X")
    yield Op("add_position_encoding", X=draw.sequences([3, 0, 2], 6), grad="X")
    yield Op("conv_shift", X=draw.floats(2, 5), Y=draw.floats(2, 3), grad="X Y")
    yield Op("similarity_focus", X=draw.floats(2, 3, 4, 3), axis=draw.int(1, 4), indexes=[0, 2])
