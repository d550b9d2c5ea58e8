"""The ops that touch files, call Python or manage memory."""

import numpy as np
import pytest

import fluidjax
from fluidjax import fluid
from fluidjax.fluid import layers
from fluidjax.formats.checkpoints import load_variables

pytestmark = pytest.mark.usefixtures("fresh")

X = np.float32([[1, -2], [0.5, 3]])


def block():
    return fluid.default_main_program().global_block()


def run(fetches=None, program=None):
    return fluid.Executor().run(program, {"x": X}, fetches)


@pytest.mark.covers("load load_combine save save_combine")
def test_what_ops_save_they_load_in_the_same_run(tmp_path):
    x = fluid.data("x", [2, 2])
    one, both = ({"file_path": str(tmp_path / name)} for name in ("x", "both"))
    outs = [block().create_var() for _ in range(4)]
    block().append_op("save", {"X": x}, {}, one)
    block().append_op("save_combine", {"X": [2 * x, x]}, {}, both | {"save_as_fp16": True})
    block().append_op("load", {}, {"Out": outs[0]}, one)
    block().append_op("load_combine", {}, {"Out": outs[1:3]}, both)
    block().append_op("load", {}, {"Out": outs[3]}, one | {"seek": 1, "shape": [2]})
    got = run(outs)
    np.testing.assert_equal(got, [X, 2 * X, X, X.ravel()[1:3]])
    assert got[1].dtype == np.float16
    np.testing.assert_array_equal(load_variables(tmp_path, ["x"])["x"], X)


def test_a_file_is_kept_when_the_op_may_not_overwrite(tmp_path):
    (tmp_path / "x").write_text("mine")
    attrs = {"file_path": str(tmp_path / "x"), "overwrite": False}
    block().append_op("save", {"X": fluid.data("x", [2, 2])}, {}, attrs)
    with pytest.raises(fluidjax.FluidError, match="exists"):
        run()
    assert (tmp_path / "x").read_text() == "mine"


def test_a_save_op_from_a_file_runs_only_when_trusted(tmp_path):
    block().append_op(
        "save", {"X": fluid.data("x", [2, 2])}, {}, {"file_path": str(tmp_path / "x")}
    )
    built = fluid.default_main_program()
    parsed = fluid.Program.parse_from_string(built.serialize_to_string())
    for program in parsed, parsed.clone():
        with pytest.raises(fluidjax.FluidError, match=r"(?s)save.*comes from a file.*trust"):
            run(program=program)
    assert not list(tmp_path.iterdir())
    for program in parsed.trust(), built.clone():
        run(program=program)
        (tmp_path / "x").unlink()


@pytest.mark.covers("py_func")
def test_a_python_function_and_its_gradient():
    x, seen = fluid.data("x", [2, 2]), []
    x.stop_gradient = False
    doubled, out = 2 * x, block().create_var(shape=[2, 2], dtype="float32")
    layers.py_func(np.tanh, doubled, out, lambda y, dy: np.array(dy) * (1 - np.square(y)), doubled)
    layers.py_func(lambda value: seen.append(value.shape()), out, None)
    got = run([out, *fluid.gradients(3 * out, x)])
    np.testing.assert_allclose(got, [np.tanh(2 * X), 6 * (1 - np.tanh(2 * X) ** 2)], rtol=1e-6)
    assert seen == [[2, 2]]
    parsed = fluid.Program.parse_from_string(fluid.default_main_program().serialize_to_string())
    with pytest.raises(fluidjax.FluidError, match="calls a Python function, and comes from a file"):
        run(program=parsed)


def test_a_python_function_must_fill_its_outputs():
    outs = [block().create_var(shape=[2, 2]) for _ in range(2)]
    layers.py_func(np.array, fluid.data("x", [2, 2]), outs)
    with pytest.raises(fluidjax.FluidError, match="returned 1 values, not 2"):
        run(outs)


@pytest.mark.covers("coalesce_tensor delete_var")
def test_tensors_are_coalesced_at_fluids_alignment():
    x, fused = fluid.data("x", [2, 2]), block().create_var()
    inputs, outs = [x, 2 * x], [block().create_var() for _ in range(2)]
    outputs = {"Output": outs, "FusedOutput": fused}
    block().append_op(
        "coalesce_tensor", {"Input": inputs}, outputs, {"copy_data": True, "dtype": 5}
    )
    block().append_op("delete_var", {"X": inputs})
    joined, *copies = run([fused, *outs])
    np.testing.assert_array_equal(copies, [X, 2 * X])
    np.testing.assert_array_equal(joined.reshape(2, 1024)[:, :4], [X.ravel(), 2 * X.ravel()])
