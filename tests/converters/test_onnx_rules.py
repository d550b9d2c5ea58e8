"""Each rule against JAX itself, traced once with an open size and run at several."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax
from onnx import helper

import fluidjax_converters.onnx_model.rules  # noqa: F401
from fluidjax.numpy_tier.eager import evaluate_now
from fluidjax_converters.onnx_model import files
from fluidjax_converters.onnx_model.graph import Graph, Tensor, value_info
from fluidjax_converters.onnx_model.lowering import lower
from fluidjax_converters.onnx_model.staging import spec

INDEX = np.array([3, -9, 0, 3, 7])
KERNEL = np.linspace(-1, 1, 24, dtype="f").reshape(4, 1, 3, 2)


def session_for(function, dtype, folder):
    x = Tensor("x", (*jax.export.symbolic_shape("n"), 4, 6), np.dtype(dtype))
    graph = Graph(taken=["x"])
    graph.learn_sizes(x)
    outputs = graph.results(lower(graph, jax.make_jaxpr(function)(spec(x.shape, dtype)), [x]))
    assert not graph.obstacles
    nodes, _ = graph.needed_for(outputs)
    proto = helper.make_graph(nodes, "test", [value_info(x)], list(map(value_info, outputs)))
    files.write(proto, graph.constants, folder / "model.onnx", folder / "data")
    return onnxruntime.InferenceSession(str(folder / "model.onnx"))


FLOATS = {
    "special": lambda x: [
        *(jnp.log1p(x * 1e-9) * 1e9, jnp.expm1(x * 1e-9) * 1e9, jnp.arctan2(x, x[:, ::-1] - 1)),
        *(lax.round(x), jnp.round(x), x % 0.75, x**-3, jnp.isfinite(1 / x), lax.rsqrt(abs(x))),
    ],
    "reductions": lambda x: [
        *(x.sum(0), x.max(0, initial=-9), x.prod(2), (x > 0).all((0, 1)), (x > 0).any(0)),
        *(x.argmin(1), lax.cumsum(x, 0, True), lax.cummax(x, 0), lax.cumprod(x, 1, True)),
    ],
    "sorting": lambda x: [
        *(jnp.argsort(jnp.sqrt(x), 2), jnp.sort(x, 0), *lax.top_k(x, 2)),
        *lax.sort((x > 0, -abs(x), x), 1, num_keys=2),
    ],
    "gather": lambda x: [
        *(x.at[:, INDEX].get(mode="clip"), x.at[INDEX].get(mode="fill", fill_value=7)),
        *(x.at[:, INDEX, INDEX[::-1]].get(mode="fill"), jnp.take_along_axis(x, x.argsort(1), 1)),
        jax.vmap(lambda at: lax.dynamic_slice(x, (0, at, at), (x.shape[0], 2, 3)))(INDEX),
    ],
    "scatter": lambda x: [
        *(x.at[:, INDEX].add(x[:, :1]), x.at[INDEX, 1:3].max(0.5), x.at[:, 1, 2:4].set(9)),
        lax.dynamic_update_slice(x, -x[:, :2, :3], (0, 5, 1)),
    ],
    "shapes": lambda x: [
        lax.pad(x, np.float32(2), [(1, 0, 0), (-1, 2, 2), (0, -2, 0)]),
        *(x.reshape(-1, 3), x[::-1, 1::2], jnp.tile(x, (2, 1, 2)), *jnp.unstack(x, axis=1)),
    ],
    "products": lambda x: [
        *(jnp.einsum("nab,nac->cnb", x, x), jnp.einsum("nab,mab->nm", x, x)),
        *(
            lax.conv_general_dilated(
                x.reshape(-1, 2, 4, 3), KERNEL, (1, 1), pads, holes, None, None, 2
            )
            for pads, holes in [(((2, 3), (0, 1)), (2, 3)), (((-1, 4), (3, 0)), (2, 1))]
        ),
        lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3), (1, 2, 2), ((0, 0), (0, 1), (1, 1))),
        lax.reduce_window(x, 0.0, lax.add, (1, 1, 2), (1, 1, 1), ((0, 0), (0, 0), (2, 0))),
    ],
    "control": lambda x: [
        *lax.scan(lambda c, row: (c / 2 + row, c), jnp.ones((4, 6), x.dtype), x, reverse=True),
        lax.while_loop(lambda v: v.sum() < 99, lambda v: 2 * v, 1 + abs(x).sum(0)),
        lax.switch(x.shape[0], [jnp.sin, jnp.cos, jnp.negative], x),
    ],
}
INTEGERS = {
    "arithmetic": lambda x: [
        *(x // 7, x % -7, lax.rem(x, x >> 31 | 1), jnp.maximum(x, x[:, ::-1]), jnp.sign(x), abs(x)),
        *(x << 3, x >> 40, x ^ 255, ~x, x.astype(np.int32), x.astype(np.uint8) * np.uint8(3)),
    ],
    "unsigned": lambda x: [
        *(lax.bitcast_convert_type(x, np.uint16), x.astype("uint64") % np.uint64(1000003)),
        *(
            op(x.astype("uint64"), x[:, ::-1, ::-1].astype("uint64") | 1)
            for op in (lax.div, lax.le)
        ),
    ],
    "reductions": lambda x: [
        *(x.sum(), x.sum(1), x.max(2), x.min(0, initial=5), x.argmax(1), x.cumsum(2), x.sort(2)),
        x.at[:, INDEX].add(x[:, :1]),
    ],
}


def floats(rows):
    return np.random.default_rng(rows).integers(-6, 7, (rows, 4, 6)).astype("f") / 2


def integers(rows):
    """Beyond what float64 holds, and on both sides of the edges of 32 bits."""
    bases = np.array([2**55, -(2**55), 2**31, 2**32, 0, 2**55])
    return bases + np.random.default_rng(rows).integers(-3, 4, (rows, 4, 6))


CASES = [(f, floats) for f in FLOATS.values()] + [(f, integers) for f in INTEGERS.values()]


@pytest.mark.parametrize(
    ("function", "draw"), CASES, ids=[*FLOATS, *(f"int64-{n}" for n in INTEGERS)]
)
def test_matches_jax(tmp_path, function, draw):
    with jax.enable_x64():
        session = session_for(function, draw(1).dtype, tmp_path)
        for x in map(draw, (3, 1)):
            expected = evaluate_now(lambda x=x: function(jnp.asarray(x)))
            for index, (got, want) in enumerate(
                zip(session.run(None, {"x": x}), expected, strict=True)
            ):
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(
                        got, want, 1e-5, 1e-6, err_msg=str(index), strict=True
                    )
                else:
                    np.testing.assert_array_equal(got, want, str(index), strict=True)


def test_an_empty_batch(tmp_path):
    def function(x):
        stacked = lax.scan(lambda c, row: (c, row), 0.0, x)[1]
        filled = x.at[INDEX].get(mode="fill", fill_value=7)
        return [x.sum(0), (x > 0).all(), x.sort(2), x.sort(0), stacked, filled, x.at[INDEX].add(1)]

    with jax.enable_x64():
        results = session_for(function, np.float32, tmp_path).run(None, {"x": floats(0)})
    empty = floats(0)
    expected = [np.zeros((4, 6)), True, empty, empty, empty, np.full((5, 4, 6), 7), empty]
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, np.asarray(want, got.dtype), strict=True)
