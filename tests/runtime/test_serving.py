"""What a server needs of a `Model`, and the example that uses it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, demo
from fluidjax.runtime.segments import XlaSegment

ROOT = Path(__file__).parents[2]
DIGITS = np.load(demo.DATA)
IMAGES, EXPECTED = DIGITS["test_images"][:3], DIGITS["test_probabilities"][:3]


def test_a_model_tells_its_inputs_and_takes_a_bare_array():
    model = fluidjax.load(demo.MODEL)
    assert model.inputs == {"image": ((-1, 1, 8, 8), np.float32, 0)}
    assert [spec.shape for spec in model.outputs.values()] == [(-1, 10)]
    np.testing.assert_allclose(model.run(IMAGES)[0], EXPECTED, atol=1e-5)
    with pytest.raises(FluidError, match="Raw pixels"):
        model.run(IMAGES.astype(np.uint8))


@pytest.mark.parametrize("earlier_calls", [0, 10])
def test_a_compiled_shape_never_runs_in_numpy_again(monkeypatch, earlier_calls):
    monkeypatch.delenv("FLUIDJAX_TIER", raising=False)
    model = fluidjax.load(demo.MODEL)
    for _ in range(earlier_calls):
        model.run(IMAGES)
    model.compile((3, 1, 8, 8))
    before = fluidjax.compilation_count()
    monkeypatch.delattr(XlaSegment, "_run_in_numpy")
    np.testing.assert_allclose(model.run(IMAGES)[0], EXPECTED, atol=1e-5)
    assert fluidjax.compilation_count() == before
    with pytest.raises(FluidError, match="needs every size"):
        model.compile((-1, 1, 8, 8))


def test_a_new_head_is_saved_with_its_shapes(tmp_path):
    model = fluidjax.load(demo.MODEL)
    head = {name: model.params[name][..., :5] for name in ("fc_1.w_0", "fc_1.b_0")}
    model.save(tmp_path / "five", head)
    five = fluidjax.load(tmp_path / "five")
    assert [spec.shape for spec in five.outputs.values()] == [(-1, 5)]
    kept = EXPECTED[:, :5] / EXPECTED[:, :5].sum(1, keepdims=True)
    np.testing.assert_allclose(five.run(IMAGES)[0], kept, atol=1e-5)
    with pytest.raises(FluidError, match=r"cannot take 'fc_1\.w_0'"):
        model.save(tmp_path / "half", {"fc_1.w_0": head["fc_1.w_0"]})
    assert not (tmp_path / "half").exists()


def test_the_example_compiles_ahead_and_then_starts_from_the_cache(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "FLUIDJAX_NO_CACHE": "0"}
    for start in "2 compiled, 0 read", "0 compiled, 2 read":
        command = [sys.executable, ROOT / "examples/serve.py"]
        out = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
        assert f"start-up: {start}" in out and "357 requests: 0 compiled" in out
        assert float(re.search(r"answers: (\S+)", out)[1]) < 1e-5
