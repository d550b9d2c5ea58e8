"""The backward pass of every op that has one, and the tables that it is built from."""

import collections
import functools
import pathlib
import re

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.bridge.support import linked_graph, unsupported
from fluidjax.fluid import layers
from fluidjax.ir import Graph, Program
from fluidjax.ir.backward import grad_op_makers
from fluidjax.ir.schemas import schemas
from fluidjax.ops.registry import definitions, parameter_name, refusals, traits_of
from tests.fluid import differential
from tests.recorder import fixture

PAGE = (pathlib.Path(__file__).parents[3] / "docs" / "operators.md").read_text()
WITH_GRADIENT = re.findall(r"^\| `(\w+)` \| yes \|", PAGE, re.MULTILINE)
HSIGMOID_LOSSES = [1.3721336, 1.2919204, 1.2209421]  # from Fluid 1.8.5


def programs():
    """Ops as Paddle ran them, and as layers connect them, which may be otherwise."""
    for recording in fixture.load_all().values():
        yield Program.parse_from_string(recording.program)
    for module in differential.module_names():
        for case in differential.cases_of(differential.load(module)).values():
            main = fluid.Program()
            with fluid.program_guard(main, fluid.Program()), fluid.unique_name.guard():
                case(fluid)
            yield main


@functools.cache
def examples():
    """For each type, an op for each way in which its slots are connected."""
    found = collections.defaultdict(dict)
    for op in (op for source in programs() for block in source.blocks for op in block.ops):
        slots = tuple(slot for slot, names in (*op.inputs.items(), *op.outputs.items()) if names)
        in_place = not set(op.input_arg_names).isdisjoint(op.output_arg_names)
        if op.block.idx == 0 or "sub_block" not in op.attrs:
            found[op.type].setdefault((slots, in_place), op)
    return found


def made_up(type):
    definition = definitions()[type]
    inputs, outputs = (
        {s.name: [s.name] for s in x} for x in (definition.inputs, definition.outputs)
    )
    required = definition.attributes.keys() - definition.defaults.keys() - {"rng"}
    return Program().global_block().add_op(type, inputs, outputs, dict.fromkeys(required, 1))


def reasons(op, backward):
    source = op.block.program.copy() if "sub_block" in op.attrs else Program()
    block = source.global_block()
    block.ops = []
    net = fluidjax.NetOp([block.add_copy(op)])
    if op.type == "py_func":
        block.ops[0].set_attr("backward_callable_id", 0)
    if backward:
        computed = {slot.name for slot in definitions()[op.type].outputs} | {"Out", "outputs"}
        of = [name for slot in computed for name in op.outputs.get(slot, ())]
        added = net.backward(of=of).add_to(block)
        if not added:
            return None
    return [reason for _, reason in unsupported(linked_graph(Graph(block)).ops)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("type", WITH_GRADIENT)
def test_the_backward_pass_can_run(type):
    ops = [op for op in examples()[type].values() or [made_up(type)] if not reasons(op, False)]
    results = [reasons(op, True) for op in ops]
    assert [] in results, "no example has a backward pass"
    assert not any(results)


def test_the_gradient_table_is_of_registered_ops():
    for type, row in grad_op_makers._table().items():
        assert fluidjax.is_registered(type)
        if "->" in row and traits_of(type).gradient is not False:
            assert fluidjax.is_registered(row.split()[0].rstrip("!")), type


def test_fluids_schemas_are_of_known_ops():
    assert schemas().keys() - definitions().keys() - refusals().keys() == {"feed", "fetch"}


def test_defaults_are_those_of_fluids_schemas():
    differing = set()
    for type in schemas().keys() & definitions().keys():
        for name, theirs in schemas()[type].defaults.items():
            ours = definitions()[type].defaults.get(parameter_name(name), theirs)
            if np.ravel(ours).tolist() != pytest.approx(np.ravel(theirs).tolist()):
                differing.add((type, name))
    # One function serves each pooling in two and three dimensions, so its defaults suit both.
    assert {(type, name) for type, name in differing if "pool" not in type} == set()


def trained(loss, feed, fetches):
    fluid.optimizer.SGD(0.5).minimize(loss)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return [executor.run(feed=feed, fetch_list=fetches) for _ in range(3)]


def test_hsigmoid_trains(fresh):
    x, label = fluid.data("x", [None, 4]), fluid.data("label", [None, 1], "int64")
    weights = np.linspace(-1, 1, 12, dtype="f").reshape(3, 4)
    start = fluid.ParamAttr("w", fluid.initializer.NumpyArrayInitializer(weights))
    loss = layers.mean(layers.hsigmoid(x, label, num_classes=4, param_attr=start))
    feed = {"x": np.eye(4, dtype="f"), "label": np.arange(4).reshape(4, 1)}
    np.testing.assert_allclose(np.ravel(trained(loss, feed, [loss])), HSIGMOID_LOSSES, rtol=1e-5)


def test_pruning_keeps_the_output_that_fluids_hsigmoid_requires(fresh):
    cost = layers.hsigmoid(fluid.data("x", [1, 4]), fluid.data("y", [1, 1], "int64"), 4, "w")
    (op,) = Graph(cost.block).to_program().global_block().ops
    assert op.outputs["W_Out"] == ("w",)


def test_the_gradient_of_set_value_skips_what_was_replaced():
    attrs = {"axes": [0], "starts": [1], "ends": [2], "steps": [1]}
    net = fluidjax.NetOp().append(
        "set_value", {"Input": "x", "ValueTensor": "v"}, {"Out": "y"}, attrs
    )
    given = {"x": np.zeros(3, "f"), "v": np.ones(1, "f"), "y@GRAD": np.float32([1, 2, 3])}
    results = fluidjax.NetOp([net, net.backward()]).run(given)
    np.testing.assert_array_equal(results["x@GRAD"], [1, 0, 3])
    np.testing.assert_array_equal(results["v@GRAD"], [2])


def test_the_gradient_of_a_fused_activation():
    attrs = {"functor_list": ["relu", "elementwise_add"]}
    net = fluidjax.NetOp().append(
        "fused_elemwise_activation", {"X": "x", "Y": "b"}, {"Out": "y"}, attrs
    )
    given = {"x": np.float32([1, -3]), "b": np.float32([1, 1]), "y@GRAD": np.float32([5, 7])}
    results = fluidjax.NetOp([net, net.backward()]).run(given)
    np.testing.assert_array_equal(results["x@GRAD"], [5, 0])
