"""Editing, saving and drawing a program through the objects behind it."""

import numpy as np
import pytest

from fluidjax import FluidError, fluid
from fluidjax.fluid import layers
from fluidjax.fluid.framework import IrGraph, OpProtoHolder


def run(feed, fetch, program=None):
    return fluid.Executor().run(program, feed, [fetch])[0]


def test_a_desc_is_stamped_and_saved_by_hand(program):
    layers.relu(fluid.data("x", [None, 3]))
    desc = program.clone().desc
    desc._set_version()
    fluid.core.save_op_compatible_info(desc)
    again = fluid.core.ProgramDesc(desc.serialize_to_string())
    assert again._version() == 1_008_005 and again.block(0).op(0).inputs() == {"X": ["x"]}
    assert fluid.Program._construct_from_desc(again).global_block().var("x").shape == (-1, 3)


def test_pruned_channels_are_carried_through(program):
    x = fluid.data("x", [None, 3, 8, 8])
    y = layers.conv2d(x, 6, 3, param_attr="filter", bias_attr=False, act="relu")
    fluid.global_scope().var("filter").get_tensor().set(np.ones((4, 3, 3, 3), "float32"))
    block = program.global_block()
    block.var("filter").desc.set_shape([4, 3, 3, 3])
    for op in block.ops:
        op.desc.infer_shape(block.desc)
    assert y.shape == (-1, 4, 6, 6)
    np.testing.assert_array_equal(run({"x": np.ones((1, 3, 8, 8))}, y), np.full((1, 4, 6, 6), 27))


def test_ops_are_appended_and_copied_through_descs(program):
    y, block = layers.scale(fluid.data("x", [1]), 3.0), program.global_block().desc
    op = block.append_op()
    op.set_type("scale")
    op.set_input("X", [y.name])
    op.set_output("Out", [y.name])
    op._set_attr("bias", 1.0)
    block.append_op().copy_from(op)
    assert run({"x": [2]}, y) == 8


def test_a_tensors_header_is_parsed(tmp_path):
    layers.create_parameter([2, 3], "float64", "w")
    fluid.Executor().run(fluid.default_startup_program())
    data = fluid.io.save_params(None, None, filename="all")
    types = fluid.proto.framework_pb2.VarType
    header = types.TensorDesc.FromString(data[20 : 20 + int.from_bytes(data[16:20], "little")])
    assert (header.data_type, header.dims) == (types.FP64, [2, 3])


def test_op_protos():
    proto = OpProtoHolder.instance().get_op_proto("sum")
    assert [(slot.name, slot.duplicable) for slot in proto.inputs] == [("X", True)]


def test_a_graph_is_walked_edited_and_drawn(program, tmp_path):
    y = layers.tanh(layers.scale(fluid.data("x", [1]), 2.0))
    graph = IrGraph(fluid.core.Graph(program.desc), for_test=True)
    scale, tanh = graph.topology_sort()
    assert scale.outputs[0].outputs == [tanh] and scale.inputs[0].shape() == [1]
    scale.set_attr("scale", 0.0)
    assert run({"x": [1]}, y, graph.to_program()) == 0 < run({"x": [1]}, y)
    graph.draw(tmp_path / "new", "net", {tanh})
    text = (tmp_path / "new" / "net.dot").read_text()
    assert 'op_1 [label="tanh"' in text and "op_1 [style=filled" in text
    with pytest.raises(FluidError, match="Edit the program"):
        graph.safe_remove_nodes(tanh)
    fluid.debugger.draw_block_graphviz(program.global_block(), ["x"], tmp_path / "block.dot")
    assert "var_0 [style=filled" in (tmp_path / "block.dot").read_text()
    assert "tanh(X=scale_0.tmp_0)" in fluid.debugger.pprint_program_codes(program)


def test_install_check_leaves_the_program_alone(program, capsys):
    fluid.install_check.run_check()
    assert "installed successfully" in capsys.readouterr().out and not program.global_block().ops


def test_scripts_wrap_the_making_of_parameters_and_the_backward_pass(monkeypatch):
    base, seen = fluid.layer_helper_base.LayerHelperBase, []
    create, backward = base.create_parameter, fluid.optimizer.Optimizer.backward

    def spy(self, attr, shape, dtype, is_bias=False, default_initializer=None):
        seen.append((list(shape), is_bias))
        return create(self, attr, shape, dtype, is_bias, default_initializer)

    monkeypatch.setattr(base, "create_parameter", spy)
    monkeypatch.setattr(
        fluid.optimizer.Optimizer, "backward", lambda s, x, **k: backward(s, x, **k)
    )
    _, pairs = fluid.optimizer.SGD(1.0).minimize(layers.mean(layers.fc(fluid.data("x", [1, 3]), 2)))
    assert seen == [([3, 2], False), ([2], True)] and len(pairs) == 2
