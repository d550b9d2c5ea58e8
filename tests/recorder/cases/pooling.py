import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case
from tests.recorder.cases.convolution import image


def with_ties(x):
    return np.round(x * 2)


@case
def windows(draw):
    for layout, kind, paddle in [
        ("NCHW", "max", FLUID),
        ("NHWC", "avg", FLUID),
        ("NHWC", "max", PADDLE_2),
        ("NCHW", "avg", PADDLE_2),
        ("NCDHW", "avg", FLUID),
        ("NDHWC", "max", FLUID),
        ("NDHWC", "avg", PADDLE_2),
    ]:
        rank = len(layout) - 2
        yield Op(
            f"pool{rank}d",
            X=with_ties(image(draw, 2, draw.shape(rank, 4, 7), layout)),
            pooling_type=kind,
            ksize=draw.shape(rank, 3, 5),
            strides=draw.shape(rank, 1, 3),
            paddings=draw.shape(rank * draw.choice(1, 2), 0, 2),
            padding_algorithm=draw.choice("EXPLICIT", "EXPLICIT", "SAME", "VALID"),
            ceil_mode=draw.bool(),
            exclusive=draw.bool(),
            data_format=layout,
            grad="X",
            paddle=paddle,
        )


@case
def overhang(draw):
    x, window = draw.floats(1, 1, 4, 6), {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1]}
    window.update(pooling_type="avg", ceil_mode=True, exclusive=False)
    for paddle in (FLUID, PADDLE_2):
        yield Op("pool2d", X=x, grad="X", paddle=paddle, **window)


@case
def tiles(draw):
    for layout in ("NCHW", "NHWC"):
        x, tile = with_ties(image(draw, 2, [5, 6], layout)), [2, draw.int(2, 4)]
        options = {"pooling_type": "max", "data_format": layout, "grad": "X"}
        yield Op("pool2d", X=x, ksize=tile, strides=tile, **options)
        yield Op("pool2d", X=x, ksize=[1, 1], global_pooling=True, **options)


@case
def adaptive(draw):
    options = {"pooling_type": "avg", "adaptive": True, "grad": "X"}
    yield Op("pool2d", X=draw.floats(2, 2, 5, 7), ksize=draw.shape(2, 2, 8), **options)
    for paddle in (FLUID, PADDLE_2):
        x = draw.floats(1, 1, 2, 3)
        yield Op("pool2d", X=x, ksize=[1, 1], global_pooling=True, paddle=paddle, **options)
    x, bins = draw.floats(2, 4, 6, 2), np.array([2, 3])
    yield Op("pool2d", X=x, ksize=bins, data_format="NHWC", paddle=PADDLE_2, **options)


@case
def with_index(draw):
    for rank in (2, 3):
        op, x = f"max_pool{rank}d_with_index", with_ties(draw.floats(1, 2, *[5] * rank))
        window = {"strides": draw.shape(rank, 1, 4), "paddings": draw.shape(rank, 0, 2)}
        yield Op(op, X=x, ksize=draw.shape(rank, 2, 4), grad="X", **window)
        yield Op(op, X=x, ksize=draw.shape(rank, 1, 5), adaptive=True, grad="X", paddle=PADDLE_2)


@case
def unpooling(draw):
    x, indices = draw.floats(2, 2, 2, 3), draw.ints(2, 2, 2, 3, high=24, dtype="int32")
    options = {"X": x, "Indices": indices, "ksize": [2, 2], "strides": [2, 2], "grad": "X"}
    yield Op("unpool", unpooling_type="max", **options)
    yield Op("unpool", unpooling_type="max", output_size=[5, 7], paddle=PADDLE_2, **options)
    options.update(X=x[None], Indices=indices[None], ksize=[2, 2, 2], strides=[2, 2, 2])
    yield Op("unpool3d", output_size=[4, 4, 6], paddle=PADDLE_2, **options)


@case
def pyramids(draw):
    for kind in ("max", "avg"):
        yield Op("spp", X=draw.floats(2, 2, 7, 8), pyramid_height=3, pooling_type=kind, grad="X")
