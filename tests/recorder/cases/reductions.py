"""Reductions, running totals and vector norms."""

import functools

import numpy as np

from tests.recorder import PADDLE_2, Op, Steps, case


@case
def over_axes(draw):
    x = draw.sequences([2, 0, 1], 3, 2, low=0.5, high=2)
    for name in [
        "reduce_sum",
        "reduce_mean",
        "reduce_prod",
        "reduce_max",
        "reduce_min",
        "frobenius_norm",
    ]:
        yield Op(name, X=x, dim=[0], keep_dim=draw.bool(), grad="X")
        yield Op(name, X=x, dim=draw.choice([1], [-1], [2, 1]), keep_dim=draw.bool(), grad="X")
    flags = draw.ragged(draw.bools(3, 2), [1, 2])
    yield Op("reduce_all", X=flags, dim=[0])
    yield Op("reduce_any", X=flags, dim=[1], keep_dim=True)
    yield Op("reduce_sum", X=x, reduce_all=True, grad="X")
    yield Op("mean", X=x, grad="X")
    yield Op("mean", X=x.array, grad="X", paddle=PADDLE_2)
    yield Op("reduce_sum", X=x.array, dim=np.int64([0, 2]), grad="X", paddle=PADDLE_2)
    yield Op("reduce_mean", X=x.array, dim=[], grad="X", paddle=PADDLE_2)
    yield Op("reduce_max", X=draw.floats(), dim=[-1], grad="X", paddle=PADDLE_2)
    yield Op("logsumexp", X=x.array, axis=[0, -1], keepdim=True, grad="X", paddle=PADDLE_2)


@case
def dtypes_and_ties(draw):
    ints, tied = draw.ints(2, 3, low=-9, dtype="int32"), np.float32([[1, 3, 3], [2, 2, 2]])
    yield Op("reduce_sum", X=ints, dim=[1])
    yield Op("reduce_sum", X=ints, dim=[1], paddle=PADDLE_2)
    yield Op("reduce_sum", X=ints > 0, dim=[1], paddle=PADDLE_2)
    yield Op("reduce_sum", X=tied, dim=[1], in_dtype=5, out_dtype=6, grad="X")
    yield Op("reduce_mean", X=ints, dim=[1])
    yield Op("reduce_max", X=tied, dim=[1], grad="X")
    for name in ["reduce_min", "reduce_amax", "reduce_amin"]:
        yield Op(name, X=tied, dim=[1], grad="X", paddle=PADDLE_2)
    for name in ["cummax", "cummin"]:
        yield Op(name, x=tied, axis=draw.choice(0, -1), grad="x", paddle=PADDLE_2)


@case
def running(draw):
    x = draw.sequences([2, 1], 4)
    yield Op("cumsum", X=x, axis=1, exclusive=True, reverse=draw.bool(), grad="X")
    yield Op("cumsum", X=x, axis=0, reverse=True, grad="X")
    yield Op("cumsum", X=draw.ints(2, 2, dtype="int32"), flatten=True, paddle=PADDLE_2)
    yield Op("cumprod", X=x.array, dim=-1, grad="X", paddle=PADDLE_2)
    yield Op("logcumsumexp", X=x.array, axis=0, grad="X", paddle=PADDLE_2)
    yield Op("logcumsumexp", X=x.array, exclusive=True, reverse=True, paddle=PADDLE_2)


@case
def norms(draw):
    x, y = draw.sequences([2, 1], 4), draw.floats(1, 4)
    zero_row = np.float32([[0, 0], [3, -4]])
    yield Op("p_norm", X=x, porder=3.0, axis=draw.choice(0, 1), grad="X")
    yield Op("p_norm", X=zero_row, keepdim=True, grad="X")
    yield Op("p_norm", X=x.array, porder=np.inf, asvector=True, grad="X", paddle=PADDLE_2)
    yield Op("p_norm", X=zero_row, porder=0.0, paddle=PADDLE_2)
    yield Op("dist", X=x.array, Y=y, p=draw.choice(1.0, 2.0, 2.5, -np.inf), grad="X Y")
    yield Op("dist", X=x.array, Y=y, grad="X Y", paddle=PADDLE_2)
    yield Op("norm", X=x, axis=1, epsilon=0.01, grad="X")
    yield Op("l1_norm", X=x, grad="X")
    yield Op("squared_l2_norm", X=x, grad="X")
    yield Op("squared_l2_norm", X=y, grad="X", paddle=PADDLE_2)
    yield Op("clip_by_norm", X=x, max_norm=draw.choice(0.5, 9.0))
    yield Op("renorm", X=x.array, p=2.0, axis=1, max_norm=0.8, grad="X", paddle=PADDLE_2)
    yield Op("cos_sim", X=x, Y=y, grad="X Y")
    yield Op("cos_sim", X=x, Y=draw.sequences([2, 1], 4), grad="X Y")


@case
def sparse_clipping(draw):
    def build(fluid, clip):
        ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
        rows = [fluid.layers.embedding(ids, [6, 2], True, param_attr="table") for _ in range(2)]
        loss = fluid.layers.reduce_sum(fluid.layers.exp(rows[0]) * rows[1])
        fluid.optimizer.SGD(0.5, grad_clip=getattr(fluid.clip, clip)(0.7)).minimize(loss)
        return loss

    for clip in ["GradientClipByValue", "GradientClipByNorm", "GradientClipByGlobalNorm"]:
        feeds = [{"ids": draw.ragged(draw.ints(n + 2, 1, high=4), [2, n])} for n in (3, 4, 1)]
        yield Steps(functools.partial(build, clip=clip), feeds)


@case
def segment_pool(draw):
    """Segments 0 and 2 are empty, and rows tie for both extremes."""
    x, ids = np.float32([[1, 2], [1, 5], [0, 2], [-7, 7]]), np.int64([1, 1, 1, 3])
    for pooltype in ["SUM", "MEAN", "MAX", "MIN"]:
        yield Op("segment_pool", X=x, SegmentIds=ids, pooltype=pooltype, grad="X", paddle=PADDLE_2)
    whole, column = np.int32([[1], [2], [-7], [2]]), np.int32([[0], [0], [2], [2]])
    yield Op("segment_pool", X=whole, SegmentIds=column, pooltype="MEAN", paddle=PADDLE_2)
