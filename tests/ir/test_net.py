import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax import FluidError, NetOp

X, W = np.float32([[1, 2], [-3, 4], [0.5, 0]]), np.float32([[0.1, -0.2], [0.3, 0.4]])


def layer(x, out):
    net = NetOp().append("mul", {"X": x, "Y": "w"}, {"Out": f"{out}_sum"})
    return net.append("tanh", {"X": f"{out}_sum"}, {"Out": out})


def two_layers():
    return NetOp([layer("x", "h"), layer("h", "y")]).seal()


def types(net):
    return [op.type for op in net.leaves()]


def test_the_interface_is_derived_through_nested_nets():
    net = NetOp([two_layers()]).append("scale", {"X": "w"}, {"Out": "w"})
    assert net.inputs == ["w", "x"]
    assert net.outputs == ["h", "h_sum", "w", "y", "y_sum"]
    assert net.temporaries == ["h", "h_sum", "y_sum"]
    assert net.temporary_index == [0, 1, 4]


def test_ops_go_in_anywhere_until_the_net_is_sealed():
    inner = layer("x", "y")
    net = NetOp([inner]).insert(0, "abs", {"X": "raw"}, {"Out": "x"}).insert(2, layer("y", "z"))
    assert types(net) == ["abs", "mul", "tanh", "mul", "tanh"]
    for position in -1, 4:
        with pytest.raises(FluidError, match=f"no position {position}"):
            net.insert(position, NetOp())
    with pytest.raises(FluidError, match="cannot hold itself"):
        inner.append(net)
    net.seal()
    for add in net.append, inner.append, lambda op: net.insert(0, op):
        with pytest.raises(FluidError, match="sealed"):
            add(NetOp())


def test_the_debug_string_shows_the_nesting():
    assert str(NetOp([layer("x", "y")])).splitlines() == [
        "net(w x) -> y y_sum",
        "    net(w x) -> y y_sum",
        "        mul(X=x, Y=w) -> Out=y_sum",
        "        tanh(X=y_sum) -> Out=y",
    ]


def test_run_and_shapes_follow_the_values_and_later_edits():
    net = layer("x", "y")
    np.testing.assert_allclose(net.run({"x": X, "w": W})["y"], np.tanh(X @ W), rtol=1e-5)
    net.append("transpose2", {"X": "y"}, {"Out": "t", "XShape": "scratch"}, {"axis": [1, 0]})
    shapes = net.infer_shapes({"x": jax.ShapeDtypeStruct((7, 2), np.float32), "w": W})
    assert {n: x.shape for n, x in shapes.items()} == {"t": (2, 7), "y": (7, 2), "y_sum": (7, 2)}
    with pytest.raises(FluidError, match=r"needs \['w'\]"):
        net.run({"x": X})
    with pytest.raises(FluidError, match="mul writing 'y_sum'"):
        net.infer_shapes({"x": X.T, "w": W})


def test_the_backward_net_mirrors_the_net_and_sums_shared_gradients():
    net = two_layers()
    backward = net.backward(no_grad={"x"})
    assert backward.sealed
    assert [types(child) for child in backward.ops[:2]] == [["tanh_grad", "mul_grad"]] * 2
    assert backward.ops[2].inputs == {"X": ("w@GRAD@RENAME@block0@0", "w@GRAD@RENAME@block0@1")}
    assert "x@GRAD" not in backward.outputs
    got = NetOp([net, backward]).run({"x": X, "w": W, "y@GRAD": X})["w@GRAD"]
    expected = jax.grad(lambda w: jnp.vdot(jnp.tanh(jnp.tanh(X @ w) @ w), X))(W)
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_a_given_gradient_adds_to_one_that_is_computed():
    net = two_layers()
    both = NetOp([net, net.backward(of=["h", "y"])])
    got = both.run({"x": X, "w": W, "h@GRAD": X, "y@GRAD": -X})["x@GRAD"]
    expected = jax.grad(lambda x: jnp.vdot((h := jnp.tanh(x @ W)) - jnp.tanh(h @ W), X))(X)
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_unwanted_gradients_leave_gaps_and_missing_ones_are_zeros():
    net = NetOp().append("concat", {"X": ["a", "b"]}, {"Out": "c"})
    net.append("split", {"X": "c"}, {"Out": ["d", "e"]}, {"num": 2})
    backward = net.backward(no_grad={"a"}, of=["e"])
    assert types(backward) == ["fill_zeros_like", "concat", "concat_grad"]
    assert list(backward.leaves())[-1].outputs["X@GRAD"] == ("@EMPTY@", "b@GRAD")
    assert [child.ops for child in layer("x", "y").backward({"x", "w", "y_sum"}).ops] == [(), ()]
