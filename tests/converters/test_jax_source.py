import jax
import numpy as np
import pytest

import fluidjax.demo
from tests import recordings
from tests.converters.helpers import assert_passes_ruff, assert_same, linear, model, text_of
from tests.programs import MODELS, recorded_steps


@pytest.mark.parametrize(
    "name", ["lenet", "dynamic_rnn_tagger", "v2_while_cond", "ssd", "v2_masked_select_nonzero"]
)
def test_matches_paddle(converted, name):
    steps, tolerance = recorded_steps(name)
    (feed, expected), *_ = steps
    result = converted(MODELS / name / "model", inputs=feed)
    assert_same(result.apply(result.load_params(), feed), expected, tolerance)
    assert_passes_ruff(result)


def test_a_dense_model_is_plain_calls_for_any_batch(converted):
    result = converted(MODELS / "mlp_two_towers" / "model")
    assert result.FORMAT_VERSION == 1
    assert "lifted" not in text_of(result)
    assert "axis=-1" not in text_of(result)
    assert "def conv2d" not in text_of(result.ops)
    steps, tolerance = recorded_steps("mlp_two_towers")
    for feed, expected in steps[:2]:
        assert_same(jax.jit(result.apply)(result.load_params(), feed), expected, tolerance)


def test_gradients_reach_fluids_weights(converted):
    result = converted(fluidjax.demo.MODEL)
    weights, image = result.load_weights(), np.load(fluidjax.demo.DATA)["test_images"][:2]

    def score(filter):
        params = result.prepare(weights | {"conv2d_0.w_0": filter})
        return jax.numpy.log(result.apply(params, {"image": image})[0][:, 0]).sum()

    value_and_grad, filter = jax.jit(jax.value_and_grad(score)), weights["conv2d_0.w_0"]
    gradient = value_and_grad(filter)[1]
    step = 1e-3 * gradient / np.linalg.norm(gradient)
    slope = (value_and_grad(filter + step)[0] - value_and_grad(filter - step)[0]) / 2e-3
    np.testing.assert_allclose(np.linalg.norm(gradient), slope, rtol=0.02)


@pytest.mark.parametrize(
    "name", ['a"b', 'a\'b"""', "x\nimport os", "../up", "lambda", "ops", "\\", "é\u2028", "9"]
)
def test_any_name_is_harmless(converted, name):
    program, weights = linear(name)
    block = program.global_block()
    block.add_var(f"{name} ", (-1, 2))
    block.add_op("relu", {"X": ["y"]}, {"Out": [f"{name} "]})
    program.set_interface(["x"], [f"{name} "])
    result = converted(program, **weights)
    assert [f"{name} "] == result.OUTPUTS
    assert list(result.load_weights()) == [name]
    np.testing.assert_array_equal(result.apply(result.load_params(), {"x": [[1, -3]]}), [[[0, 2]]])


def test_64_bit_values_stay_exact_or_are_refused(converted):
    program, weights = model(
        ("elementwise_add", "X=x Y=w", "Out=y"),
        params={"w": np.array([2**40 + 1])},
        x=np.zeros((1, 1), np.int64),
    )
    result = converted(program, **weights)
    params = result.load_params()
    assert result.apply(params, {"x": np.array([[2**41]])})[0].tolist() == [[3 * 2**40 + 1]]
    with pytest.raises(result.ops.FeedError, match="cut to 32 bits"):
        jax.jit(lambda x: result.apply(params, {"x": x}))(np.array([[1]]))


def test_bad_input_is_never_a_plausible_answer(converted):
    program, weights = model(
        ("lookup_table_v2", "Ids=x W=w", "Out=y"),
        params={"w": np.ones((3, 2), "f")},
        x=np.zeros(1, np.int64),
    )
    result = converted(program, **weights)
    params = result.load_params()
    with pytest.raises(result.ops.OpError, match="id 3 is outside"):
        result.apply(params, {"x": np.array([3])})
    assert np.isnan(jax.jit(result.apply)(params, {"x": np.array([3])})[0]).all()
    for feed, complaint in [({}, "must map"), ({"x": [0.5]}, "int64"), ({"x": [[0]]}, "shape")]:
        with pytest.raises(result.ops.FeedError, match=complaint):
            result.apply(params, feed)


def test_a_fed_shape_follows_the_feed(converted):
    program, _ = model(
        ("reshape2", "X=x Shape=to", "Out=y"),
        feeds="x to",
        x=np.zeros(1, "f"),
        to=np.zeros(1, np.int32),
    )
    x = np.arange(6, dtype="f")
    # Once as the sample showed it, and once where only the converted code finds out.
    for inputs in ({"x": x, "to": np.int32([2, 3])}, None):
        result = converted(program, inputs=inputs)
        for shape in ([2, 3], [3, 2]):
            (y,) = result.apply({}, {"x": x, "to": np.int32(shape)})
            np.testing.assert_array_equal(y, x.reshape(shape))


@pytest.mark.parametrize("name", ["optimizer_adam", "if_else_rows"])
def test_training_matches_paddle(converted, name):
    case = recordings.load(name)
    result = converted(case.program, weights=case.state, fetches=list(case.fetches[0]))
    state = result.init()
    for feed, expected in zip(case.feeds, case.fetches, strict=True):
        state, fetches = result.step(state, feed)
        assert_same(fetches, list(expected.values()), case.tolerance)
    for variable, value in case.final.items():
        np.testing.assert_allclose(state.variables[variable], value, **case.tolerance)


def test_a_failed_step_keeps_the_state_and_dropout_draws_as_the_source_does(converted):
    from fluidjax import fluid

    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        rows = fluid.embedding(fluid.data("ids", [None], "int64"), [5, 8], is_sparse=True)
        fluid.optimizer.SGD(0.5).minimize(fluid.layers.mean(fluid.layers.dropout(rows, 0.5)))
    result = converted(main, startup=startup, check=True)
    first, other = result.init(1), result.init(2)
    table = first.variables["embedding_0.w_0"]
    assert not np.array_equal(table, other.variables["embedding_0.w_0"])
    state, (loss,) = jax.jit(result.step)(first, {"ids": np.array([1, 7])})
    assert np.isnan(loss)
    np.testing.assert_array_equal(state.variables["embedding_0.w_0"], table)


def test_a_filled_copy_can_be_written_to(converted):
    assignment = {"axes": [1], "starts": [0], "ends": [1], "steps": [1], "shape": [1]}
    program, _ = model(
        ("fill_any_like", "X=x", "Out=filled", {"value": 2.0}),
        ("set_value", "Input=filled", "Out=y", assignment | {"fp32_values": [5.0]}),
        x=np.zeros((1, 2), "f"),
    )
    assert converted(program).apply({}, {"x": np.zeros((1, 2), "f")})[0].tolist() == [[5, 2]]
