"""What version 0.1.0 offered is still there, and what it stored still opens."""

import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

import fluidjax
from fluidjax import cli, data, demo, fluid
from tests.cli.networks import logged

FOLDER = Path(__file__).parent / "fixtures" / "released"
*LOSSES, NEXT_LOSS, NEXT_STEP, SECOND_SUM, THIRD_SUM = json.loads(
    (FOLDER / "expected.json").read_text()
)
SURFACE = (FOLDER / "surface.txt").read_text().splitlines()


def test_every_flag_stays():
    commands = typer.main.get_command(cli.app).commands
    offered = {
        f"fluidjax {name} {flag}"
        for name, command in commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }
    assert {line for line in SURFACE if " " in line} - offered == set()


@pytest.mark.parametrize("line", [line for line in SURFACE if " " not in line])
def test_every_name_and_argument_stays(line):
    name, _, argument = line.removesuffix(")").partition("(")
    found = pkgutil.resolve_name(name)
    assert not argument or argument in inspect.signature(found).parameters


def test_a_run_resumes(tmp_path):
    folder, digits = shutil.copytree(FOLDER / "run", tmp_path / "run"), np.load(demo.DATA)
    values = {"image": digits["train_images"][:64], "label": digits["train_labels"][:64]}
    assert fluidjax.load(folder / "model").run({"image": values["image"]})[0].shape == (64, 10)
    options = {"loss": "cross-entropy", "batch_size": 16, "steps": 6, "resume": True}
    fluidjax.train(demo.MODEL, values, folder, **options)
    np.testing.assert_allclose(logged(folder), LOSSES, rtol=1e-4)


def test_a_checkpoint_carries_on():
    program = fluid.Program.parse_from_string((FOLDER / "main.pb").read_bytes())
    step = fluidjax.TrainStep(program, ["mean_0.tmp_0"])
    state, [loss] = step(step.init(FOLDER / "checkpoint"), {"x": np.ones((4, 3), "f")})
    assert (loss.item(), state.step) == (pytest.approx(NEXT_LOSS, rel=1e-5), NEXT_STEP)


def test_a_feed_carries_on():
    desc = data.parse_desc(
        'name: "MultiSlotDataFeed" batch_size: 2 multi_slot_desc '
        '{ slots { name: "id" type: "uint64" is_dense: true is_used: true } }'
    )
    position = json.loads((FOLDER / "position.json").read_text())
    with data.create_feed(desc, FOLDER / "slots.txt").batches(position) as batches:
        assert [batch["id"].sum() for batch in batches] == [SECOND_SUM, THIRD_SUM]
