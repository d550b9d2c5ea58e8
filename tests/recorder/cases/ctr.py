"""Click-through prediction, retrieval and text matching."""

import numpy as np

from tests.recorder import Op, Steps, case

# For each node: its item, layer, parent and two children.
TREE = [
    [0, 0, 0, 1, 2],
    [0, 1, 0, 3, 4],
    [0, 1, 0, 5, 0],
    [7, 2, 1, 0, 0],
    [8, 2, 1, 0, 0],
    [9, 2, 2, 0, 0],
]


@case
def cvm(draw):
    x = draw.sequences([2, 0, 3], 4, low=0)
    yield Op("cvm", X=x, CVM=draw.floats(3, 2), grad="X")
    yield Op("cvm", X=draw.floats(3, 4), CVM=draw.floats(3, 2), use_cvm=False, grad="X")
    xs = [draw.sequences(draw.lengths(3), 3, low=0) for _ in range(2)]
    yield Op("fusion_seqpool_cvm_concat", X=xs, CVM=draw.floats(3, 2), pooltype="SQRT")


@case
def filter_by_instag(draw):
    tags = draw.ragged(np.array([[1], [2], [3], [4], [2]], "int64"), [2, 1, 0, 2])
    for x, wanted in [
        (draw.sequences([2, 1, 1, 3], 2), [2, 7]),
        (draw.floats(4, 2), [3, 4]),
        (draw.floats(4, 2), [9]),
    ]:
        yield Op(
            "filter_by_instag",
            Ins=x,
            Ins_tag=tags,
            Filter_tag=np.array(wanted, "int64"),
            is_lod=not isinstance(x, np.ndarray),
            out_val_if_empty=5,
            grad="Ins",
        )


@case
def hash(draw):
    for width, dtype, mod_by in [(1, "int32", 1000), (11, "int32", 97), (9, "int64", 2**40 + 1)]:
        x = draw.ints(3, width, low=-(2**30), high=2**30, dtype=dtype)
        yield Op("hash", X=draw.ragged(x, [1, 2]), num_hash=3, mod_by=mod_by)


def bloom_filter(draw, share):
    """256 bits probed by two hashes, of which about `share` are set."""
    header = np.array([17070416, 256, 2, 0], "uint64").view("uint8")
    bits = np.packbits(draw.floats(256, low=0) < share)
    return np.concatenate([header, bits]).view("float32").reshape(-1, 1)


@case
def pyramid_hash(draw):
    for options in [
        {"pyramid_layer": 6, "is_training": 0, "use_filter": False},
        {"pyramid_layer": 3, "is_training": 1, "use_filter": False, "seed": draw.int(0, 1000)},
        {"pyramid_layer": 6, "is_training": 1, "white_list_len": 16, "black_list_len": 16},
    ]:
        yield Op(
            "pyramid_hash",
            X=draw.ragged(draw.ints(14, 1, high=1000, dtype="int32"), [3, 1, 0, 8, 2]),
            W=draw.floats(22, 1),
            WhiteList=bloom_filter(draw, 0.9),
            BlackList=bloom_filter(draw, 0.7),
            num_emb=4,
            rand_len=2,
            space_len=20,
            drop_out_percent=0.25,
            outputs="Out DropPos?",
            **options,
        )


@case
def pyramid_hash_training(draw):
    def build(fluid):
        x = fluid.data("x", [None, 1], "int32", lod_level=1)
        x.stop_gradient = False
        out = fluid.contrib.layers.search_pyramid_hash(
            x, 4, 20, 3, 2, 0.3, True, False, 1, 1, seed=5, lr=0.1
        )
        loss = fluid.layers.reduce_sum(fluid.layers.fc(out, 2))
        fluid.optimizer.SGD(0.1).minimize(loss)
        return [out]

    words = [draw.ints(9, 1, high=1000, dtype="int32") for _ in range(2)]
    yield Steps(build, [{"x": draw.ragged(ids, [3, 1, 5])} for ids in words])


@case
def trees(draw):
    x = draw.ragged(np.arange(6).reshape(6, 1), [2, 4])
    yield Op("tdm_child", X=x, TreeInfo=np.array(TREE, "int32"), child_nums=2, dtype=3)
    # With one negative among two nodes, there is nothing left to chance.
    yield Op(
        "tdm_sampler",
        X=draw.ints(5, 1, high=3),
        Travel=np.array([[1, 3], [1, 4], [2, 0]], "int32"),
        Layer=np.array([[1], [2], [3], [4]], "int32"),
        neg_samples_num_list=[1, 1],
        layer_offset_lod=[0, 2, 4],
        output_positive=draw.bool(),
        outputs="Out Labels Mask",
    )
    full = [[1, 4], [4, 5], [1, 2], [1, 3], [5, 6]]
    small = [[2, 1], [2, 3], [0, 0], [0, 0], [0, 0]]
    # Fluid's gradient of NodesVector mixes up the filters, unless there is only one output.
    yield Op(
        "tree_conv",
        NodesVector=draw.floats(1, 6, 2),
        EdgeSet=np.array([full], "int32"),
        Filter=draw.floats(2, 3, 1, 1),
        max_depth=3,
        grad="NodesVector Filter",
    )
    yield Op(
        "tree_conv",
        NodesVector=draw.floats(2, 6, 2),
        EdgeSet=np.array([small, full], "int32"),
        Filter=draw.floats(2, 3, 2, 2),
    )


@case
def matching(draw):
    heights, widths = draw.lengths(3), draw.lengths(3)
    rows, columns = draw.sequences(heights, 2), draw.sequences(widths, 2)
    yield Op(
        "match_matrix_tensor", X=rows, Y=columns, W=draw.floats(2, 3, 2), dim_t=3, grad="X Y W"
    )
    images = draw.sequences([2 * h * w for h, w in zip(heights, widths)], 1)
    yield Op(
        "var_conv_2d",
        X=images,
        ROW=rows,
        COLUMN=columns,
        W=draw.floats(3, 12),
        InputChannel=2,
        OutputChannel=3,
        KernelH=2,
        KernelW=3,
        StrideH=draw.int(1, 3),
        StrideW=2,
        grad="X W",
    )
    yield Op(
        "sequence_topk_avg_pooling",
        X=images,
        ROW=rows,
        COLUMN=columns,
        topks=[1, 3, 5],
        channel_num=2,
        grad="X",
    )
