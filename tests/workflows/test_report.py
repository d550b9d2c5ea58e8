from pathlib import Path

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.formats.models import write_model
from tests.cli import networks
from tests.programs import MODELS, program


def test_the_facts_of_a_model(fluidjax):
    networks.save_linear("model", "softmax")
    report = fluidjax("inspect", "model", "--json").json()
    assert (report["kind"], report["paddle_version"]) == ("inference", "1.8.5")
    assert report["layout"] == "__model__ and one file per variable"
    assert report["feeds"] == [{"name": "x", "dtype": "float32", "shape": [-1, 2], "lod_level": 0}]
    assert [(p["name"], p["size"], p["bytes"]) for p in report["parameters"]] == [("w", 6, 24)]
    assert report["ops"] == {"mul": 1, "softmax": 1, "scale": 1}
    assert [(s["runs_on"], s["ops"]) for s in report["segments"]] == [("xla", 3)]
    assert report["unsupported"] == [] and report["provisional"] is None


def test_a_host_op_is_given_with_its_reason(fluidjax):
    text = fluidjax("inspect", MODELS / "ssd", "--no-run").out
    assert "host" in text and "multiclass_nms: " in text and "provisional" in text


def test_only_a_run_finds_the_cut_at_a_computed_shape(fluidjax):
    with networks.building() as (main, _):
        positive = fluid.layers.cast(fluid.data("x", [4]) > 0, "int32")
        ones = fluid.layers.fill_constant(fluid.layers.reduce_sum(positive), "float32", 1)
    main.set_interface(["x"], [ones.name])
    write_model("model", main.to_proto(), {})
    before = fluidjax("inspect", "model", "--json", "--no-run").json()
    after = fluidjax("inspect", "model", "--json").json()
    assert len(before["segments"]) == 1 and before["provisional"]
    assert len(after["segments"]) > 1 and after["provisional"] is None
    assert "fill_constant" in after["segments"][-1]["reasons"][0]

    np.save("x.npy", np.zeros((2, 2), "f"))
    failed = fluidjax("inspect", "model", "-i", "x.npy").out
    assert "provisional, as a run on the given inputs failed: 'x' takes 1 dimensions" in failed


def test_a_model_that_cannot_run_is_described_in_plain_text(fluidjax):
    name = '[red]\x1b[2J":smile:'
    broken = program(("mystery", f"X={name}", "Out=a"), ("send", "X=a", "Out=b"))
    broken.set_interface([name], ["b"])
    write_model("model", broken.to_proto(), {})
    report = fluidjax("inspect", "model", "--json").json()
    reasons = {group["type"]: group["reason"] for group in report["unsupported"]}
    assert "no such op" in reasons["mystery"] and "parameter server" in reasons["send"]
    assert report["segments"] is None and report["feeds"][0]["name"] == name
    text = fluidjax("inspect", "model", "--graph", "model.dot").out
    assert '[red]\\x1b[2J":smile:' in text and "cannot run" in text
    assert '[label="mystery", shape=rect]' in Path("model.dot").read_text()


def test_a_training_program_needs_no_parameters(fluidjax):
    networks.save_classifier("program")
    report = fluidjax("inspect", "program", "--json").json()
    assert report["kind"] == "training" and report["ops"]["momentum"] == 2
    assert {feed["name"]: feed["lod_level"] for feed in report["feeds"]} == {"words": 1, "label": 0}
    assert [fetch["name"] for fetch in report["fetches"]] == ["mean_0.tmp_0"]


def test_a_model_with_damaged_parameters_is_described_and_fails(fluidjax):
    networks.save_linear("model")
    Path("model/w").write_bytes(Path("model/w").read_bytes()[:-1])
    result = fluidjax("inspect", "model", status=1)
    assert "1 mul" in result.out and str(Path("model/w")) in result.err


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_a_later_version_of_paddle_3s_format_is_refused(fluidjax, command):
    Path("inference.json").write_text('{"base_code": {"magic": "pir", "version": 9}}')
    assert "version 9 of Paddle 3" in fluidjax(command, ".", status=1).err
