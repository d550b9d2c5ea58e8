import itertools
import json
import zipfile
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from fluidjax import FluidError, Ragged, demo, load
from fluidjax.formats.checkpoints import save_state
from fluidjax.formats.models import Layout
from fluidjax.values import SparseRows
from fluidjax_converters import convert, job, weights
from fluidjax_converters.comparison import compare
from tests import recordings
from tests.converters.helpers import assert_same, linear
from tests.programs import MODELS, recorded_steps

TOWERS = MODELS / "mlp_two_towers" / "model"


@pytest.mark.parametrize("write", [weights.write_safetensors, weights.write_npz])
def test_any_weights_come_back(tmp_path, write):
    values = {
        name: np.full(2, index, np.int64)
        for index, name in enumerate(["../up", "/root", "a/b", "file", "__metadata__", "r@rows"])
    }
    values |= {
        "strided": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(1.5, jnp.bfloat16),
        "lod": Ragged.from_lengths(np.ones((3, 1), "f"), [1, 2]),
        "r": SparseRows(np.array([4]), np.ones((1, 2), "f"), 9),
    }
    write(tmp_path / "weights", values)
    read = weights.read_weights(tmp_path / "weights")
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), read, values)
    if write is weights.write_npz:
        members = zipfile.ZipFile(tmp_path / "weights").namelist()
        assert not [name for name in members if ".." in name or name.startswith("/")]
        assert np.load(tmp_path / "weights")["a/b"].tolist() == [2, 2]


def test_weights_carry_a_version_and_a_later_one_is_refused(tmp_path):
    values = {"w": np.ones(2)}
    weights.write_npz(tmp_path / "w.npz", values)
    weights.write_safetensors(tmp_path / "w.safetensors", values)
    with zipfile.ZipFile(tmp_path / "w.npz") as archive:
        assert json.loads(archive.comment)["version"] == 1
    with safetensors.safe_open(tmp_path / "w.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["fluidjax"])["version"] == 1
    safetensors.numpy.save_file(values, tmp_path / "later", {"fluidjax": '{"version": 2}'})
    with pytest.raises(FluidError, match="version 2; upgrade fluidjax"):
        weights.read_weights(tmp_path / "later")


def test_a_checkpoint_goes_out_and_back_into_a_model(fluidjax, tmp_path):
    program, given = linear()
    convert(program, "fluid", tmp_path / "old", check=False, **given)
    save_state(tmp_path / "checkpoint", {"w": np.eye(2, dtype="f")})
    convert(tmp_path / "checkpoint.pdparams", "safetensors", tmp_path / "w.safetensors")
    assert safetensors.numpy.load_file(tmp_path / "w.safetensors")["w"].tolist() == [[1, 0], [0, 1]]
    options = ["--weights", tmp_path / "w.safetensors", "--to", "fluid"]
    fluidjax("convert", "old", *options, "-o", "new")
    assert load(tmp_path / "new").run({"x": [[3, 4]]})[0].tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [({"v": np.eye(2, dtype="f")}, "has 'v', but lacks 'w'"), ({"w": np.eye(3)}, "declares")],
)
def test_weights_of_another_model_are_refused(tmp_path, values, complaint):
    with pytest.raises(FluidError, match=complaint):
        convert(linear()[0], "fluid", tmp_path / "out", weights=values)


def test_damaged_weights_are_named(tmp_path):
    (tmp_path / "w.safetensors").write_bytes(b"\x10\0\0\0\0\0\0\0{")
    with pytest.raises(FluidError, match=r"cannot read .*w\.safetensors"):
        convert(tmp_path / "w.safetensors", "npz", tmp_path / "w.npz")


def test_a_damaged_compressed_npz_is_named(tmp_path):
    np.savez_compressed(tmp_path / "w.npz", w=np.zeros(100))
    data = bytearray((tmp_path / "w.npz").read_bytes())
    data[30 + data[26] + data[28]] = 0xFF  # the member's first byte: no such kind of block
    (tmp_path / "w.npz").write_bytes(data)
    with pytest.raises(FluidError, match=r"w\.npz is damaged"):
        convert(tmp_path / "w.npz", "safetensors", tmp_path / "out")


@pytest.mark.parametrize("to", ["npz", "fluid"])
def test_a_model_is_never_written_with_weights_missing(tmp_path, to):
    with pytest.raises(FluidError, match="lacks 'w'"):
        convert(linear()[0], to, tmp_path / "out")


def test_another_layout_gives_paddles_answers(fluidjax, tmp_path):
    options = ["--to", "fluid", "--layout", "pdmodel", "--json"]
    report = fluidjax("convert", TOWERS, *options, "-o", tmp_path / "out").json()
    assert report["files"] == [str(tmp_path / f"out/model.{x}") for x in ("pdiparams", "pdmodel")]
    assert {difference["error"] for difference in report["differences"]} == {0}
    ((feed, expected), *_), tolerance = recorded_steps("mlp_two_towers")
    assert_same(load(tmp_path / "out").run(feed), expected, tolerance)


def test_pruning_keeps_only_what_lies_between(tmp_path):
    between = {"feeds": ["dropout_0.tmp_0"], "fetches": ["fc_1.tmp_1"]}
    conversion = convert(demo.MODEL, "fluid", tmp_path, check=False, **between)
    assert [file.name for file in conversion.files] == ["__model__", "fc_1.b_0", "fc_1.w_0"]


def test_a_training_program_is_pruned_to_a_model(tmp_path):
    case = recordings.load("optimizer_adam")
    loss, expected = next(iter(case.fetches[0].items()))
    convert(case.program, "fluid", tmp_path, weights=case.state, fetches=[loss], check=False)
    np.testing.assert_allclose(load(tmp_path).run(case.feeds[0])[0], expected, 1e-5)


def test_nothing_is_replaced_without_force(tmp_path):
    program, given = linear()
    (tmp_path / "model.py").write_text("mine")
    (tmp_path / "notes").write_text("mine")
    for to, output in [("jax", tmp_path), ("npz", tmp_path / "notes")]:
        with pytest.raises(FluidError, match="--force"):
            convert(program, to, output, **given)
    assert (tmp_path / "model.py").read_text() == "mine"
    conversion = convert(program, "jax", tmp_path, force=True, check=False, **given)
    assert {*conversion.files, tmp_path / "notes"} == set(tmp_path.iterdir())
    assert "def apply" in (tmp_path / "model.py").read_text()
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("layouts", list(itertools.permutations(get_args(Layout), 2)))
def test_two_layouts_never_share_a_folder(tmp_path, layouts):
    program, given = linear()
    convert(program, "fluid", tmp_path, layout=layouts[0], check=False, **given)
    with pytest.raises(FluidError, match="is of another layout"):
        convert(program, "fluid", tmp_path, layout=layouts[1], check=False, force=True, **given)


def test_an_output_that_differs_is_not_kept(tmp_path, monkeypatch):
    program, given = linear()
    monkeypatch.setattr(job, "in_fresh_process", lambda *_, **__: [[[(np.zeros((2, 2)), [])]]])
    with pytest.raises(FluidError, match="'y': an error of"):
        convert(program, "jax", tmp_path / "out", **given)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("got", "expected", "passed"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan], [1.0], False),
        ([1000.01], [1000.0], True),
        ([1.001], [1.0], False),
        ([2**60 + 1], [2**60], False),
        ([[1.0]], [1.0], False),
    ],
)
def test_comparison(got, expected, passed):
    assert compare("y", [(np.array(got), [])], [(np.array(expected), [])]).passed == passed
