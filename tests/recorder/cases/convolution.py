import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case


def image(draw, channels, sizes, layout, **options):
    shape = [2, channels, *sizes] if layout[1] == "C" else [2, *sizes, channels]
    return draw.floats(*shape, **options)


def geometry(draw, rank):
    return {
        "strides": draw.shape(rank, 1, 3),
        "paddings": draw.shape(rank * draw.choice(1, 2), 0, 2),
        "dilations": draw.shape(rank, 1, 3),
        "padding_algorithm": draw.choice("EXPLICIT", "EXPLICIT", "SAME", "VALID"),
    }


@case
def convolutions(draw):
    for op, layout, groups, paddle in [
        ("conv2d", "NCHW", 1, FLUID),
        ("conv2d", "NHWC", 2, FLUID),
        ("conv2d", "NHWC", 1, PADDLE_2),
        ("depthwise_conv2d", "NCHW", 4, FLUID),
        ("depthwise_conv2d", "NHWC", 4, PADDLE_2),
        ("conv3d", "NCDHW", 2, FLUID),
        ("conv3d", "NDHWC", 1, PADDLE_2),
    ]:
        rank = len(layout) - 2
        yield Op(
            op,
            Input=image(draw, 4, draw.shape(rank, 3, 6), layout),
            Filter=draw.floats(4, 4 // groups, *draw.shape(rank, 1, 3)),
            groups=groups,
            data_format=layout,
            grad="Input Filter",
            paddle=paddle,
            **geometry(draw, rank),
        )


@case
def second_gradients(draw):
    for op, rank, groups, paddle in [
        ("conv2d", 2, 1, FLUID),
        ("conv3d", 3, 1, FLUID),
        ("conv2d", 2, 2, PADDLE_2),
        ("conv3d", 3, 1, PADDLE_2),
    ]:
        yield Op(
            op,
            Input=draw.floats(2, 2, *[3] * rank),
            Filter=draw.floats(2, 2 // groups, *[2] * rank),
            groups=groups,
            grad="Input Filter",
            double=True,
            paddle=paddle,
            **geometry(draw, rank),
        )


@case
def transposes(draw):
    for op, rank, groups, paddle in [
        ("conv2d_transpose", 2, 1, FLUID),
        ("conv2d_transpose", 2, 2, PADDLE_2),
        ("depthwise_conv2d_transpose", 2, 2, FLUID),
        ("conv3d_transpose", 3, 2, FLUID),
    ]:
        yield Op(
            op,
            Input=draw.floats(2, 2, *draw.shape(rank, 3, 5)),
            Filter=draw.floats(2, draw.int(1, 3), *draw.shape(rank, 2, 4)),
            groups=groups,
            grad="Input Filter",
            paddle=paddle,
            **geometry(draw, rank),
        )
    x, kernel = draw.floats(1, 3, 3, 2), draw.floats(2, 3, 2, 3)
    shared = {"Input": x, "Filter": kernel, "strides": [2, 3], "data_format": "NHWC"}
    yield Op("conv2d_transpose", output_size=[7, 11], **shared)
    yield Op("conv2d_transpose", output_padding=[1, 2], paddle=PADDLE_2, **shared)
    yield Op("conv2d_transpose", output_size=np.array([6, 10]), paddle=PADDLE_2, **shared)
