"""Each script prints what Fluid 1.8.5 printed, in NumPy and with its repeats compiled."""

import json
import pathlib
import runpy

import pytest

SCRIPTS = {path.stem: path for path in sorted(pathlib.Path(__file__).parent.glob("scripts/*.py"))}


def near(expected):
    if isinstance(expected, dict):
        return {key: near(item) for key, item in expected.items()}
    if isinstance(expected, list):
        return list(map(near, expected))
    return pytest.approx(expected, 1e-4, 1e-5) if isinstance(expected, float) else expected


def check(name, capsys):
    runpy.run_path(str(SCRIPTS[name]))
    recorded = json.loads(SCRIPTS[name].with_suffix(".json").read_text())
    assert json.loads(capsys.readouterr().out.splitlines()[-1]) == near(recorded)


@pytest.mark.filterwarnings("ignore:.* has no use for 'extra'")
@pytest.mark.parametrize("name", SCRIPTS)
def test_results_are_fluids(name, capsys):
    check(name, capsys)


@pytest.mark.covers("pullback")
def test_a_gradient_has_a_gradient(capsys, monkeypatch):
    monkeypatch.setattr("fluidjax.fluid.dygraph.op_cache._ops", {})
    check("grad_function", capsys)


@pytest.mark.parametrize("name", ["cnn_batch_norm", "gradient_penalty", "sparse_embedding"])
def test_compiled_results_are_fluids(name, capsys, xla):
    check(name, capsys)
