"""The expected values are those of Paddle 2.6.2."""

import json
import pathlib

import numpy as np
import pytest

import fluidjax
from tests.fluid.scripts.paddle_2 import CASES, FEED

RECORDED = json.loads((pathlib.Path(__file__).parents[2] / "fixtures/paddle_2.json").read_text())


@pytest.fixture(autouse=True)
def static(paddle, monkeypatch):
    monkeypatch.setattr(paddle.paddle2, "is_static", False)
    before = set(vars(paddle.Tensor))
    paddle.enable_static()
    yield
    for name in set(vars(paddle.Tensor)) - before:
        delattr(paddle.Tensor, name)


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
    paddle.paddle2.is_static = False
    with pytest.raises(fluidjax.FluidError, match=r"Linear is made in .* dynamic.*enable_static"):
        paddle.nn.Linear(2, 2)


def test_what_paddleocr_imports(paddle):
    import paddle.distributed as dist
    from paddle.io import Dataset, DistributedBatchSampler
    from paddle.nn import Conv3D
    from paddle.utils import try_import

    assert (dist.get_rank(), dist.get_world_size(), try_import("json")) == (0, 1, json)
    assert all(map(callable, [Dataset, DistributedBatchSampler]))
    with pytest.raises(Exception, match=r"fluid\.layers has more"):
        Conv3D(1, 1, 1)


def test_decorators_fail_no_sooner_than_their_function_is_called(paddle):
    assert paddle.no_grad()(paddle.jit.not_to_static(abs))(-1) == 1
    converted = paddle.jit.to_static(input_spec=[])(abs)
    with pytest.raises(fluidjax.FluidError, match="to_static"):
        converted(-1)
