"""Optimizers inside branches. `test_losses` has the cases that Fluid 1.8.5 trains too."""

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.bridge.support import linked_graph
from fluidjax.fluid import layers
from fluidjax.ir import Graph
from tests.converters.conftest import converted  # noqa: F401

pytestmark = pytest.mark.usefixtures("fresh")

X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")


def in_last_of_three(function):
    """Call `function` two blocks deep, if the fed `choice` is 2."""
    choice = fluid.data("choice", [1], "int64")
    layers.switch_case(choice, [lambda: None, lambda: None, function])


def started():
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    return executor


def weights():
    parameters = fluid.default_main_program().all_parameters()
    return {
        p.name: np.array(fluid.global_scope().find_var(p.name).get_tensor()) for p in parameters
    }


def recurrent():
    rnn, rows = layers.DynamicRNN(), layers.lod_reset(fluid.data("x", [-1, 4]), None, [0, 2, 5])
    rows = layers.fc(rows, 4)
    with rnn.block():
        row, memory = rnn.step_input(rows), rnn.memory(shape=[4])
        state = layers.fc([row, memory], 4, act="tanh")
        rnn.update_memory(memory, state)
        rnn.output(state)
    return layers.sequence_last_step(rnn())


def convolutional():
    image = layers.reshape(fluid.data("x", [-1, 4]), [-1, 1, 2, 2])
    return layers.batch_norm(layers.conv2d(image, 3, 1, act="tanh"))


def overwritten():
    hidden = layers.fc(fluid.data("x", [-1, 4]), 4)
    return layers.assign(layers.square(hidden), hidden)


@pytest.mark.parametrize("network", [recurrent, convolutional, overwritten])
def test_a_nested_branch_trains_as_the_plain_program_does(network):
    def train(place, choices):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
            fluid.default_startup_program().random_seed = 1
            loss = layers.mean(layers.square(layers.fc(network(), 2) - 1))
            clip = fluid.clip.GradientClipByGlobalNorm(0.5)
            place(
                lambda: fluid.optimizer.Momentum(0.1, 0.9, grad_clip=clip).minimize(loss) and None
            )
            executor = started()
            for choice in choices:
                executor.run(feed={"x": X, **choice})
            return {name: x for name, x in weights().items() if "batch_norm" not in name}

    expected = train(lambda function: function(), [{}, {}])
    got = train(in_last_of_three, [{"choice": [n]} for n in (2, 0, 2, 1)])
    for name, value in expected.items():
        np.testing.assert_allclose(got[name], value, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_branch_gets_each_value_of_a_variable_under_a_name_of_its_own():
    hidden = overwritten()
    loss = layers.mean(hidden)
    in_last_of_three(lambda: fluid.optimizer.SGD(1).minimize(loss) and None)
    graph = linked_graph(Graph(fluid.default_main_program().global_block()))
    renames = [(*op.reads(), *op.writes()) for op in graph.ops if op.type == "rename"]
    versions = {new.name: old.version for old, new in renames if old.name == hidden.name}
    assert sorted(versions.values()) == [1, 2]


def dropped_ones():
    ones = fluid.ParamAttr("w", fluid.initializer.Constant(1))
    dropped = layers.dropout(layers.create_parameter([64], "float32", attr=ones), 0.5)
    in_last_of_three(lambda: fluid.optimizer.SGD(1).minimize(layers.reduce_sum(dropped)) and None)
    return dropped


@pytest.mark.covers("rename")
def test_the_gradient_of_a_dropout_outside_has_its_mask():
    dropped = dropped_ones()
    (mask,) = started().run(feed={"choice": [2]}, fetch_list=[dropped])
    assert 0 < mask.sum() < 64
    np.testing.assert_array_equal(weights()["w"], 1 - mask)


def test_converted_source_trains_in_the_branch(converted):  # noqa: F811
    fetches, startup = [dropped_ones().name], fluid.default_startup_program()
    result = converted(fluid.default_main_program(), startup=startup, fetches=fetches)
    state, _ = result.step(result.init(), {"choice": np.array([1])})
    state, (mask,) = result.step(state, {"choice": np.array([2])})
    assert 0 < mask.sum() < 64
    np.testing.assert_array_equal(state.variables["w"], 1 - mask)


def test_converted_source_differentiates_a_loop_outside(converted):  # noqa: F811
    loss = layers.mean(recurrent())
    in_last_of_three(lambda: fluid.optimizer.SGD(1).minimize(loss) and None)
    executor, feed = started(), {"x": X, "choice": np.array([2])}
    result = converted(
        fluid.default_main_program(),
        weights=weights() | {"learning_rate_0": np.float32([1])},
        fetches=[loss.name],
    )
    state, _ = result.step(result.init(), feed)
    executor.run(feed=feed)
    for name, value in weights().items():
        np.testing.assert_allclose(state.variables[name], value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_its_own_forward_block", [False, True])
def test_gradients_from_outside_are_applied_in_the_branch_alone(is_its_own_forward_block):
    ones = fluid.ParamAttr("w", fluid.initializer.Constant(1))
    loss = layers.reduce_sum(layers.create_parameter([2], "float32", attr=ones) * 3)
    optimizer, main = fluid.optimizer.SGD(0.5), fluid.default_main_program()
    gradients = optimizer.backward(loss)

    def apply():
        if is_its_own_forward_block:  # as in Paddle 2's gradient merge
            main.current_block()._set_forward_block_idx(main.current_block_idx)
        optimizer.apply_gradients(gradients)

    in_last_of_three(apply)
    executor, saved = started(), fluid.Program.parse_from_string(main.serialize_to_string())
    for choice, expected in (0, 1), (2, -0.5):
        executor.run(saved, {"choice": np.array([choice])})
        np.testing.assert_array_equal(weights()["w"], [expected] * 2)


def classifier():
    logits, label = layers.fc(fluid.data("x", [-1, 4]), 3), fluid.data("label", [-1, 1], "int64")

    def train():
        loss = layers.mean(layers.softmax_with_cross_entropy(logits, label))
        fluid.optimizer.Adam(0.1).minimize(loss)

    in_last_of_three(train)
    return logits


def test_a_bad_label_fails_only_in_the_branch_and_changes_nothing():
    classifier()
    executor, feed = started(), {"x": X, "label": np.full((5, 1), 7)}
    before = weights()
    executor.run(feed=feed | {"choice": [0]})
    with pytest.raises(fluidjax.FluidError, match="7 is outside"):
        executor.run(feed=feed | {"choice": [2]})
    np.testing.assert_equal(weights(), before)


def test_a_clone_for_testing_and_a_saved_model_do_not_train(tmp_path):
    logits = classifier()
    executor, main = started(), fluid.default_main_program()
    before, feed = weights(), {"x": X, "label": np.zeros((5, 1), "int64"), "choice": [2]}
    executor.run(main.clone(for_test=True), feed, [logits])
    np.testing.assert_equal(weights(), before)
    fluid.io.save_inference_model(str(tmp_path), ["x"], [logits], executor)
    assert fluidjax.load(tmp_path).params.keys() == before.keys()


def test_several_places_are_refused():
    logits = classifier()
    executor, feed = started(), {"x": X, "label": np.zeros((5, 1), "int64"), "choice": [2, 2]}
    program = fluid.CompiledProgram(fluid.default_main_program())
    with pytest.raises(fluidjax.FluidError, match="inside a branch cannot run on several places"):
        executor.run(program.with_data_parallel(logits.name, places=fluid.cpu_places(2)), feed)


def test_the_body_of_a_loop_is_refused():
    loss = layers.mean(layers.fc(fluid.data("x", [-1, 4]), 1))
    with pytest.raises(fluidjax.FluidError, match="body of a loop"), layers.While(loss > 0).block():
        fluid.optimizer.SGD(0.1).minimize(loss)
