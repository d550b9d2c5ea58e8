"""Which forward op each gradient op is paired with."""

from fluidjax.ir import Graph
from fluidjax.ir.passes.gradients import link_gradients
from tests.programs import program


def linked(*ops, own_rules=()):
    graph = Graph(program(*ops).global_block())
    link_gradients(graph, own_rules.__contains__)
    return graph.ops


def pairs(*ops, **options):
    return {op.index: op.forward.index for op in linked(*ops, **options) if op.forward}


def test_ops_that_share_a_weight_are_told_apart_by_their_other_input():
    assert pairs(
        ("mul", "X=a Y=w", "Out=p"),
        ("mul", "X=b Y=w", "Out=q"),
        ("mul_grad", "X=a Y=w Out@GRAD=p@GRAD", "Y@GRAD=w@GRAD@RENAME@0"),
        ("mul_grad", "X=b Y=w Out@GRAD=q@GRAD", "Y@GRAD=w@GRAD@RENAME@1"),
    ) == {2: 0, 3: 1}


def test_ops_with_the_same_inputs_are_told_apart_by_their_cotangents():
    assert pairs(
        ("dropout", "X=x", "Out=p"),
        ("dropout", "X=x", "Out=q"),
        ("dropout_grad", "Out@GRAD=p@GRAD", "X@GRAD=x@GRAD"),
        ("dropout_grad", "Out@GRAD=grad/grad/q@GRAD", "X@GRAD=grad/grad/x@GRAD"),
    ) == {2: 0, 3: 1}


def test_ops_that_overwrite_their_input_are_met_from_the_last():
    forward, backward = (
        ("tanh", "X=x", "Out=x"),
        ("tanh_grad", "Out=x Out@GRAD=x@GRAD", "X@GRAD=x@GRAD"),
    )
    assert pairs(forward, forward, forward, backward, backward, backward) == {3: 2, 4: 1, 5: 0}


def test_attributes_decide_between_ops_that_look_alike():
    assert pairs(
        ("pow", "X=x", "Out=x", {"factor": 2.0}),
        ("pow", "X=x", "Out=x", {"factor": 3.0}),
        ("pow_grad", "X=x Out@GRAD=x@GRAD", "X@GRAD=x@GRAD", {"factor": 2.0}),
    ) == {2: 0}


def test_a_gradient_with_its_own_rule_or_no_forward_op_stays_unpaired():
    forward, backward = (
        ("exp", "X=x", "Out=y"),
        ("exp_grad", "Out=y Out@GRAD=y@GRAD", "X@GRAD=x@GRAD"),
    )
    assert pairs(forward, backward) == {1: 0}
    assert pairs(forward, backward, own_rules=["exp_grad"]) == {}
    assert pairs(("exp", "X=x", "Out=other"), backward) == {}


def test_a_paired_op_reads_the_forward_inputs_and_places_gradients_by_position():
    forward, backward = linked(
        ("concat", "X=a,b,c", "Out=y"), ("concat_grad", "Out@GRAD=y@GRAD", "X@GRAD=c@GRAD,a@GRAD")
    )
    assert backward.inputs["X"] == forward.inputs["X"]
    assert [n and n.name for n in backward.outputs["X@GRAD"]] == ["a@GRAD", None, "c@GRAD"]
