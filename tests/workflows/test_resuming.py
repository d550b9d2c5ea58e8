"""A run resumes only on the data that it began with, and from a whole checkpoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fluidjax
from fluidjax import FluidError, Ragged, data
from tests.cli import networks

WORDS, LABELS = [[1, 2], [3], [4], [5]], [0, 1, 1, 0]


@pytest.fixture(autouse=True)
def program(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    networks.save_classifier("program")


def train(given, steps):
    return fluidjax.train("program", given, "run", steps=steps, resume=True)


def arrays(words=WORDS, labels=LABELS):
    return {"words": Ragged.from_sequences(words), "label": labels}


def slots(folder, labels=LABELS, extra=""):
    Path(folder).mkdir(exist_ok=True)
    networks.save_slots(f"{folder}/part-0", WORDS, labels)
    networks.save_desc("desc", extra=extra)
    return data.open_feed("desc", f"{folder}/part-0", allow_pipe_command=True)


def test_changed_arrays_are_refused():
    train(arrays(), 1)
    for changed in arrays(labels=[1, 1, 0, 1]), arrays(words=[[1], [2, 3], [4], [5]]):
        with pytest.raises(FluidError, match="its data has changed"):
            train(changed, 2)
    padded = {"label": np.array(LABELS), "words": arrays()["words"].padded(16)}
    assert train(padded, 2).steps == 2


def test_slot_files_may_move_but_not_change():
    train(slots("monday"), 1)
    for folder in ("tuesday", "monday"):
        with pytest.raises(FluidError, match="its data has changed"):
            train(slots(folder, [1, 1, 1, 1]), 2)
    with pytest.raises(FluidError, match="its desc has changed"):
        train(slots("monday", extra='pipe_command: "sort -r"'), 2)
    assert train(slots("moved", extra="thread_num: 2"), 2).steps == 2


@pytest.mark.parametrize("lost", ["fc_0.w_0", "fc_0.w_0_velocity_0", "fluidjax-run.json"])
def test_a_checkpoint_that_lost_a_file_is_named(lost):
    train(arrays(), 1)
    last = train(arrays(), 2).checkpoint
    (last / lost).unlink()
    with pytest.raises(FluidError, match=f"{last.name}.*{lost}.*Delete"):
        train(arrays(), 3)
    shutil.rmtree(last)
    train(arrays(), 3)
    assert networks.logged("run", "step") == [1, 2, 3]
