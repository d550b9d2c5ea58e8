"""Ops that divide, or take a root or a logarithm, on rows of zeros and on saturated values."""

import numpy as np

from tests.recorder import PADDLE_2, Op, case


def with_zero_row(draw, *shape):
    x = draw.floats(*shape)
    x[0] = 0
    return x


@case
def lengths(draw):
    x = with_zero_row(draw, 3, 2)
    short = np.float32([[0, 0], [3e-5, 4e-5], [3, 4]])
    yield Op("cos_sim", X=short, Y=draw.floats(3, 2), outputs="Out XNorm YNorm", grad="X Y")
    yield Op("cos_sim", X=x, Y=short[1:2], outputs="Out XNorm YNorm", grad="X Y")
    yield Op("cos_sim", X=x, Y=x, grad="X Y")
    yield Op("norm", X=x, axis=1, grad="X")
    yield Op("p_norm", X=x, axis=1, grad="X", paddle=PADDLE_2)
    yield Op("dist", X=x, Y=x, grad="X Y", paddle=PADDLE_2)


@case
def moments(draw):
    x = with_zero_row(draw, 2, 2, 1, 2)
    affine = {"Scale": draw.floats(2), "Bias": draw.floats(2), "outputs": "Y"}
    affine["grad"] = "X Scale Bias"
    yield Op("layer_norm", X=x, begin_norm_axis=3, **affine)
    yield Op("group_norm", X=x, groups=1, **affine)
    yield Op("instance_norm", X=x, **affine)


@case
def certainties(draw):
    label, certain = np.int64([[0], [1]]), np.float32([[1, 0], [0, 1]])
    logits = np.float32([[-300, 300], [-300, 300]])
    yield Op("cross_entropy", X=certain[::-1].copy(), Label=label)
    yield Op("softmax_with_cross_entropy", Logits=logits, Label=label, grad="Logits")
    yield Op("sigmoid_cross_entropy_with_logits", X=logits, Label=certain, grad="X")
    yield Op("kldiv_loss", X=logits, Target=certain, reduction="sum", grad="X")
    tree = {"W": draw.floats(2, 2), "num_classes": 3, "grad": "X W"}
    yield Op("hierarchical_sigmoid", X=logits, Label=label, **tree)
    yield Op(
        "nce",
        Input=logits,
        Label=label,
        Weight=np.float32([[1, 0], [0, 1], [0.5, 1]]),
        num_total_classes=3,
        num_neg_samples=1,
        custom_neg_classes=[2],
        outputs="Cost",
        random="Cost",  # Fluid's overflows, though its gradient does not.
        grad="Input Weight",
    )
    steps = draw.sequences([3, 2], 3, low=-300, high=300)
    tokens = draw.ragged(np.int32([[1], [2], [1]]), [2, 1])
    yield Op("warpctc", Logits=steps, Label=tokens, grad="Logits")


@case
def minimum(draw):
    yield Op("i0", x=np.float32([0, -1, 2]), grad="x", paddle=PADDLE_2)
