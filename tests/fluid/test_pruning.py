"""Which parts of a training program run, or are saved, when only some are asked for."""

import numpy as np
import pytest

from fluidjax import fluid, load
from fluidjax.fluid import layers

ONES = np.ones((2, 1), np.float32)
FEED = {"x": ONES, "y": 0 * ONES}


def regression(name="w", **options):
    """A loss of w squared, with w = 2 at first. A step halves w."""
    attr = fluid.ParamAttr(name, fluid.initializer.Constant(2))
    out = layers.fc(fluid.data("x", [None, 1]), 1, param_attr=attr, bias_attr=False)
    loss = layers.mean(layers.square_error_cost(out, fluid.data("y", [None, 1])))
    return loss, fluid.optimizer.SGD(0.25, **options).minimize(loss)


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def weights(*names):
    return [np.array(fluid.global_scope().find_var(name).get_tensor()).item() for name in names]


def test_a_clone_for_testing_does_not_train(program):
    loss, _ = regression()
    clone, executor = program.clone(for_test=True), started()
    losses = [executor.run(p, FEED, [loss])[0].item() for p in (clone, program, clone, clone)]
    assert losses == [4, 4, 1, 1]
    assert [p.name for p in clone.all_parameters()] == ["w"]


def test_use_prune_trains_but_skips_what_is_not_fetched():
    loss, _ = regression()
    counter = layers.autoincreased_step_counter()
    assert started().run(None, FEED, [loss], use_prune=True) == [4]
    assert weights("w", counter.name) == [1, 0]


@pytest.mark.parametrize("places", [0, 1, 2])
def test_fetching_one_optimizer_runs_it_alone(program, places):
    regression("other")
    loss, step = regression()
    if places:
        program = fluid.CompiledProgram(program)
        program.with_data_parallel(loss.name, places=fluid.cpu_places(places))
    executor = started()
    losses = [executor.run(program, FEED, [loss, step])[0].mean() for _ in range(2)]
    assert losses == [4, 1] and weights("w", "other") == [0.5, 2]


def test_a_fetched_optimizer_keeps_its_clipping_and_decay():
    decay, clip = fluid.regularizer.L2Decay(0.5), fluid.clip.GradientClipByValue(1)
    _, step = regression(regularization=decay, grad_clip=clip)
    assert started().run(None, FEED, [step]) == []
    assert weights("w") == [2 - 0.25 * (1 + 0.5 * 2)]


def test_layers_added_after_minimize_are_saved_without_the_training(tmp_path):
    regression()
    out = layers.fc(fluid.data("z", [None, 1]), 1, param_attr="w", bias_attr=False)
    fluid.io.save_inference_model(tmp_path, ["z"], [out], started())
    model = load(tmp_path)
    assert [op.type for op in model.program.global_block().ops] == ["feed", "mul", "scale", "fetch"]
    assert model.run({"z": ONES})[0].tolist() == [[2], [2]]
