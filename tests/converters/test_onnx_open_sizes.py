"""What exported decoders and two-stage detectors do with sizes that JAX cannot relate."""

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.fluid import layers
from fluidjax.ir import Program
from fluidjax.ir.passes.prune import prune_program
from tests.converters.helpers import model
from tests.converters.onnx_helpers import Exported
from tests.converters.test_onnx_ops import recordings

X = np.float32([[1, -2, 3], [-4, -5, -6], [7, 8, 9], [0, 1, -1]])


def exported(main, result, folder):
    main.set_interface(["x"], [result.name])
    return Exported(Program(main.to_proto()), folder, inputs={"x": X[:2]})


def test_a_loop_gathers_items_that_differ_in_their_rows(tmp_path, fresh):
    x, index = fluid.data("x", [None, 3]), layers.fill_constant([1], "int64", 0)
    count, found = layers.cast(layers.shape(x)[0], "int64"), layers.create_array("float32")
    with layers.While(more := layers.less_than(index, count)).block():
        row = layers.reshape(layers.gather(x, index), [3, 1])
        layers.array_write(layers.gather(row, layers.where(row > 0)[:, 0]), index, found)
        layers.less_than(layers.increment(index), count, cond=more)
    joined, _ = layers.tensor_array_to_tensor(found, axis=0)
    feeds = [X, X[1:], X[2:3]]
    answers = exported(fresh, joined, tmp_path).run(*({"x": x} for x in feeds))
    for x, [got] in zip(feeds, answers, strict=True):
        np.testing.assert_array_equal(got, x[x > 0][:, None])


def test_a_range_may_start_at_an_open_size(tmp_path, fresh):
    start = layers.shape(fluid.data("x", [None, 3]))[0]
    [[got]] = exported(fresh, layers.range(start, start + 3, 1, "int32"), tmp_path).run({"x": X})
    assert (got.dtype, got.tolist()) == (np.int32, [4, 5, 6])


@pytest.mark.parametrize("product", ["matmul", "matmul_v2", "bmm"])
def test_inner_sizes_may_be_found_apart(tmp_path, product):
    program, _ = model(
        ("masked_select", "X=x Mask=m", "Y=a"),
        ("masked_select", "X=x Mask=m", "Y=b"),
        ("reshape2", "X=a", "Out=row", {"shape": [1, 1, -1]}),
        ("reshape2", "X=b", "Out=column", {"shape": [1, -1, 1]}),
        (product, "X=row Y=column", "Out=y"),
        feeds="x m",
        x=X,
        m=X > 0,
    )
    [[got]] = Exported(program, tmp_path).run({"x": X, "m": X > 0})
    assert got.tolist() == [[[(X[X > 0] ** 2).sum()]]]


def test_sizes_that_are_found_apart_may_be_stacked_and_broadcast(tmp_path):
    program, _ = model(
        ("masked_select", "X=x Mask=m", "Y=a"),
        ("masked_select", "X=x Mask=m", "Y=b"),
        ("masked_select", "X=x Mask=one", "Y=c"),
        ("broadcast_tensors", "X=c,a", "Out=wide,same"),
        ("less_than", "X=a Y=wide", "Out=less"),
        ("where", "Condition=less X=c Y=b", "Out=larger"),
        ("sum", "X=a,b", "Out=twice"),
        ("stack", "X=same,twice,wide,larger", "Y=y"),
        feeds="x m one",
        x=X,
        m=X > 0,
        one=X > 0,
    )
    feed, a = {"x": X, "m": X > 0, "one": X == 3}, X[X > 0]
    [[got]] = Exported(program, tmp_path, inputs=feed).run(feed)
    np.testing.assert_array_equal(got, [a, 2 * a, np.full_like(a, 3), np.maximum(a, 3)])


def test_an_item_of_a_shape_may_be_a_slice_of_open_size(tmp_path):
    program, _ = model(
        ("slice", "Input=counts", "Out=count", {"axes": [0], "starts": [1], "ends": [2]}),
        ("fill_constant", "", "Out=three", {"shape": [1], "value": 3.0, "dtype": 2}),
        ("expand_v2", "X=x expand_shapes_tensor=count,three", "Out=y"),
        feeds="x counts",
        x=X,
        counts=np.int32([0]),
    )
    result = Exported(program, tmp_path)
    [[got]] = result.run({"x": X[2:3], "counts": np.int32([0, 4, 1])})
    np.testing.assert_array_equal(got, X[[2, 2, 2, 2]])


def test_the_sections_of_a_split_may_be_computed(tmp_path):
    feed = {"x": X, "m": np.int32([1]), "n": np.int32([3])}
    split = ("split", "X=x SectionsTensorList=m,n", "Out=a,b")
    program, _ = model(split, feeds="x m n", fetches="a b", **feed)
    for name in "mn":
        program.global_block().vars[name].describe(shape=(1,))
    [[a, b]] = Exported(program, tmp_path).run(feed)
    assert (a.tolist(), b.tolist()) == (X[:1].tolist(), X[1:].tolist())


def test_boxes_may_be_counted_for_a_number_of_images_that_is_found(tmp_path):
    """The features of two levels are then joined, as in a feature pyramid."""
    size = {"pooled_height": 1, "pooled_width": 1, "sampling_ratio": 1}
    levels = {"min_level": 2, "max_level": 3, "refer_level": 2, "refer_scale": 2}
    images = np.float32([5, 7]).reshape(2, 1, 1, 1) * np.ones((8, 8), "f")
    feed = {"x": images, "boxes": np.float32([[0, 0, 6, 6], [0, 0, 1, 1], [1, 1, 2, 2]])}
    feed["counts"] = np.int32([1, 2, 0])
    program, _ = model(
        ("slice", "Input=counts", "Out=own", {"axes": [0], "starts": [0], "ends": [-1]}),
        (
            "distribute_fpn_proposals",
            "FpnRois=boxes RoisNum=own",
            "MultiFpnRois=small,large MultiLevelRoIsNum=m,n RestoreIndex=order",
            levels,
        ),
        ("roi_align", "X=x ROIs=small RoisNum=m", "Out=a", size),
        ("roi_align", "X=x ROIs=large RoisNum=n", "Out=b", size),
        ("concat", "X=a,b", "Out=y"),
        feeds="x boxes counts",
        **feed,
    )
    [[got]] = Exported(program, tmp_path, inputs=feed).run(feed)
    np.testing.assert_allclose(got.ravel(), [7, 7, 5], 1e-6)


def test_the_inputs_of_proposals_may_count_their_images_apart(tmp_path):
    cases = recordings("detection-2.6.2")
    recording = next(each for name, each in cases.items() if "generate_proposals_v2" in name)
    feed, expected = recording.steps[0]
    program = prune_program(Program.parse_from_string(recording.program), [*feed], [*expected])
    block = program.global_block()
    (proposals,) = (op for op in block.ops if op.type == "generate_proposals_v2")
    for slot in "Scores", "BboxDeltas", "ImShape":
        (name,) = proposals.inputs[slot]
        block.vars[name].describe(shape=(-1, *feed[name].array.shape[1:]))
        block.add_var(f"{name}_part")
        bounds = {"axes": [0], "starts": [0], "ends": [9]}
        block.add_op("slice", {"Input": [name]}, {"Out": [f"{name}_part"]}, bounds)
        proposals.set_slots({**proposals.inputs, slot: [f"{name}_part"]})
        *others, last = block.ops
        others.insert(others.index(proposals), last)
        block.ops = others
    feed = {name: x.array for name, x in feed.items()}
    result = Exported(program, tmp_path, inputs=feed)
    assert any(x.type.tensor_type.shape.dim[0].dim_param for x in result.graph.input)
    for got, want in zip(result.run(feed)[0], expected.values(), strict=True):
        np.testing.assert_allclose(got, want.array, recording.rtol, recording.atol)
