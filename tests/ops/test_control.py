"""Control-flow behaviour that no recording shows."""

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.scope import Scope
from tests.programs import program, slots

X = np.float32([[1, 2], [3, 4]])


def with_block(source, *ops):
    block = source.add_block(0)
    for type, inputs, outputs, *attrs in ops:
        block.add_op(type, slots(inputs), slots(outputs), *attrs)
    return source


def constant(name, value):
    return "fill_constant", "", f"Out={name}", {"shape": [1], "dtype": 3, "value": value}


def counted_loop(iterations, *body):
    compare = ("less_than", "X=i Y=n", "Out=go")
    source = program(constant("i", 0), constant("n", iterations), compare, x=X)
    with_block(source, *body, ("increment", "X=i", "Out=i"), compare)
    attrs = {"sub_block": source.blocks[1]}
    source.global_block().add_op("while", slots("Condition=go"), slots("Out=x"), attrs)
    return source


def test_a_counted_loop_is_one_scan():
    source = counted_loop(500, ("scale", "X=x", "Out=x", {"bias": 1.0}))
    model = fluidjax.Model(source, {}, ["x"], ["x", "i"])
    x, i = model.run({"x": X})
    np.testing.assert_array_equal(x, X + 500)
    assert i == 500
    text = str(jax.make_jaxpr(model.apply)({}, {"x": X}))
    assert text.count("scan[") == 1
    assert len(text.splitlines()) < 100


def test_an_index_out_of_range_inside_a_loop_raises():
    source = counted_loop(3, ("gather", "X=x Index=i", "Out=row"), ("sum", "X=row", "Out=last"))
    source.blocks[1].add_var("row")
    source.global_block().add_var("last")
    with pytest.raises(fluidjax.FluidError, match=r"gather.* 2 is outside"):
        Executor().run(source, {"x": X}, ["last"])


@pytest.mark.parametrize("type", ["conditional_block", "conditional_block_infer"])
@pytest.mark.covers("conditional_block_infer")
def test_a_skipped_block_leaves_its_variables_alone(type):
    source = with_block(program(x=X, persistable="x"), ("square", "X=x", "Out=x"))
    source.global_block().add_var("flag", [1], bool)
    attrs = {"sub_block": source.blocks[1], "is_scalar_condition": True}
    source.global_block().add_op(type, slots("Cond=flag"), slots("Out=x"), attrs)
    scope, executor = Scope(), Executor()
    scope.write("x", X)
    for flag in False, True, False:
        executor.run(source, {"flag": [flag]}, scope=scope)
    np.testing.assert_array_equal(scope.read("x"), X**2)


@pytest.mark.covers("assert")
def test_assert():
    source, executor = program(("assert", "Cond=ok", ""), ok=np.array([True])), Executor()
    assert executor.run(source, {"ok": [True]}) == []
    with pytest.raises(fluidjax.FluidError, match="assertion"):
        executor.run(source, {"ok": [False]})


def test_print_shows_the_first_n_values(capsys):
    attrs = {"message": "seen", "first_n": 2, "summarize": 3}
    source, executor = program(("print", "In=x", "Out=y", attrs)), Executor()
    for _ in range(3):
        executor.run(source, {"x": X})
    jax.effects_barrier()
    assert capsys.readouterr().out.count("data: [1.0 2.0 3.0]") == 2


@pytest.mark.covers("get_places")
def test_get_places():
    source = program(("get_places", "", "Out=places", {"device_count": 2}))
    assert Executor().run(source, {}, ["places"])[0].tolist() == [0, 1]


@pytest.mark.covers("rnn_memory_helper_grad")
def test_rnn_memory_helper_grad_is_zero_without_a_gradient():
    source = program(("rnn_memory_helper_grad", "X=x Out@GRAD=y@GRAD", "X@GRAD=x@GRAD"))
    for feed, expected in ({"y@GRAD": 2 * X}, 2 * X), ({}, 0 * X):
        (gradient,) = Executor().run(source, feed | {"x": X}, ["x@GRAD"])
        np.testing.assert_array_equal(gradient, expected)
