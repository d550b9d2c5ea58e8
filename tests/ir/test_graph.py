import pytest

from fluidjax import FluidError
from fluidjax.formats.models import read_model
from fluidjax.ir import Graph, Program
from fluidjax.ir.graphviz import to_graphviz
from fluidjax.ir.passes.fold import fold_constants
from fluidjax.ir.passes.gradients import link_gradients
from fluidjax.ir.passes.prune import prune_program
from tests.programs import MODELS, program

OVERWRITING = [
    ("relu", "X=x", "Out=a"),
    ("tanh", "X=a", "Out=b"),
    ("exp", "X=x", "Out=a"),
    ("elementwise_add", "X=a Y=b", "Out=c"),
]


def graph_of(*ops, **declared):
    return Graph(program(*ops, **declared).global_block())


@pytest.mark.parametrize("name", ["lenet", "v2_bert", "seq2seq_beam_search", "v2_while_cond"])
def test_a_program_is_written_back_as_it_came(name):
    data = read_model(MODELS / name / "model").desc.SerializeToString()
    assert Program.parse_from_string(data).serialize_to_string() == data


def test_each_write_makes_a_version():
    relu, tanh, exp, add = graph_of(*OVERWRITING).ops
    assert tanh.inputs["X"][0].producer is relu
    assert add.inputs["X"][0].producer is exp
    assert [relu.outputs["Out"][0].version, exp.outputs["Out"][0].version] == [1, 2]


def test_an_overwrite_waits_for_the_earlier_writer_and_readers():
    relu, tanh, exp, add = graph_of(*OVERWRITING).ops
    assert [hazard.producer for hazard in exp.waits] == [relu, tanh]
    assert all(hazard.name.startswith("__control_var@") for hazard in exp.waits)
    assert add.waits == []


def test_hazards_restore_an_order_that_fluid_can_run():
    graph = graph_of(*OVERWRITING)
    graph.ops.reverse()
    assert [op.type for op in graph.to_program().global_block().ops] == [
        op[0] for op in OVERWRITING
    ]


def test_a_cycle_is_rejected():
    graph = graph_of(*OVERWRITING)
    graph.check()
    graph.ops[0].inputs["X"] = graph.ops[-1].outputs["Out"]
    with pytest.raises(FluidError, match="cycle"):
        graph.check()


def test_named_attributes():
    graph = graph_of(*OVERWRITING)
    graph.set("note", [1])
    with pytest.raises(FluidError, match="already set"):
        graph.set("note", [2])
    assert graph.get("note") == graph.erase("note") == [1]
    with pytest.raises(FluidError, match="no attribute 'note'"):
        graph.get("note")


def test_names_stay_text_in_graphviz():
    source = program(("relu", "X=x", "Out=y"))
    source.global_block().ops[0].set_slots(outputs={"Out": ['a"];\nevil [\\']})
    lines = to_graphviz(Graph(source.global_block())).splitlines()
    assert r'  var_1 [label="a\"];\nevil [\\\nversion 1"]' in lines
    assert not any(line.startswith("evil") for line in lines)


def test_pruning_to_intermediate_variables():
    pruned = prune_program(program(*OVERWRITING), ["b", "x"], ["c"])
    block = pruned.global_block()
    assert [op.type for op in block.ops] == ["feed", "feed", "exp", "elementwise_add", "fetch"]
    assert (pruned.feed_names, pruned.fetch_names) == (["b", "x"], ["c"])


def test_a_misspelt_fetch_gets_a_suggestion():
    with pytest.raises(FluidError, match="Did you mean 'logits'"):
        prune_program(program(("relu", "X=x", "Out=logits")), ["x"], ["logit"])


def test_folding_lifts_work_on_weights_and_leaves_literals():
    graph = graph_of(
        ("fill_constant", "", "Out=two"),
        ("elementwise_mul", "X=w Y=two", "Out=doubled"),
        ("mul", "X=x Y=doubled", "Out=y"),
        ("elementwise_add", "X=y Y=two", "Out=z"),
    )
    targets, weights = [graph.latest["z"]], {graph.initial["w"]}
    once, handed, rest = fold_constants(graph.ops, targets, weights, lambda op: True)
    assert [op.type for op in once] == ["fill_constant", "elementwise_mul"]
    assert [node.name for node in handed] == ["doubled"]
    assert [op.type for op in rest] == ["fill_constant", "mul", "elementwise_add"]


def test_gradients_of_ops_that_overwrite_their_input_pair_last_to_first():
    gradient = ("tanh_grad", "Out=x Out@GRAD=x@GRAD", "X@GRAD=x@GRAD")
    graph = graph_of(("tanh", "X=x", "Out=x"), ("tanh", "X=x", "Out=x"), gradient, gradient)
    link_gradients(graph, lambda type: False)
    assert [op.forward for op in graph.ops[2:]] == [graph.ops[1], graph.ops[0]]
