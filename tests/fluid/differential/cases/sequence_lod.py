from tests.fluid.differential import declare, differs

SIGNATURES = ["layers.sequence_lod", "lod_tensor"]


@differs("Fluid loses the LoD", (r"(sequence_slice_0.tmp_0 FP32\S+)", r"\1 lod=1"))
def within_sequences(fluid):
    layers, x, nested = fluid.layers, declare(fluid, -1, 6, lod=1), declare(fluid, -1, 6, lod=2)
    yield [layers.sequence_conv(x, 4), layers.sequence_conv(x, 4, 2, padding_start=0, act="tanh")]
    yield [layers.sequence_pool(x, kind) for kind in ("average", "sum", "sqrt", "max", "MAX")]
    yield [layers.sequence_first_step(nested), layers.sequence_last_step(x)]
    yield [layers.sequence_softmax(declare(fluid, -1, 1, lod=1)), layers.sequence_reverse(x)]
    yield [layers.sequence_reshape(x, 4), layers.sequence_concat([x, x])]
    ids, column = declare(fluid, -1, 1, dtype="int64", lod=1), declare(fluid, -1, 1, dtype="int64")
    yield [layers.sequence_slice(x, column, column), layers.sequence_enumerate(ids, 3)]
    yield layers.sequence_scatter(declare(fluid, -1, 6), ids, declare(fluid, -1, 1, lod=1))


def expanding(fluid):
    layers, x, nested = fluid.layers, declare(fluid, -1, 6, lod=1), declare(fluid, -1, 2, lod=2)
    dense, fixed = declare(fluid, -1, 3), declare(fluid, 4, 3)
    yield [layers.sequence_expand(dense, x), layers.sequence_expand(x, nested, 0)]
    yield [layers.sequence_expand(fixed, x), layers.sequence_expand_as(dense, x)]
    yield [layers.sequence_expand_as(fixed, x), layers.sequence_expand(dense, dense, 1)]


def padding(fluid):
    layers, x, zero = fluid.layers, declare(fluid, -1, 6, lod=1), declare(fluid, 1)
    padded, lengths = layers.sequence_pad(x, zero)
    yield [padded, lengths, layers.sequence_pad(x, zero, 9), layers.sequence_unpad(padded, lengths)]
    yield layers.sequence_unpad(declare(fluid, -1, 7), lengths)
    yield layers.sequence_unpad(declare(fluid, 3, 7, 2), declare(fluid, 3, dtype="int64"))
    yield [layers.sequence_mask(lengths), layers.sequence_mask(lengths, 5, "float32")]
    yield layers.sequence_mask(lengths, declare(fluid, 1, dtype="int32"))
