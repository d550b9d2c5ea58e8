import warnings

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import io, layers

pytestmark = pytest.mark.usefixtures("fresh")

FEED = {"x": np.float32([[1, 2, 3], [4, 5, 6]])}


def network(width=2):
    """Two layers, after one step of Adam."""
    out = layers.fc(layers.dropout(layers.fc(fluid.data("x", [-1, 3]), 4), 0.5), width)
    fluid.optimizer.Adam(0.1).minimize(layers.mean(out))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    executor.run(feed=FEED)
    return executor, fluid.default_main_program(), out


def state():
    scope = fluid.global_scope()
    return {name: np.array(scope.read(name)) for name in scope.local_var_names()}


def test_each_way_of_saving_loads_back(tmp_path):
    executor, main, _ = network()
    everything, variables = state(), io.get_program_persistable_vars(main)
    params = {param.name: everything[param.name] for param in main.all_parameters()}
    io.save_persistables(executor, tmp_path / "files")
    io.save_persistables(executor, tmp_path, filename="combined")
    io.save_params(executor, tmp_path / "params")
    fluid.save(main, tmp_path / "pickled" / "step.3")
    in_memory = io.save_params(executor, None)
    ways = [
        (everything, lambda: io.load_persistables(executor, tmp_path / "files")),
        (everything, lambda: io.load_persistables(executor, tmp_path, filename="combined")),
        (params, lambda: io.load_params(executor, tmp_path / "files")),
        (params, lambda: io.load_params(executor, None, filename=in_memory)),
        (params, lambda: fluid.load(main, tmp_path / "params", executor)),
        (everything, lambda: fluid.load(main, tmp_path / "combined", executor, variables)),
        (everything, lambda: fluid.load(main, tmp_path / "pickled" / "step.3.pdparams")),
    ]
    for expected, load in ways:
        with fluid.scope_guard(fluid.Scope()):
            load()
            np.testing.assert_equal(state(), expected)
    for path in "files", "pickled/step.3":
        np.testing.assert_equal(fluid.load_program_state(tmp_path / path), everything)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        executor, wider, _ = network(width=5)
        io.save_persistables(executor, tmp_path / "files")
        fluid.save(wider, tmp_path / "pickled")
    executor, main, _ = network()
    before = state()
    for load in (
        lambda: io.load_params(executor, tmp_path / "files"),
        lambda: fluid.load(main, tmp_path / "pickled"),
        lambda: fluid.set_program_state(main, fluid.load_program_state(tmp_path / "pickled")),
    ):
        with pytest.raises(fluidjax.FluidError, match=r"5\] for 'fc_1\.[wb]_0.*2\]"):
            load()
        np.testing.assert_equal(state(), before)
    (tmp_path / "files" / "fc_1.w_0").unlink()
    with pytest.raises(fluidjax.FluidError, match=r"fc_1\.w_0"):
        io.load_params(executor, tmp_path / "files")
    np.testing.assert_equal(state(), before)


def test_nothing_is_saved_before_the_startup_program_has_run(tmp_path):
    layers.fc(fluid.data("x", [-1, 3]), 4)
    with pytest.raises(fluidjax.FluidError, match=r"'fc_0.b_0' is not initialised"):
        io.save_params(fluid.Executor(), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("params_filename", [None, "weights"])
def test_an_inference_model_has_the_forward_pass_in_test_mode(tmp_path, params_filename):
    executor, main, out = network()
    weights, revision = state(), main.revision
    names = io.save_inference_model(tmp_path, "x", out, executor, params_filename=params_filename)
    assert names == ["save_infer_model/scale_0.tmp_0"] and main.revision == revision
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, fetches = io.load_inference_model(tmp_path, executor, None, params_filename)
        assert feeds == ["x"] and len(state()) == 4
        [got] = executor.run(program, FEED, fetches)
    hidden = (FEED["x"] @ weights["fc_0.w_0"] + weights["fc_0.b_0"]) / 2
    expected = hidden @ weights["fc_1.w_0"] + weights["fc_1.b_0"]
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_a_state_that_matches_no_weight_is_refused():
    _, main, _ = network()
    before = state()
    renamed = {name.replace("fc_", "dense_"): value + 1 for name, value in before.items()}
    for given in renamed, {"dense_0.w_0": before["fc_0.w_0"]}:
        with pytest.raises(fluidjax.FluidError, match=r"matches no weight.*'dense_0.*'fc_0"):
            fluid.set_program_state(main, given)
    with pytest.raises(fluidjax.FluidError, match="has nothing"):
        fluid.set_program_state(main, {})
    np.testing.assert_equal(state(), before)


def test_a_partial_load_says_what_it_left(tmp_path):
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        layers.fc(layers.fc(fluid.data("x", [-1, 3]), 4), 2, name="old/head")
        (executor := fluid.Executor()).run(fluid.default_startup_program())
        io.save_params(executor, tmp_path / "files")
        fluid.save(fluid.default_main_program(), tmp_path / "pickled")
    body = {name: value for name, value in state().items() if name.startswith("fc_0")}
    hidden = layers.fc(fluid.data("x", [-1, 3]), 4)
    headless, main = fluid.default_main_program().clone(), fluid.default_main_program()
    layers.fc(hidden, 5, name="new")
    files = tmp_path / "files"
    old, new = "'old/head.b_0', 'old/head.w_0'", "'new.b_0', 'new.w_0'"
    for expected, load in [
        ([old, new], lambda: fluid.load(main, files, executor)),
        ([old, new], lambda: fluid.set_program_state(main, fluid.load_program_state(files))),
        ([old], lambda: fluid.load(headless, tmp_path / "pickled")),
        ([old], lambda: io.load_vars(executor, files, predicate=lambda v: v.name in body)),
    ]:
        with fluid.scope_guard(fluid.Scope()), pytest.warns(UserWarning) as caught:
            load()
            np.testing.assert_equal(state(), body)
        assert [str(each.message).rpartition(": ")[2] for each in caught] == expected


def test_a_test_program_takes_a_training_checkpoint_quietly(tmp_path):
    out = layers.fc(fluid.data("x", [-1, 3]), 4)
    test, main = fluid.default_main_program().clone(for_test=True), fluid.default_main_program()
    loss, kinds = layers.mean(layers.fc(out, 1, bias_attr=False)), fluid.optimizer
    both, other = main.clone(for_test=True), main.clone()
    with fluid.program_guard(other, fluid.Program()):
        kinds.SGD(0.1).minimize(other.global_block().var(loss.name))
    rate = layers.linear_lr_warmup(layers.piecewise_decay([3], [0.1, 0.2]), 2, 0.0, 0.1)
    _, pairs = kinds.Adam(rate, name="mine").minimize(loss)
    for kind in "Adagrad", "Adadelta", "Adamax", "Ftrl", "RMSProp":
        getattr(kinds, kind)(0.1).apply_gradients(pairs)
    kinds.Momentum(0.1, 0.9).apply_gradients(pairs)
    kinds.ExponentialMovingAverage().update()
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    io.save_persistables(executor, tmp_path)
    with warnings.catch_warnings(action="error"):
        fluid.load(both, tmp_path, executor)
        fluid.set_program_state(both, fluid.load_program_state(tmp_path))
    with pytest.warns(UserWarning, match=r": 'fc_1\.w_0'$"):
        fluid.load(test, tmp_path, executor)
    with pytest.warns(UserWarning, match="fc_0.b_0_inf_norm_0"):
        fluid.load(other, tmp_path, executor)
    with pytest.warns(UserWarning, match=r": 'head_linear_0'$"):
        fluid.set_program_state(both, state() | {"head_linear_0": np.ones(2)})


def test_saving_or_loading_nothing_is_refused(tmp_path):
    executor, main, _ = network()
    parsed = fluid.Program.parse_from_string(main.desc.serialize_to_string())
    for complaint, call in [
        ("no Parameter", lambda: io.save_params(executor, tmp_path, parsed)),
        ("no Parameter", lambda: io.load_params(executor, tmp_path, parsed)),
        ("predicate", lambda: io.load_vars(executor, tmp_path, predicate=lambda v: False)),
        ("vars is empty", lambda: io.load_vars(executor, tmp_path, vars=[])),
    ]:
        with pytest.raises(fluidjax.FluidError, match=complaint):
            call()


def test_a_state_is_copied():
    _, main, _ = network()
    given = state()
    given["fc_0.w_0"] = fluidjax.Ragged.from_offsets(given["fc_0.w_0"], [[0, 3]])
    fluid.set_program_state(main, given)
    expected = given["fc_0.w_0"].values.copy(), given["fc_1.w_0"].copy()
    given["fc_0.w_0"].values[:] = given["fc_1.w_0"][:] = 99
    got = (fluid.global_scope().find_var(f"fc_{i}.w_0").get_tensor() for i in (0, 1))
    np.testing.assert_equal(tuple(map(np.array, got)), expected)


def test_a_saved_program_holds_no_traceback(tmp_path):
    executor, main, out = network()
    for op in main.global_block().ops:
        op._set_attr("op_callstack", ['File "/home/someone/train.py", line 3'])
    assert b"someone" in main.desc.serialize_to_string()
    fluid.save(main, tmp_path / "state")
    io.save_inference_model(tmp_path / "model", "x", out, executor)
    io.save_inference_model(tmp_path / "alone", "x", out, executor, program_only=True)
    for name in "state.pdmodel", "model/__model__", "alone/__model__":
        assert b"someone" not in (tmp_path / name).read_bytes()


def test_a_tensor_that_was_never_set_reads_as_empty():
    unset = np.array(fluid.global_scope().var("x").get_tensor())
    np.testing.assert_array_equal(unset, np.float64([]), strict=True)
