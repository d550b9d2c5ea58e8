"""Sequence layout, pooling and context."""

import numpy as np

from tests.recorder import Op, Steps, case


def some_empty(draw, count=4):
    """Lengths with a zero among them."""
    return draw.rng.permutation([0, *draw.lengths(count - 1)]).tolist()


def ids(draw, lengths, high=5, dtype="int64"):
    return draw.ragged(draw.ints(sum(lengths), 1, high=high, dtype=dtype), lengths)


def nested(draw, *row_shape):
    inner = draw.lengths(5)
    return draw.ragged(draw.floats(sum(inner), *row_shape), [2, 0, 3], inner)


@case
def layout(draw):
    xs = [draw.sequences(some_empty(draw), 2) for _ in range(3)]
    yield Op("sequence_concat", X=xs, grad="X")
    yield Op("sequence_reverse", X=draw.sequences(some_empty(draw), 2, 2), grad="X")
    yield Op("sequence_reshape", X=draw.sequences([2, 0, 4], 3), new_dim=2, grad="X")
    yield Op("sequence_reshape", X=draw.sequences([4, 2], 3), new_dim=6, grad="X")
    offset, length = np.array([[1], [0], [2]], "int64"), np.array([[2], [0], [1]], "int64")
    x = draw.sequences([3, 2, 4], 2)
    yield Op("sequence_slice", X=x, Offset=offset, Length=length, grad="X")
    tokens = draw.ragged(draw.ints(12, 1, high=5), [2, 1], [5, 0, 7])
    yield Op("sequence_erase", X=tokens, tokens=[1, 3])
    x = ids(draw, some_empty(draw), dtype="int32")
    yield Op("sequence_enumerate", X=x, win_size=draw.int(2, 6), pad_value=-7)


@case
def sequence_scatter(draw):
    # A whole program, since Fluid gives the gradient of Updates no LoD.
    def build(fluid):
        layers = fluid.layers
        x = layers.create_parameter([4, 5], "float32")
        where = fluid.data("where", [None, 1], "int64", lod_level=1)
        updates = layers.fc(fluid.data("features", [None, 2], lod_level=1), 1)
        out = layers.sequence_scatter(x, where, updates)
        fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(layers.square(out)))
        return [out]

    lengths = some_empty(draw)
    yield Steps(build, [{"where": ids(draw, lengths), "features": draw.sequences(lengths, 2)}])


@case
def expansion(draw):
    y = draw.sequences(some_empty(draw), 1)
    yield Op("sequence_expand", X=draw.floats(4, 2), Y=y, grad="X")
    yield Op("sequence_expand", X=draw.sequences(some_empty(draw), 2), Y=y, grad="X")
    x = draw.sequences([2, 1, 3], 2)
    yield Op("sequence_expand", X=x, Y=nested(draw, 1), ref_level=0, grad="X")
    yield Op("sequence_expand_as", X=draw.floats(4, 2, 2), Y=y, grad="X")


@case
def padding(draw):
    x = draw.sequences(some_empty(draw), 2)
    yield Op("sequence_pad", X=x, PadValue=draw.floats(1), grad="X")
    yield Op("sequence_pad", X=x, PadValue=draw.floats(2), padded_length=6, grad="X")
    lengths = np.array(some_empty(draw), "int64")
    yield Op("sequence_unpad", X=draw.floats(4, 5, 2), Length=lengths, grad="X")
    yield Op("sequence_unpad", X=draw.ints(4, 5), Length=lengths)
    yield Op("sequence_mask", X=draw.ints(2, 3, low=1, high=5), out_dtype=5)
    limit = np.array([3], "int32")
    yield Op("sequence_mask", X=ids(draw, [2, 1]), MaxLenTensor=limit, out_dtype=3)


@case
def lod_reset(draw):
    x = draw.sequences([2, 1], 2)
    yield Op("lod_reset", X=x, Y=np.array([0, 1, 1, 3], "int32"), grad="X")
    yield Op("lod_reset", X=x, target_lod=[0, 2, 2, 3], append=True, grad="X")
    y = nested(draw, 1)
    yield Op("lod_reset", X=draw.floats(len(y.array), 2), Y=y, grad="X")


@case
def pooling(draw):
    for pooltype in ["AVERAGE", "SUM", "SQRT", "LAST", "FIRST"]:
        x = draw.sequences(some_empty(draw), 2)
        yield Op("sequence_pool", X=x, pooltype=pooltype, pad_value=0.5, grad="X")
    ties = draw.ragged(draw.ints(9, 2, 2, high=2).astype("float32"), [2, 1], [4, 0, 5])
    yield Op("sequence_pool", X=ties, pooltype="MAX", outputs="Out MaxIndex", grad="X")
    yield Op("sequence_softmax", X=draw.sequences(some_empty(draw), 1), grad="X")
    yield Op("sequence_softmax", X=nested(draw), grad="X")
    xs = [draw.sequences(draw.lengths(3), 2) for _ in range(2)]
    yield Op("fusion_seqpool_concat", X=xs, pooltype=draw.choice("SUM", "AVERAGE", "SQRT"))


@case
def fused_embedding_seq_pool(draw):
    words = draw.ragged(draw.ints(6, 2, 1, high=4), [2, 1, 3])
    for is_sparse in (False, True):
        table = draw.floats(5, 3)
        yield Op(
            "fused_embedding_seq_pool",
            W=table,
            Ids=words,
            padding_idx=1,
            is_sparse=is_sparse,
            grad="W",
        )


@case
def context(draw):
    for start, length, trainable in [(-1, 3, False), (-3, 6, True), (1, 2, True)]:
        rows = max(-start, 0) + max(start + length - 1, 0)
        yield Op(
            "sequence_conv",
            X=draw.sequences([1, 0, *draw.lengths(2, high=7)], 2),
            Filter=draw.floats(2 * length, 3),
            PaddingData=draw.floats(rows, 2) if trainable else None,
            paddingTrainable=trainable,
            contextStart=start,
            contextLength=length,
            grad="X Filter" + " PaddingData" * trainable,
        )
    x = draw.sequences(draw.lengths(3), 2)
    yield Op(
        "fusion_seqconv_eltadd_relu",
        X=x,
        Filter=draw.floats(6, 3),
        Bias=draw.floats(1, 3),
        contextStart=-1,
        contextLength=3,
    )
    yield Op(
        "fusion_seqexpand_concat_fc",
        X=[x, draw.sequences([1, 1, 1], 3), draw.sequences([1, 1, 1], 1)],
        FCWeight=draw.floats(6, 2),
        FCBias=draw.floats(1, 2),
        fc_activation=draw.choice("tanh", "relu", "sigmoid"),
    )
    yield Op("row_conv", X=x, Filter=draw.floats(3, 2), grad="Filter")
    yield Op("row_conv", X=draw.floats(2, 4, 2), Filter=draw.floats(2, 2), grad="X Filter")


@case
def im2sequence(draw):
    x, paddings = draw.floats(2, 2, 4, 5), draw.shape(4, 0, 3)
    yield Op("im2sequence", X=x, kernels=[2, 3], strides=[2, 1], paddings=paddings, grad="X")
    sizes = np.array([[8, 7], [5, 13]], "float32")
    yield Op("im2sequence", X=x, Y=sizes, kernels=[2, 2], paddings=paddings, out_stride=[2, 2])
