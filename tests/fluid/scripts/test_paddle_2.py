"""The expected values are those of Paddle 2.6.2."""

import json
import pathlib
import pickle

import numpy as np
import pytest

import fluidjax
from fluidjax.fluid import mode
from tests.fluid.scripts.paddle_2 import CASES, FEED

RECORDED = json.loads((pathlib.Path(__file__).parents[2] / "fixtures/paddle_2.json").read_text())


@pytest.fixture(autouse=True)
def static(paddle, monkeypatch):
    monkeypatch.setattr(mode, "is_paddle_2", False)
    before = dict(vars(paddle.Tensor))
    paddle.enable_static()
    yield
    for name, value in list(vars(paddle.Tensor).items()):
        if name not in before:
            delattr(paddle.Tensor, name)
        elif value is not before[name]:
            setattr(paddle.Tensor, name, before[name])


@pytest.mark.parametrize("line", CASES, ids=lambda line: line[:30])
def test_as_in_paddle(paddle, line):
    for found, expected in zip(CASES[line](paddle, line), RECORDED[line], strict=True):
        assert found[:2] == expected[:2]
        np.testing.assert_allclose(found[2], expected[2], rtol=1e-5, atol=1e-6)


def test_a_model_is_saved_by_its_prefix(paddle, tmp_path):
    x, start = paddle.static.data("x", [None, 3]), paddle.nn.initializer.Constant(2)
    y = paddle.static.nn.fc(x, 1, weight_attr=start)
    executor = paddle.static.Executor("cpu")
    executor.run(paddle.static.default_startup_program())
    for name in "first", "second":
        paddle.static.save_inference_model(tmp_path / name, [x], [y], executor)
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, feeds, fetches = paddle.static.load_inference_model(tmp_path / "first", executor)
        (found,) = executor.run(program, {feeds[0]: FEED["x"]}, fetches)
    np.testing.assert_allclose(found, [[2], [3.5]])


def test_random_tensors_follow_the_seed(paddle, monkeypatch):
    monkeypatch.setattr(paddle.static.Program, "_global_seed", 0)
    paddle.seed(0)
    drawn = [paddle.rand([999]), paddle.normal(3.0, 2.0, [999]), paddle.randint(4, shape=[999])]
    executor = paddle.static.Executor()
    first, second = (executor.run(fetch_list=drawn, scope=paddle.static.Scope()) for _ in "12")
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose([x.mean() for x in first], [0.5, 3, 1.5], rtol=0.1)


def test_grids_and_certain_draws(paddle):
    certain = paddle.assign(np.float32([0, 1, 0]))
    results = paddle.bernoulli(certain), paddle.multinomial(certain, 2, True)
    grids = paddle.meshgrid([certain, paddle.arange(2.0)])
    found = paddle.static.Executor().run(fetch_list=[*results, *grids])
    expected = [0, 1, 0], [1, 1], *np.meshgrid([0, 1, 0], [0, 1], indexing="ij")
    np.testing.assert_equal(found, list(expected))


def test_a_build_strategy_has_the_later_switches(paddle):
    strategy = paddle.static.BuildStrategy()
    assert (strategy.fuse_bn_add_act_ops, strategy.enable_addto) == (True, False)


def test_a_loader_needs_no_variables(paddle):
    class Counting(paddle.io.IterableDataset):
        def __iter__(self):
            return ([np.float32([n]), np.int64([-n])] for n in range(5))

    loader = paddle.io.DataLoader(Counting(), batch_size=2, drop_last=True)
    for _ in range(2):
        found = [[np.array(field).ravel().tolist() for field in step] for step in loader()]
        assert found == [[[0, 1], [0, -1]], [[2, 3], [-2, -3]]]


def test_dynamic_mode_is_refused_at_the_first_layer(paddle):
    mode.is_paddle_2 = False
    with pytest.raises(fluidjax.FluidError, match=r"Linear is made in .* dynamic.*enable_static"):
        paddle.nn.Linear(2, 2)


def test_what_paddleocr_imports(paddle):
    import paddle.distributed as dist
    from paddle.io import Dataset, DistributedBatchSampler
    from paddle.nn import LSTM
    from paddle.utils import try_import

    assert (dist.get_rank(), dist.get_world_size(), try_import("json")) == (0, 1, json)
    assert all(map(callable, [Dataset, DistributedBatchSampler]))
    with pytest.raises(Exception, match=r"fluid\.layers has more"):
        LSTM(1, 1)


def test_decorators_fail_no_sooner_than_their_function_is_called(paddle):
    assert paddle.no_grad()(paddle.jit.not_to_static(abs))(-1) == 1
    converted = paddle.jit.to_static(input_spec=[])(abs)
    with pytest.raises(fluidjax.FluidError, match="to_static"):
        converted(-1)


def test_sizes_that_are_variables_leave_the_known_ones_declared(paddle):
    x, row = paddle.static.data("x", [None, 3]), paddle.static.data("row", [3])
    results = paddle.expand(row, paddle.shape(x)), paddle.expand(x, [paddle.shape(x)[0], -1])
    assert [y.shape for y in (*results, paddle.masked_select(x, x > 0))] == [
        (-1, 3),
        (-1, 3),
        (-1,),
    ]


@pytest.fixture
def trained(paddle):
    """A program after one step of Adam, its input and output, and its executor."""
    x = paddle.static.data("x", [None, 3])
    y = paddle.static.nn.fc(x, 1)
    paddle.optimizer.Adam().minimize(paddle.mean(y))
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    executor.run(feed={"x": FEED["x"]})
    return paddle.static.default_main_program(), x, y, executor


@pytest.mark.filterwarnings("error")
def test_a_state_dict_is_saved_in_any_nesting(paddle, trained, tmp_path):
    program, _, y, executor = trained
    state = {
        "model": program.state_dict("param"),
        "rest": [program.state_dict("opt"), (1, {2: "a"})],
    }
    paddle.save(state, tmp_path / "state")
    paddle.save(program, tmp_path / "program")
    expected = [executor.run(feed={"x": FEED["x"]}, fetch_list=[y]) for _ in range(2)]
    plain = pickle.loads((tmp_path / "state").read_bytes())
    assert sorted(plain["model"]) == ["fc_0.b_0", "fc_0.w_0"]
    loaded, again, scope = (
        *map(paddle.load, sorted(tmp_path.iterdir())[::-1]),
        paddle.static.Scope(),
    )
    np.testing.assert_equal(loaded, plain)
    assert loaded["rest"][1] == (1, {2: "a"})
    for part in loaded["model"], loaded["rest"][0]:
        again.set_state_dict(part, scope)
    found = [executor.run(again, {"x": FEED["x"]}, [y.name], scope=scope) for _ in range(2)]
    np.testing.assert_allclose(found, expected, 1e-6)


def test_a_model_goes_through_bytes(paddle, trained):
    (program, x, y, executor), static = trained, paddle.static
    program.global_block().var("fc_0.w_0").set_value(np.float32([[1], [2], [0]]))
    program.global_block().var("fc_0.b_0").set_value(np.float32([3]))
    model, weights = (
        static.serialize_program([x], [y]),
        static.serialize_persistables(x, y, executor),
    )
    with static.scope_guard(static.Scope()):
        static.deserialize_persistables(
            loaded := static.deserialize_program(model), weights, executor
        )
        np.testing.assert_allclose(executor.run(loaded, {"x": FEED["x"]})[0], [[0.5], [5.25]])


def test_dropout_along_axes_drops_whole_slices(paddle):
    (y,) = paddle.static.Executor().run(
        fetch_list=[paddle.nn.Dropout2D()(paddle.ones([9, 9, 2, 2]))]
    )
    assert set(y.sum((2, 3)).ravel()) == {0, 8}


def test_a_row_meets_each_row_of_a_batch(paddle):
    x, row = paddle.static.data("x", [None, 3]), paddle.static.data("row", [3])
    feed = {"x": np.tile(FEED["x"], (2, 1))[:3], "row": FEED["row"]}
    found = paddle.static.Executor().run(feed=feed, fetch_list=[row * x, row > x])
    np.testing.assert_allclose(found, [feed["row"] * feed["x"], feed["row"] > feed["x"]])


def test_a_parameter_can_be_spared_the_clip(paddle):
    x, spared = paddle.static.data("x", [None, 3]), paddle.ParamAttr(need_clip=False)
    loss = paddle.sum(paddle.static.nn.fc(x, 1, bias_attr=spared))
    pairs = paddle.nn.ClipGradByValue(0.1)(paddle.static.append_backward(loss))
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    weight, bias = executor.run(feed={"x": FEED["x"]}, fetch_list=[grad for _, grad in pairs])
    np.testing.assert_allclose([*weight.ravel(), *bias], [0.1, -0.1, 0.1, 2])


@pytest.mark.parametrize(
    ("options", "gain"), [((), 2**0.5), ((1.0, "leaky_relu"), 1), ((0.0, "tanh"), 5 / 3)]
)
def test_kaiming_follows_the_nonlinearity(paddle, options, gain):
    start = paddle.nn.initializer.KaimingUniform(None, *options)
    weight = paddle.create_parameter([300, 100], "float32", default_initializer=start)
    (found,) = paddle.static.Executor().run(
        paddle.static.default_startup_program(), fetch_list=[weight.name]
    )
    np.testing.assert_allclose(abs(found).max(), gain / 10, rtol=0.01)


@pytest.mark.parametrize(
    "options", [{"ceil_mode": True}, {"padding": "SAME"}, {"data_format": "NHWC"}]
)
def test_a_mask_is_refused_with_options_that_its_op_would_ignore(paddle, options):
    with pytest.raises(fluidjax.FluidError, match="return_mask needs NCHW"):
        paddle.nn.functional.max_pool2d(paddle.ones([1, 3, 3, 3]), 2, return_mask=True, **options)
