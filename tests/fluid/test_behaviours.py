"""Control flow, decoders, detection and distributions compute what Fluid 1.8.5 computes."""

import json

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.fluid import layers
from tests.fluid.behaviours import CASES, RECORDING, Bench


@pytest.mark.parametrize("case", CASES)
def test_results_are_fluids(case):
    expected = json.loads(RECORDING.read_text())[case.__name__]
    for ours, theirs in zip(Bench(fluid).run(case), expected, strict=True):
        assert ours["lod"] == theirs["lod"]
        np.testing.assert_allclose(ours["values"], theirs["values"], 1e-5, 1e-6, strict=True)


def values(case):
    return [np.array(result["values"]) for result in Bench(fluid).run(case)]


def test_loop_variables_are_assigned_together():
    def fibonacci(layers, bench):
        first = [layers.fill_constant([1], "int64", n) for n in (1, 0)]
        return layers.while_loop(lambda new, old: new < 50, lambda a, b: [a + b, a], first)

    assert values(fibonacci) == [55, 34]


def test_samples_have_the_right_shape_and_moments():
    def draws(layers, bench):
        yield layers.Uniform(1.0, 3.0).sample([4000], seed=1)
        yield layers.Normal(bench.given([-5, 5]), bench.given([1, 2])).sample([4000], seed=1)

    uniform, normal = values(draws)
    assert uniform.shape == (4000,) and 1 <= uniform.min() < 1.01 and 2.99 < uniform.max() <= 3
    # Four standard errors.
    np.testing.assert_allclose([normal.mean(0), normal.std(0)], [[-5, 5], [1, 2]], atol=0.13)


def test_mistakes_are_named_and_leave_the_outer_block_current():
    with fluid.program_guard(main := fluid.Program(), fluid.Program()):
        x = fluid.data("x", [4, 3])
        flag = layers.reduce_sum(x) > 0
        with pytest.raises(TypeError, match=r"one bool, but 'x' is float32\[4, 3\]"):
            layers.While(x)
        with pytest.raises(ValueError, match="the other returns None"):
            layers.cond(flag, lambda: x)
        with pytest.raises(ValueError, match="nest like loop_vars"):
            layers.while_loop(lambda x: flag, lambda x: [x, x], [x])
        rnn = layers.StaticRNN()
        with pytest.raises(ValueError, match="inside the step"):
            rnn.step_input(x)
        with pytest.raises(ValueError, match="update_memory was not called"), rnn.step():
            rnn.output(rnn.step_input(x) + rnn.memory(x))
        with pytest.raises(ValueError, match="must be 12 wide, but 'x'"):
            layers.dynamic_gru(x, 4)
        with pytest.warns(UserWarning, match="always uses tanh"):
            layers.gru_unit(x, x[:, :1], 3, activation="relu")
    assert main.current_block_idx == 0


def test_class_0_is_detected_and_scored_if_another_is_the_background(fresh):
    boxes = layers.assign(np.float32([[0, 0, 1, 1]]))
    offsets, logits = (layers.assign(np.float32(x)) for x in ([[[0, 0, 0, 0]]], [[[1, 1]]]))
    found = layers.detection_output(offsets, logits, boxes, None, background_label=1)
    truth = layers.lod_reset(layers.assign(np.float32([[0, 0, 0, 1, 1]])), None, [0, 1])
    precision = layers.detection.detection_map(found, truth, 2, background_label=1)
    got = fluid.Executor().run(fetch_list=[found, precision])
    np.testing.assert_allclose(got[0], [[0, 0.5, 0, 0, 1, 1]])
    np.testing.assert_allclose(got[1], [1])
