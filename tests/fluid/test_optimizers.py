"""What the differential test cannot see: the averages' own programs, and where we leave Fluid."""

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.fluid import layers

pytestmark = pytest.mark.usefixtures("fresh")


def weight(name="w"):
    """A parameter that starts at 0."""
    return layers.create_parameter([1], "float32", name, is_bias=True)


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def value(name="w"):
    return fluid.global_scope().read(name).item()


def test_a_moving_average_stands_in_as_often_as_asked():
    fluid.optimizer.SGD(1.0).minimize(-weight())
    average = fluid.optimizer.ExponentialMovingAverage(0.5)
    average.update()
    executor = started()
    for _ in range(3):
        executor.run()
    for _ in range(2):
        with average.apply(executor):
            assert value() == pytest.approx((3 / 2 + 2 / 4 + 1 / 8) / (1 - 1 / 8))
        assert value() == 3


def test_a_model_average_is_the_mean_of_its_window():
    fluid.optimizer.SGD(1.0).minimize(-weight())
    average, executor = fluid.optimizer.ModelAverage(1.0), started()
    for _ in range(4):
        executor.run()
    with average.apply(executor, need_restore=False):
        pass
    assert value() == 2.5
    average.restore(executor)
    assert value() == 4


def test_a_preset_clip_applies_to_the_parameters_named():
    loss = 10 * (weight("a") + weight("b") + weight("c"))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(1), ["a"])
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(2), ["b"])
    optimizer = fluid.optimizer.RecomputeOptimizer(fluid.optimizer.SGD(1.0))
    optimizer._set_checkpoints([loss])
    optimizer.minimize(loss)
    started().run()
    np.testing.assert_allclose([value(name) for name in "abc"], [-1, -2, -10], rtol=1e-6)


def test_a_clone_for_testing_leaves_the_weights_and_the_schedule_alone():
    loss = -weight()
    fluid.optimizer.Momentum(layers.piecewise_decay([1], [1.0, 0.5]), 0.0).minimize(loss)
    for_test, executor = fluid.default_main_program().clone(for_test=True), started()
    for _ in range(2):
        executor.run(for_test, fetch_list=[loss])
        executor.run()
    assert value() == 1.5


def test_ftrl_says_that_it_ignores_l2_as_fluid_does():
    with pytest.warns(UserWarning, match="l1=0.1 in place of l2=0.2"):
        fluid.optimizer.Ftrl(0.1, l1=0.1, l2=0.2)


def test_a_clip_or_an_optimizer_that_would_do_nothing_is_refused():
    fluid.optimizer.SGD(1.0).minimize(2 * weight("a"))
    with pytest.raises(ValueError, match="comes after minimize"):
        fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(1))
    with pytest.raises(ValueError, match="no trainable parameter"):
        fluid.optimizer.SGD(1.0).minimize(fluid.layers.mean(fluid.data("x", [2])))


class Halving(fluid.clip.GradientClipByGlobalNorm):
    def _dygraph_clip(self, params_grads):
        return [(param, grad * 0.5) for param, grad in params_grads]

    def _static_clip(self, params_grads):
        [(param, grad)] = params_grads
        with fluid.name_scope("gradient_clip"), param.block.program._optimized_guard([param, grad]):
            grad = grad * 0.25
        fluid.clip._correct_clip_op_role_var(params_grads, {param.name: grad.name})
        assert grad.op.attr("op_role_var") == [param.name, grad.name]
        return [(param, grad)]


def test_a_clip_that_was_written_for_fluid_is_called(fresh):
    def trained():
        weight = layers.create_parameter([1], "float32", None, fluid.initializer.Constant(0))
        loss = layers.mean(weight * 8)
        if fluid.in_dygraph_mode():
            loss.backward()
        fluid.optimizer.SGD(1.0, [weight], grad_clip=Halving(100)).minimize(loss)
        return weight

    weight, executor = trained(), fluid.Executor()
    executor.run(fluid.default_startup_program())
    assert executor.run(fetch_list=[weight]) == [-2]
    with fluid.dygraph.guard():
        assert trained().numpy() == -4
