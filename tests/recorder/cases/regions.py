"""Ops that read a feature map within boxes, or at learnt offsets."""

import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case

COUNTS = [3, 0, 2]


def rois(draw, whole=False):
    """Boxes for a map of 7 by 9 at half scale, some of them over its edge."""
    corner = draw.floats(sum(COUNTS), 2, low=-3, high=10)
    boxes = np.hstack([corner, corner + draw.floats(sum(COUNTS), 2, low=0.5, high=14)])
    return np.round(boxes) if whole else boxes


def pooling(draw, op_type, paddle, channels=2, whole=False, **arguments):
    """Fluid 1.8 is told each box's image by a LoD, and Paddle 2 by counts."""
    boxes = rois(draw, whole)
    defaults = {
        "X": draw.ints(3, channels, 7, 9, low=-32, high=32).astype("float32") / 16,
        "ROIs": draw.ragged(boxes, COUNTS) if paddle == FLUID else boxes,
        "RoisNum": None if paddle == FLUID else np.array(COUNTS, "int32"),
        "pooled_height": draw.choice(2, 3, 7),
        "pooled_width": draw.choice(1, 3, 5),
        "spatial_scale": 0.5,
        "grad": "X",
    }
    return Op(op_type, paddle=paddle, **{**defaults, **arguments})


@case
def roi_align(draw):
    offsets = np.cumsum([0, *COUNTS])
    yield pooling(draw, "roi_align", FLUID, sampling_ratio=-1, whole=draw.bool())
    yield pooling(draw, "roi_align", FLUID, sampling_ratio=2, RoisLod=offsets)
    # Paddle's CPU gradient widens an aligned box to one pixel, as its forward pass does not.
    aligned = {"aligned": True, "sampling_ratio": draw.choice(0, 3)}
    yield pooling(
        draw, "roi_align", PADDLE_2, ROIs=rois(draw) + np.float32([0, 0, 2, 2]), **aligned
    )
    yield pooling(draw, "roi_align", PADDLE_2, ROIs=rois(draw) / 8, grad="", **aligned)


@case
def roi_pool(draw):
    tied = draw.ints(3, 2, 7, 9, low=-3, high=3).astype("float32")
    yield pooling(draw, "roi_pool", FLUID, X=tied, whole=True, outputs="Out Argmax")
    yield pooling(draw, "roi_pool", PADDLE_2, spatial_scale=draw.choice(0.5, 1.0))


@case
def psroi_pool(draw):
    for paddle in (FLUID, PADDLE_2):
        bins = {"pooled_height": 3, "pooled_width": draw.choice(1, 2), "output_channels": 2}
        yield pooling(draw, "psroi_pool", paddle, 6 * bins["pooled_width"], **bins)


@case
def prroi_pool(draw):
    yield pooling(draw, "prroi_pool", FLUID, grad="")
    counts = np.array(COUNTS)
    yield pooling(draw, "prroi_pool", FLUID, ROIs=rois(draw), BatchRoINums=counts, grad="X ROIs")


@case
def roi_perspective_transform(draw):
    square = np.array([0, 0, 12, 0, 12, 9, 0, 9], "float32")
    quads = square + draw.floats(3, 8, low=-3, high=3) + draw.floats(3, 1, low=-2, high=6)
    quads[0] = square
    yield Op(
        "roi_perspective_transform",
        X=draw.floats(2, 2, 7, 9),
        ROIs=draw.ragged(quads, [2, 1]),
        transformed_height=draw.int(2, 5),
        transformed_width=draw.int(3, 9),
        spatial_scale=0.5,
        grad="X",
    )


@case
def deformable_conv(draw):
    for op_type, paddle in [
        ("deformable_conv", FLUID),
        ("deformable_conv", PADDLE_2),
        ("deformable_conv_v1", FLUID),
    ]:
        groups, shifted = draw.choice(1, 2), draw.choice(1, 2)
        strides, paddings, dilations = draw.shape(2, 1, 3), draw.shape(2, 0, 3), [1, draw.int(1, 3)]
        geometry = zip((4, 5), (3, 2), strides, paddings, dilations)
        outputs = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in geometry]
        offsets = draw.floats(2, shifted * 12, *outputs, low=-2, high=2)
        offsets[0] = 0  # As at the start of training, where every tap is on a kink.
        modulated = op_type == "deformable_conv"
        yield Op(
            op_type,
            Input=draw.floats(2, 4, 4, 5),
            Offset=offsets,
            Mask=draw.floats(2, shifted * 6, *outputs) if modulated else None,
            Filter=draw.floats(2, 4 // groups, 3, 2),
            strides=strides,
            paddings=paddings,
            dilations=dilations,
            groups=groups,
            deformable_groups=shifted,
            im2col_step=1,
            grad="Input Offset Filter" + " Mask" * modulated,
            paddle=paddle,
        )


@case
def deformable_psroi_pooling(draw):
    for no_trans, group in [(False, [2, 1]), (True, [1, 1])]:
        yield Op(
            "deformable_psroi_pooling",
            Input=draw.floats(3, 2 * group[0], 7, 9),
            ROIs=draw.ragged(rois(draw), COUNTS),
            Trans=draw.floats(5, draw.choice(2, 4), 2, 2),
            no_trans=no_trans,
            spatial_scale=0.5,
            output_dim=2,
            group_size=group,
            pooled_height=draw.int(2, 5),
            pooled_width=3,
            part_size=[2, 2],
            sample_per_part=draw.int(1, 4),
            trans_std=0.2,
            grad="Input" if no_trans else "Input Trans",
        )
