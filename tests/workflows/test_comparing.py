import pathlib
import shutil
import sys
import zipfile

import pytest

from fluidjax import FluidError
from fluidjax.fluid.toplevel.scripts import environment_for_children
from fluidjax.workflows.comparing import compare_script, compare_steps
from fluidjax.workflows.comparing.recording import read_steps
from fluidjax_converters.paddle_process import record_script
from fluidjax_converters.sensitivity import is_noise

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures" / "comparing"
LOADED_MODEL = """\
import sys, numpy, paddle.fluid as fluid
executor, total = fluid.Executor(), fluid.data("a", [1]) + fluid.data("b", [1])
fluid.io.save_inference_model(sys.argv[1], ["a", "b"], [total], executor)
program, names, results = fluid.io.load_inference_model(sys.argv[1], executor)
executor.run(program, dict.fromkeys(names, numpy.ones(1, "float32")), results)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Fluid 1.8.5's steps, and the programs that the same script builds here."""
    folder = tmp_path_factory.mktemp("comparing")
    with zipfile.ZipFile(FIXTURES / "recorded.zip") as archive:
        archive.extractall(folder / "paddle")
    request = {"argv": [str(FIXTURES / "train.py")], "is_module": False, "steps": 2, "values": True}
    record_script(sys.executable, folder / "ours", request, environment_for_children())
    return folder


def test_random_weights_feeds_and_masks_are_paddles(recorded):
    result = compare_steps(read_steps(recorded / "paddle"), read_steps(recorded / "ours"))
    assert result.passed and result.paddle_version == "1.8.5"
    for step in result.steps:
        assert (step.ops.drawn, step.unmatched, len(step.results)) == (["dropout"], [], 2)
        assert step.ops.compared >= 15
        assert step.results[0].fluidjax == pytest.approx(step.results[0].paddle, abs=1e-6)


def test_only_the_op_at_fault_is_named(recorded):
    ours = read_steps(recorded / "ours")
    ops = ours[1].program.global_block().ops
    next(op for op in ops if op.type == "sequence_pool").set_attr("pooltype", "AVERAGE")
    first, second = compare_steps(read_steps(recorded / "paddle"), ours).steps
    assert first.passed and not second.results[0].difference.passed
    named = [each.type for each in second.ops.divergences]
    assert named == ["sequence_pool", "sequence_pool_grad"]
    assert not is_noise(second.results[0].difference)


def test_the_recorder_saves_what_a_replay_needs(recorded):
    assert compare_steps(read_steps(recorded / "ours"), read_steps(recorded / "ours")).passed


def test_a_python_that_takes_no_step_is_reported():
    with pytest.raises(FluidError, match=r"train\.py ended without running a program"):
        compare_script(["train.py"], shutil.which("true"))
    with pytest.raises(FluidError, match=r"Paddle, in .*, failed to run the script"):
        compare_script(["train.py"], shutil.which("false"))


def test_nothing_comes_between_the_feed_ops_of_a_loaded_model(tmp_path):
    (script := tmp_path / "infer.py").write_text(LOADED_MODEL)
    request = {"argv": [str(script), str(tmp_path / "model")], "is_module": False, "steps": 1}
    environment = environment_for_children()
    record_script(sys.executable, tmp_path / "steps", request | {"values": True}, environment)
    (step,) = read_steps(tmp_path / "steps")
    ops = step.program.global_block().ops
    assert [op.type for op in ops[:3]] == ["feed", "feed", "elementwise_add"]
    assert [bool(step.names(str(position))) for position in range(3)] == [False, False, True]
