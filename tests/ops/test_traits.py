"""A user's op takes part in every pass through what it declares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array, lax

import fluidjax
from fluidjax import Ragged, fluid
from fluidjax.fluid import layers
from fluidjax.ir import Graph
from fluidjax.ir.passes.layout import to_channels_last
from fluidjax.ir.passes.precision import to_bfloat16
from fluidjax.ops import registry
from fluidjax.ops.rows import as_ragged
from fluidjax.runtime.executor import Executor
from fluidjax.samples import sample_feed
from fluidjax.values.ragged import rows_like
from tests.parallel import regression
from tests.programs import program

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch, fresh):
    monkeypatch.setattr(registry, "_definitions", dict(registry.definitions()))


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def narrowed(x):
    return np.asarray(x, jnp.bfloat16).astype(np.float32)


def append(type, attrs=None, **inputs):
    helper = layers.LayerHelper(type)
    out = helper.create_variable_for_type_inference("float32")
    helper.append_op(type, inputs, {"Out": out}, attrs)
    return out


def test_channels_last():
    layouts = []

    @fluidjax.op("ramp", layout=fluidjax.ChannelsLast(attribute="order"))
    def ramp(x: Array, *, order: str = "NCHW") -> Array:
        layouts.append(order)
        return x + lax.broadcasted_iota(x.dtype, x.shape, order.index("C"))

    x, w = normal(2, 3, 5, 5), normal(4, 3, 3, 3)
    source = program(("conv2d", "Input=x Filter=w", "Output=h"), ("ramp", "X=h", "Out=y"), x=x, w=w)
    (y,) = Executor().run(source, {"x": x, "w": w}, ["y"])
    assert set(layouts) == {"NHWC"}
    expected = lax.conv(x, w, (1, 1), "VALID") + np.arange(4).reshape(4, 1, 1)
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_an_op_that_declares_no_layout_keeps_fluids():
    fluidjax.op("first_channel")(lambda x: x[:, :1])
    ops = ("conv2d", "Input=x Filter=w", "Output=h"), ("first_channel", "X=h", "Out=y")
    graph = Graph(program(*ops).global_block())
    to_channels_last(graph)
    assert [node.name for node in graph.latest["y"].producer.reads()] == ["h"]


def test_bfloat16_narrows_the_factors_alone():
    @fluidjax.op("affine", inputs="A B Shift", product=fluidjax.Product("A B"))
    def affine(a: Array, b: Array, shift: Array) -> Array:
        return jnp.matmul(a, b, preferred_element_type=np.float32) + shift

    feed = {"a": normal(3, 4), "b": normal(4, 2), "s": normal(2)}
    source = program(("affine", "A=a B=b Shift=s", "Out=y"), **feed)
    (y,) = Executor(precision="bfloat16").run(source, feed, ["y"])
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, narrowed(feed["a"]) @ narrowed(feed["b"]) + feed["s"], atol=1e-6)


@pytest.mark.parametrize(("declared", "factor"), [({}, 2), ({"calibrated": True}, 1)])
def test_an_op_that_takes_is_test_trains_unless_it_is_calibrated(tmp_path, declared, factor):
    @fluidjax.op("double_in_training", **declared)
    def double_in_training(x: Array, *, is_test: bool = False) -> Array:
        return x if is_test else 2 * x

    y = append("double_in_training", X=fluid.data("x", [-1, 2]))
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], regression.started())
    model, feed = fluidjax.load(tmp_path), {"x": normal(3, 2)}
    np.testing.assert_array_equal(model.apply({}, feed)[0], feed["x"])
    [trained], _ = model.apply_training({}, feed, jax.random.key(0))
    np.testing.assert_array_equal(trained, factor * feed["x"])


def register_centre():
    @fluidjax.op(
        "centre",
        inputs="X Average",
        outputs="Out AverageOut",
        statistics="Average",
        pools_batch=lambda is_test, **_: not is_test,
    )
    def centre(x: Ragged | Array, average: Array, *, is_test: bool = False, axis_name: str = ""):
        rows = as_ragged(x)
        if not is_test:
            sums = rows.masked().sum(0), jnp.float32(rows.num_rows)
            total, count = lax.psum(sums, axis_name) if axis_name else sums
            average = total / count
        return rows_like(x, rows.values - average), average


def centred(x):
    average = layers.create_global_var(x.shape[1:], 1.0, "float32", True, name="average")
    average.stop_gradient = True
    return append("centre", X=x, Average=average)


def test_statistics_are_updated_and_not_trained(tmp_path):
    register_centre()
    y = centred(fluid.data("x", [-1, 2]))
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], regression.started())
    model, x = fluidjax.load(tmp_path), normal(3, 2)
    assert list(model.trainable_names) == []
    np.testing.assert_array_equal(model.apply(model.params, {"x": x})[0], x - 1)
    _, updates = model.apply_training(model.params, {"x": x}, jax.random.key(0))
    np.testing.assert_allclose(updates["average"], x.mean(0), atol=1e-6)


@pytest.mark.parametrize("rows", [8, 6], ids=["all busy", "one idle"])
def test_data_parallelism_pools_the_batch(rows):
    register_centre()
    loss, batch = regression.build(through=centred), regression.batch(rows)
    regression.started().run(regression.on_places(4, loss), batch)
    whole = {"x": batch["x"] - batch["x"].mean(0), "y": batch["y"]}
    regression.assert_close(regression.value("w"), regression.descend(regression.START, [whole]))


def test_data_parallelism_shards_accumulators():
    shapes = set()

    @fluidjax.op(
        "heavy", inputs="Param Grad Total", outputs="ParamOut TotalOut", accumulators="Total"
    )
    def heavy(param: Array, grad: Array, total: Array):
        shapes.add(total.shape)
        return param - regression.RATE * (total + grad), total + grad

    class Heavy:
        def minimize(self, loss):
            ((param, grad),) = fluid.backward.append_backward(loss)
            total = layers.create_global_var(param.shape, 0.0, "float32", True)
            inputs = {"Param": param, "Grad": grad, "Total": total}
            loss.block.append_op("heavy", inputs, {"ParamOut": param, "TotalOut": total})

    loss, batch = regression.build(Heavy()), regression.batch(4)
    reduce = fluid.BuildStrategy.ReduceStrategy.Reduce
    regression.started().run(regression.on_places(2, loss, reduce_strategy=reduce), batch)
    assert shapes == {(2, 1)}
    regression.assert_close(regression.value("w"), regression.descend(regression.START, [batch]))


@pytest.mark.parametrize("synced", [False, True])
def test_inplace_abn_pools_the_batch_only_on_request(synced):
    y = layers.inplace_abn(fluid.data("x", [-1, 1]))
    shares = np.float32([[[1], [3]], [[10], [30]]])
    places = regression.on_places(2, sync_batch_norm=synced)
    (got,) = regression.started().run(places, {"x": shares.reshape(4, 1)}, [y])
    over = (0, 1) if synced else 1
    expected = (shares - shares.mean(over, keepdims=True)) / shares.std(over, keepdims=True)
    regression.assert_close(got, expected.reshape(4, 1))


def test_samples_stay_within_declared_indices():
    contents = {"Which": fluidjax.Indices("Table", axis=1)}
    fluidjax.op("pick", inputs="Table Which", contents=contents)(lambda table, i: table[:, i])
    source = program(("pick", "Table=t Which=i", "Out=y"), t=normal(9, 5), i=np.zeros(200, int))
    assert set(sample_feed(source, ["i"])["i"]) == set(range(5))


def test_a_refused_gradient_is_reported():
    fluidjax.op("opaque", gradient=False)(lambda x: x)
    loss = regression.build(through=lambda x: append("opaque", X=x))
    with pytest.raises(fluidjax.FluidError, match="opaque has no gradient"):
        regression.started().run(feed=regression.batch(2), fetch_list=[loss])


PRODUCTS = {
    "fc": ("Input=x W=w Bias=b", {}, lambda x, w, b: x @ w + b),
    "addmm": ("Input=b X=x Y=w", {}, lambda x, w, b: x @ w + b),
    "einsum": ("Operands=x,w", {"equation": "ij,jk->ik"}, lambda x, w, b: x @ w),
    "multi_dot": ("X=x,w", {}, lambda x, w, b: x @ w),
}


@pytest.mark.parametrize("type", PRODUCTS)
def test_bfloat16_narrows_built_in_products(type):
    inputs, attrs, reference = PRODUCTS[type]
    # bfloat16 holds the integers and their products, but not the fraction beside them.
    x, w, b = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]]), normal(2)
    feed = {"x": x + 2**-10, "w": w + 2**-10, "b": b}
    source = program((type, inputs, "Out=y", attrs), **feed)
    (y,) = Executor(precision="bfloat16").run(source, feed, ["y"])
    np.testing.assert_allclose(y, reference(x, w, b), rtol=1e-6)


def test_every_product_names_its_own_inputs_and_is_narrowed():
    products = [d for d in registry.definitions().values() if d.traits.product]
    assert {"mv", "conv3d_transpose", "lstm", "gru", "rnn"} <= {d.type for d in products}
    for definition in products:
        factors = definition.traits.product.factors.split()
        assert set(factors) <= {slot.name for slot in definition.inputs}
        inputs = " ".join(f"{slot}={slot}" for slot in factors)
        graph = Graph(program((definition.type, inputs, "Out=y", {"equation": "i,i"})).blocks[0])
        (op,) = graph.ops
        to_bfloat16(graph, all_products=True)
        assert [node.name for node in op.reads()] == [f"{x}@bfloat16" for x in sorted(factors)]


def test_a_recurrence_trains_in_bfloat16():
    x = fluid.data("x", [-1, 3], lod_level=1)
    hidden, _ = layers.dynamic_lstm(layers.fc(x, 16), 16)
    loss = layers.mean(layers.dynamic_gru(layers.fc(hidden, 12), 4))
    gradients = [gradient for _, gradient in fluid.backward.append_backward(loss)]
    feed = {"x": fluidjax.Ragged.from_offsets(normal(7, 3), [[0, 4, 7]])}
    wide = regression.started().run(feed=feed, fetch_list=gradients)
    narrow = fluid.Executor(fluid.CPUPlace(), precision="bfloat16").run(None, feed, gradients)
    for got, expected in zip(narrow, wide, strict=True):
        assert got.dtype == np.float32 and not np.array_equal(got, expected)
        np.testing.assert_allclose(got, expected, atol=2**-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x[:100], (-1, 4)),
        (lambda x: x.reshape(-1, 8)[:100], (-1, 8)),
        (lambda x: x.reshape(-1, 11, 4).sum(1), (-1, 4)),
        (lambda x: x.sum(0), (4,)),
    ],
    ids=["capped", "divided and capped", "multiple of 11", "fixed"],
)
def test_shapes_are_inferred_for_any_number_of_rows(request, function, shape):
    fluidjax.op(request.node.name.replace(" ", "_"))(function)
    y = append(request.node.name.replace(" ", "_"), X=fluid.data("x", [-1, 4]))
    assert y.shape == shape
    (got,) = regression.started().run(feed={"x": (x := normal(22, 4))}, fetch_list=[y])
    np.testing.assert_allclose(got, function(x), atol=1e-5)


def test_an_op_is_not_refused_for_sizes_that_it_was_never_given():
    @fluidjax.op("in_blocks")
    def in_blocks(x: Array) -> Array:
        if x.shape[0] % 37:
            raise ValueError("the rows must come in whole blocks")
        return x

    y = append("in_blocks", X=fluid.data("x", [-1, 4]))
    (got,) = regression.started().run(feed={"x": (x := normal(37, 4))}, fetch_list=[y])
    np.testing.assert_array_equal(got, x)
    with pytest.raises(ValueError, match="whole blocks"):
        append("in_blocks", X=fluid.data("fixed", [5, 4]))
