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
