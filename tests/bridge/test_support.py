import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array

import fluidjax
from fluidjax.runtime.executor import Executor
from tests.programs import program

X = np.arange(6, dtype="float32").reshape(2, 3)


def only_op(*op):
    return program(op).global_block().ops[0]


def test_registration_covers_gradients():
    assert fluidjax.is_registered("relu")
    assert fluidjax.is_registered("relu_grad")
    assert not fluidjax.is_registered("no_such_op")


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (("no_such_op", "X=x", "Out=y"), "no such op"),
        (("send", "X=x", "Out=y"), "parameter server"),
        (("relu", "X=x Extra=z", "Out=y"), "input Extra is connected"),
        (("mul", "X=x", "Out=y"), "input Y is not connected"),
        (("pool2d", "X=x", "Out=y", {"pooling_type": "median", "ksize": [2, 2]}), "'median'"),
        (("pool2d", "X=x", "Out=y", {"pooling_type": "max"}), "lacks the attribute ksize"),
        (("relu_grad", "Out=y Out@GRAD=g", "X@GRAD=h"), "no relu op"),
    ],
)
def test_a_refusal_has_a_reason(op, reason):
    support = fluidjax.is_supported(only_op(*op))
    assert not support
    assert reason in support.reason


def test_everything_unsupported_is_reported_at_once():
    source = program(("first_unknown", "X=x", "Out=y"), ("second_unknown", "X=y", "Out=z"))
    with pytest.raises(fluidjax.FluidError, match=r"(?s)first_unknown.*second_unknown"):
        Executor().run(source, {"x": X}, ["z"])


def test_an_old_int_stands_for_a_list():
    source = program(("reduce_sum", "X=x", "Out=y", {"dim": 1}))
    np.testing.assert_array_equal(Executor().run(source, {"x": X}, ["y"])[0], [3, 12])


def test_a_users_op_runs_and_has_a_gradient():
    @fluidjax.op("test_power", rows=fluidjax.ROW_WISE)
    def power(x: Array, *, exponent: float = 2.0) -> Array:
        return jnp.power(x, exponent)

    source = program(
        ("test_power", "X=x", "Out=y", {"exponent": 3}),
        ("test_power_grad", "X=x Out@GRAD=dy", "X@GRAD=x@GRAD"),
    )
    y, dx = Executor().run(source, {"x": X, "dy": np.ones_like(X)}, ["y", "x@GRAD"])
    np.testing.assert_allclose(y, X**3, rtol=1e-6)
    np.testing.assert_allclose(dx, 3 * X**2, rtol=1e-6)
    with pytest.raises(fluidjax.FluidError, match="already registered"):
        fluidjax.op("test_power")(power)


def test_a_users_op_may_have_no_annotations_and_use_numpy():
    @fluidjax.op("test_positive")
    def positive(x, *, above=0):
        return np.asarray(x)[np.asarray(x) > above]

    source = program(("test_positive", "X=x", "Out=y", {"above": 3}), ("scale", "X=y", "Out=z"))
    np.testing.assert_array_equal(Executor().run(source, {"x": X}, ["z"])[0], [4, 5])


def test_a_failure_names_the_op_its_variables_and_their_shapes():
    with pytest.raises(fluidjax.FluidError) as raised:
        Executor().run(program(("mul", "X=x Y=w", "Out=y")), {"x": X, "w": X}, ["y"])
    for part in "mul writing 'y'", "X=x: float32[2, 3]", "Y=w: float32[2, 3]":
        assert part in str(raised.value)


def test_support_follows_an_edit():
    op = only_op("pool2d", "X=x", "Out=y", {"pooling_type": "max", "ksize": [2, 2]})
    assert fluidjax.is_supported(op)
    op.set_attr("pooling_type", "median")
    assert not fluidjax.is_supported(op)


def test_a_write_to_fused_memory_is_refused():
    fuse = ("coalesce_tensor", "Input=x", "Output=part FusedOutput=whole", {"copy_data": True})
    source = program(fuse, ("scale", "X=whole", "Out=whole", {"scale": 2.0}))
    with pytest.raises(
        fluidjax.FluidError, match="share memory in Paddle, and scale writes 'whole'"
    ):
        Executor().run(source, {"x": X}, ["part"])
