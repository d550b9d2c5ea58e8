"""No name is passed over where weights are given, and no output holds a local path."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, TrainStep, demo, fluid
from fluidjax.formats.checkpoints import save_state, save_variables
from fluidjax_converters import convert
from tests.cli import networks

BODY, HEAD = np.eye(2, dtype="f"), np.float32([[3], [4]])
DATA = {"x": np.float32([[1, 2]]), "y": np.float32([[0]])}
BOTH_SIDES = "has 'old_head'.*lacks 'head'"


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """A training program whose `head` starts at ones, also saved as `program`."""
    monkeypatch.chdir(tmp_path)
    with networks.building() as (main, startup):
        x, y = fluid.data("x", [None, 2]), fluid.data("y", [None, 1])
        ones = fluid.ParamAttr("head", fluid.initializer.Constant(1))
        hidden = fluid.layers.fc(x, 2, param_attr="body", bias_attr=False)
        guess = fluid.layers.fc(hidden, 1, param_attr=ones, bias_attr=False)
        fluid.optimizer.Momentum(0.1, 0.9).minimize(fluid.layers.mse_loss(guess, y))
    networks.save_programs("program", main, startup)
    return main, startup


@pytest.mark.parametrize("save", [save_variables, save_state])
def test_a_checkpoint_with_names_left_on_both_sides_is_refused(programs, save):
    save("saved", {"body": BODY, "old_head": HEAD})
    with pytest.raises(FluidError, match=f"{BOTH_SIDES}.*`skip`"):
        fluidjax.train("program", DATA, "run", init="saved")
    with pytest.raises(FluidError, match=BOTH_SIDES):
        convert("program", "jax", "converted", weights="saved")
    assert fluidjax.train("program", DATA, "run", init="saved", skip="old*").loss == (1 + 2) ** 2


def test_so_are_the_files_beside_a_program_and_a_scope(programs):
    main, startup = programs
    save_variables("program", values := {"body": BODY, "old_head": HEAD})
    with pytest.raises(FluidError, match=BOTH_SIDES):
        fluidjax.train("program", DATA, "run")
    with pytest.raises(FluidError, match=BOTH_SIDES):
        TrainStep(main).init(startup, fluid.Scope.holding(values))


def test_names_beside_all_the_weights_are_reported(programs):
    main, startup = programs
    save_variables("saved", {"body": BODY, "head": HEAD, "head_moment1_0": HEAD})
    with pytest.warns(UserWarning, match="head_moment1_0"):
        state = TrainStep(main).init(startup, "saved")
    np.testing.assert_array_equal(state.variables["head"], HEAD)


def test_a_misspelt_name_in_a_mapping_is_refused(programs):
    main, startup = programs
    values = {"body": BODY, "head": HEAD, "haed": HEAD}
    with pytest.raises(FluidError, match="'haed'"):
        TrainStep(main).init(startup, values)
    with pytest.raises(FluidError, match="'haed'"):
        convert(main, "npz", "out.npz", weights=values)


def test_a_model_refuses_a_parameter_that_it_lacks(tmp_path):
    model, feed = fluidjax.load(demo.MODEL), {"image": np.zeros((1, 1, 8, 8), "f")}
    model.params["fc_1.w0"] = model.params["fc_1.w_0"]
    for use in (
        lambda: model.run(feed),
        lambda: model.apply(model.params, feed),
        lambda: model.apply_training(model.params, feed, jax.random.key(0)),
        lambda: model.save(tmp_path),
    ):
        with pytest.raises(FluidError, match=r"no parameter 'fc_1\.w0'"):
            use()


def test_a_cut_model_drops_no_new_value(tmp_path):
    backbone = fluidjax.load(demo.MODEL, fetches=["pool2d_0.tmp_0"])
    with pytest.raises(FluidError, match=r"'fc_1\.b_0' would be lost"):
        backbone.save(tmp_path, {"fc_1.b_0": np.ones(10, "f")})
    assert list(tmp_path.iterdir()) == []
    backbone.save(tmp_path, jax.device_put(backbone.params))
    assert "fc_1.b_0" not in fluidjax.load(tmp_path).params


def test_no_output_holds_a_path_of_this_machine(monkeypatch, tmp_path):
    from fluidjax.data import open_feed

    monkeypatch.chdir(tmp_path)
    scores = networks.save_classifier("program")
    networks.save_slots("slots", *networks.sentences(count=4))
    networks.save_desc("desc")
    feed, out = open_feed(tmp_path / "desc", tmp_path / "slots"), tmp_path / "out"
    run = fluidjax.train(tmp_path / "program", feed, out / "run", fetches=[scores])
    fluidjax.inspect(run.model, run=False, graph=out / "graph.dot")
    for to in ("jax", "safetensors", "npz", "fluid"):
        convert(run.model, to, out / to, check=False)
    private = [tmp_path.name, str(Path(fluidjax.__file__).parents[1]), sys.prefix + "/lib"]
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert len(files) > 15
    assert [path for path, data in files.items() if any(p.encode() in data for p in private)] == []
