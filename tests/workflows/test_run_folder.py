"""A run's folder, when another run wants it or the disk is full."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError
from tests.cli import networks
from tests.cli.networks import assert_same_run, logged

resource = pytest.importorskip("resource")

DATA = {"x": np.eye(2, dtype="f"), "label": np.ones((2, 3))}


@pytest.fixture(autouse=True)
def model(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    networks.save_linear("model")


def train(folder="run", **options):
    return fluidjax.train("model", DATA, folder, loss="mse", **{"resume": True, **options})


@pytest.mark.parametrize("checkpoint_every", [None, 1])
def test_a_folder_takes_one_run_at_a_time(checkpoint_every):
    def intrude(record):
        with pytest.raises(FluidError, match="another run is training in run"):
            train(steps=9)

    train(steps=3, checkpoint_every=checkpoint_every, on_step=intrude)
    assert logged("run", "step") == [1, 2, 3]
    assert train(steps=4).steps == 4


def test_a_full_disk_costs_no_step_and_tears_no_line():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def fill(record):
        if record["step"] == 20:
            room = Path("run/log.jsonl").stat().st_size + 10
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    try:
        with pytest.raises(FluidError, match=r"(?s)log\.jsonl.*step-00000021"):
            train(steps=25, on_step=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert logged("run", "step") == list(range(1, 21))
    train(steps=25)
    train("unbroken", steps=25)
    assert_same_run("run", "unbroken")


def test_a_line_that_was_torn_under_a_checkpoint_is_dropped():
    log = train(steps=2).log
    log.write_bytes(log.read_bytes()[:-9])
    train(steps=3)
    assert [json.loads(line)["step"] for line in log.read_text().splitlines()] == [1, 3]
