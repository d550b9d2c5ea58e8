"""The exchange with Paddle, against a stand-in that computes the model in NumPy."""

import sys

import numpy as np
import pytest

from fluidjax import FluidError
from fluidjax_converters import convert
from fluidjax_converters.verification import verify
from tests.converters.helpers import model
from tests.formats.pir_recordings import recordings, runs_of

STAND_IN = """#!{python}
import json, pathlib, sys
import numpy as np
folder = pathlib.Path(sys.argv[2])
x = np.load(folder / "feed.npz")["arr_0"]
{values}
names = json.loads((folder / "request.json").read_text())["fetches"]
for index, name in enumerate(names):
    np.save(folder / f"{{index}}.npy", values[name])
(folder / "answer.json").write_text(json.dumps({{"version": "1.8.5", "lods": [[]] * len(names)}}))
"""
THREE_OPS = """
values = {{"h@AFTER_0": np.tanh(x) + {fault}}}
values["h"] = np.exp(values["h@AFTER_0"])
values["y"] = np.sqrt(values["h"])
"""


def stand_in(folder, values):
    python = folder / "python"
    python.write_text(STAND_IN.format(python=sys.executable, values=values))
    python.chmod(0o700)
    return python


@pytest.fixture
def saved(tmp_path):
    ops = ("tanh", "X=x", "Out=h"), ("exp", "X=h", "Out=h"), ("sqrt", "X=h", "Out=y")
    convert(model(*ops, x=np.ones((1, 2), "f"))[0], "fluid", tmp_path / "model", check=False)
    return tmp_path / "model"


@pytest.mark.parametrize("fault", [0, 0.01])
def test_names_the_first_op_even_if_its_result_is_overwritten(saved, tmp_path, fluidjax, fault):
    python = stand_in(tmp_path, THREE_OPS.format(fault=fault))
    report = fluidjax("verify", saved, "--paddle-python", python, "--json", status=fault > 0).json()
    assert (report["passed"], report["compared"]) == (not fault, 3)
    assert (report["divergence"] or {}).get("type") == ("tanh" if fault else None)


def test_rounding_that_a_later_op_magnifies_blames_no_op(tmp_path, fluidjax):
    ops = ("elementwise_mul", "X=x Y=w", "Out=h"), ("floor", "X=h", "Out=y")
    ones = np.ones((1, 64), "f")
    program, weights = model(*ops, x=ones, params={"w": ones[0]})
    convert(program, "fluid", tmp_path / "model", check=False, **weights)
    np.save(tmp_path / "x.npy", ones)
    python = stand_in(tmp_path, 'values = {"h": x - 1e-7, "y": np.floor(x - 1e-7)}')
    options = "--paddle-python", python, "--input", f"x={tmp_path / 'x.npy'}"
    said = fluidjax("verify", tmp_path / "model", *options, status=1).out
    assert "all 2 ops give its results" in said and "Rounding accounts for 'y'" in said


def test_another_release_than_the_models_is_pointed_out(saved, tmp_path, fluidjax):
    python = stand_in(tmp_path, THREE_OPS.format(fault=1))
    assert "follows" not in fluidjax("verify", saved, "--paddle-python", python, status=1).out
    python.write_text(python.read_text().replace("1.8.5", "2.6.2"))
    assert (
        "follows Paddle 1.8" in fluidjax("verify", saved, "--paddle-python", python, status=1).out
    )


def test_a_missing_interpreter_is_named(saved, tmp_path):
    with pytest.raises(FluidError, match=r"cannot run .*nowhere"):
        verify(saved, tmp_path / "nowhere")


REPLAY = """#!{python}
import json, pathlib, sys
import numpy as np
folder, model = pathlib.Path(sys.argv[2]), pathlib.Path({model!r})
for suffix in ".json", ".pdiparams":
    assert (folder / f"program{{suffix}}").read_bytes() == (model / f"m{{suffix}}").read_bytes()
(column,) = json.loads((folder / "request.json").read_text())["columns"]
np.save(folder / "0.npy", np.load(model / "runs.npz")[f"0/out/{{column}}"])
(folder / "answer.json").write_text(json.dumps({{"version": "3.3.1", "lods": [[]]}}))
"""


def test_paddle_3_is_given_its_own_program_and_not_our_translation(tmp_path):
    files, python = recordings()["Classifier"], tmp_path / "python"
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    python.write_text(REPLAY.format(python=sys.executable, model=str(tmp_path)))
    python.chmod(0o700)
    (first, _), (second, _) = runs_of(files)
    assert verify(tmp_path, python, inputs=first).passed
    assert not verify(tmp_path, python, inputs=second).passed
