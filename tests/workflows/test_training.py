import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fluidjax as library
from fluidjax import fluid
from fluidjax.cli.display import Display
from fluidjax.formats.arrays import write_npz
from fluidjax.formats.checkpoints import save_variables
from fluidjax.values import instances
from tests import recordings
from tests.cli import networks
from tests.cli.networks import WEIGHT, assert_same_run, checkpoints, last_values, logged

X = np.float32([[1, 2], [-1, 0.5], [0.25, -2], [0, 1]])
CLASSES = np.array([2, 0, 1, 1])
ONE_HOT = np.eye(3)[CLASSES]
TUNE = "train", "model", "data.npz", "-o", "run", "--loss"


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


@pytest.mark.parametrize("name", ["optimizer_adam", "sentiment_conv"])
def test_a_training_program_follows_paddle(fluidjax, name):
    recorded = recordings.load(name)
    Path("program").write_bytes(recorded.program.serialize_to_string())
    save_variables("start", recorded.state)
    data = {n: instances.join(n, [feed[n] for feed in recorded.feeds]) for n in recorded.feeds[0]}
    write_npz("data.npz", data)
    size = instances.count(recorded.feeds[0])
    options = "--init", "start", "--no-shuffle", "--batch-size", size
    fluidjax("train", "program", "data.npz", "-o", "run", *options)
    losses = [next(iter(fetches.values())).item() for fetches in recorded.fetches]
    np.testing.assert_allclose(logged("run"), losses, **recorded.tolerance)
    values = last_values("run")
    for variable, expected in recorded.final.items():
        np.testing.assert_allclose(values[variable], expected, **recorded.tolerance)


Z = X @ WEIGHT
CROSS_ENTROPY = -np.log(softmax(Z))[range(4), CLASSES].mean(), (softmax(Z) - ONE_HOT) / 4
BINARY = -np.log(np.where(ONE_HOT, sigmoid(Z), sigmoid(-Z))).mean(), (sigmoid(Z) - ONE_HOT) / 12


@pytest.mark.parametrize(
    ("loss", "act", "labels", "expected"),
    [
        ("cross-entropy", "softmax", CLASSES, CROSS_ENTROPY),
        ("cross-entropy", None, ONE_HOT, CROSS_ENTROPY),
        ("binary-cross-entropy", "sigmoid", ONE_HOT.astype(int), BINARY),
        ("mse", None, ONE_HOT, (np.mean((Z - ONE_HOT) ** 2), (Z - ONE_HOT) / 6)),
        ("mae", None, ONE_HOT + 3, (np.mean(abs(Z - ONE_HOT - 3)), np.sign(Z - ONE_HOT - 3) / 12)),
    ],
)
def test_fine_tuning_takes_the_step_that_calculus_gives(fluidjax, loss, act, labels, expected):
    networks.save_linear("model", act)
    np.savez("data.npz", x=X, label=labels, unrelated=[1])
    fluidjax(*TUNE, loss, "--optimizer", "sgd", "--learning-rate", 0.5, "--weight-decay", 0.1)
    value, gradient = expected
    np.testing.assert_allclose(logged("run"), [value], rtol=1e-5)
    tuned = WEIGHT - 0.5 * (X.T @ gradient + 0.1 * WEIGHT)
    np.testing.assert_allclose(library.load("run/model").params["w"], tuned, atol=1e-6)
    assert Path("run/model/__model__").read_bytes() == Path("model/__model__").read_bytes()


def test_a_program_with_a_reader_trains_from_what_fluid_save_left(fluidjax):
    with networks.building() as (main, startup):
        x, label = fluid.data("x", [None, 2]), fluid.data("label", [None, 3])
        fluid.io.DataLoader.from_generator([x, label], capacity=1, iterable=False)
        halved = fluid.ParamAttr("w", fluid.initializer.NumpyArrayInitializer(WEIGHT), 0.5)
        y = fluid.layers.fc(x, 3, param_attr=halved, bias_attr=False)
        fluid.optimizer.SGD(9.0).minimize(fluid.layers.mse_loss(y, label))
    with fluid.scope_guard(fluid.Scope()):
        fluid.Executor().run(startup)
        fluid.save(main, "saved/net")
    np.savez("data.npz", x=X, label=ONE_HOT)
    options = "--learning-rate=0.2", "--metric", y.name, "--fetch", y.name
    fluidjax("train", "saved/net", "data.npz", "-o", "run", *options)
    assert logged("run", "metrics") == [{y.name: pytest.approx(Z.mean(), abs=1e-6)}]
    tuned = WEIGHT - 0.1 * X.T @ (Z - ONE_HOT) / 6
    np.testing.assert_allclose(library.load("run/model").run({"x": X})[0], X @ tuned, atol=1e-6)


def test_the_startup_program_replaces_only_what_was_not_saved(fluidjax):
    networks.save_regression("program")
    save_variables("program", {"w": WEIGHT})  # as `save_params` does, without the optimizer's
    np.savez("data.npz", x=X, label=ONE_HOT)
    fluidjax("train", "program", "data.npz", "-o", "run")
    np.testing.assert_allclose(logged("run"), [np.mean((Z - ONE_HOT) ** 2)], rtol=1e-5)
    Path("program/w").write_bytes(Path("program/w").read_bytes()[:-1])
    assert "is truncated" in fluidjax("train", "program", "data.npz", "-o", "other", status=1).err


def test_only_a_log_of_ours_is_replaced(fluidjax):
    networks.save_linear("model")
    np.savez("data.npz", x=X, label=ONE_HOT)
    fluidjax(*TUNE, "mse")
    for name in ("model", "checkpoints"):  # as if it had died before its first checkpoint
        shutil.rmtree(Path("run", name))
    fluidjax(*TUNE, "mse")
    assert logged("run", "version") == [1]
    Path("log.jsonl").write_text('{"step": 1}\n')
    Path("model").rename("source")
    command = "train", "source", "data.npz", "-o", ".", "--loss", "mse"
    assert "is not the log of a run" in fluidjax(*command, status=1).err
    assert Path("log.jsonl").read_text() == '{"step": 1}\n'


KILLED_IN_THE_THIRD_SAVE = """
import os, signal, sys
from fluidjax import cli
from fluidjax.runtime import state

write, saves = state.write_variables, []

def write_then_die(folder, values):
    saves.append(folder)
    if len(saves) == 3:
        write(folder, dict(list(values.items())[:2]))
        os.kill(os.getpid(), signal.SIGKILL)
    write(folder, values)

state.write_variables = write_then_die
cli.main(["--no-cache", *sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_killed_during_a_save_resumes_bit_for_bit(fluidjax):
    networks.save_classifier("program")
    networks.save_sentences("data.npz", *networks.sentences(longest=30))
    command = ["train", "program", "data.npz", "--batch-size=4", "--epochs=3"]
    command += ["--checkpoint-every=2", "--seed=7"]
    fluidjax(*command, "-o", "unbroken")
    child = [sys.executable, "-c", KILLED_IN_THE_THIRD_SAVE, *command, "-o", "killed"]
    assert subprocess.run(child).returncode == -signal.SIGKILL
    assert len(logged("killed")) == 6
    assert "step-00000004" in fluidjax(*command, "-o", "killed", "--resume").err
    assert_same_run("killed", "unbroken")
    assert logged("killed", "step") == list(range(1, 10))
    assert checkpoints("killed") == ["step-00000008", "step-00000009"]


@pytest.mark.parametrize("feed", ["MultiSlotDataFeed", "MultiSlotInMemoryDataFeed"])
def test_ctrl_c_stops_at_a_checkpoint_in_slot_files(fluidjax, monkeypatch, feed):
    scores = networks.save_classifier("program")
    words, labels = networks.sentences(longest=1)
    networks.save_slots("a", words[:5], labels[:5])
    networks.save_slots("b", words[5:], labels[5:])
    networks.save_desc("desc", feed)
    command = "train", "program", "a", "b", "--desc=desc", "--epochs=3", "--fetch", scores, "--json"
    fluidjax(*command, "-o", "unbroken")

    def press(self, record):
        if record["step"] == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Display, "update", press)
    handler = signal.getsignal(signal.SIGINT)
    stopped = fluidjax(*command, "-o", "stopped", status=130).json()
    assert (stopped["finished"], stopped["steps"], stopped["model"]) == (False, 5, None)
    assert signal.getsignal(signal.SIGINT) is handler
    fluidjax(*command, "-o", "stopped", "--resume")
    assert_same_run("stopped", "unbroken")

    fluidjax("run", "stopped/model", "a", "b", "--desc=desc", "-o", "scores.npy")
    values = last_values("stopped")
    pooled = values["embedding_0.w_0"][np.concatenate(words)]
    expected = 0.5 * pooled @ values["fc_0.w_0"]  # Fluid's dropout scales at test time
    np.testing.assert_allclose(np.load("scores.npy"), expected, atol=1e-6)


def test_each_epoch_sees_every_instance_once_in_a_new_order(fluidjax):
    networks.save_linear("model")
    np.savez("data.npz", x=np.zeros((8, 2), "f"), label=np.arange(8).repeat(3).reshape(8, 3))
    fluidjax(*TUNE, "mae", "--batch-size=1", "--steps=16")
    first, second = np.rint(logged("run")).reshape(2, 8).tolist()
    assert sorted(first) == sorted(second) == list(range(8))
    assert len({tuple(first), tuple(second), tuple(range(8))}) == 3


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(fluidjax):
    networks.save_linear("model")
    np.savez("data.npz", x=[*X[:3], [np.nan, 0]], label=ONE_HOT)
    options = "--batch-size=1", "--no-shuffle", "--checkpoint-every=2"
    error = fluidjax(*TUNE, "mse", *options, status=1).err
    assert "the loss is nan at step 4" in error and "'x'" in error and "step-00000002" in error
    assert checkpoints("run") == ["step-00000002"] and not Path("run/model").exists()
    assert np.isfinite(last_values("run")["w"]).all()


def test_weights_that_overflow_are_never_saved(fluidjax):
    networks.save_linear("model")
    np.savez("data.npz", x=X * 1e6, label=ONE_HOT)
    error = fluidjax(*TUNE, "mse", "--optimizer=sgd", "--learning-rate=1e30", status=1).err
    assert "'w' is not finite after step 1" in error
    assert [path.name for path in Path("run").iterdir()] == ["log.jsonl"]


@pytest.mark.parametrize(("word", "label", "named"), [(77, 0, "words"), (1, 77, "label")])
def test_a_value_out_of_range_is_named_and_earlier_steps_are_kept(fluidjax, word, label, named):
    networks.save_classifier("program")
    networks.save_sentences("data.npz", [[1], [word]], [0, label])
    options = "-o", "run", "--batch-size=1", "--no-shuffle"
    error = fluidjax("train", "program", "data.npz", *options, status=1).err
    assert "step 2" in error and named in error and "77" in error
    assert checkpoints("run") == ["step-00000001"]


def test_an_earlier_run_is_resumed_only_as_it_was(fluidjax):
    networks.save_linear("model")
    np.savez("data.npz", x=X, label=ONE_HOT)
    fluidjax(*TUNE, "mse", "--resume")
    assert "Add --resume" in fluidjax(*TUNE, "mse", status=1).err
    assert "loss was mse, and is now mae" in fluidjax(*TUNE, "mae", "--resume", status=1).err
    assert "batch size was 32" in fluidjax(*TUNE, "mse", "--resume", "--batch-size=2", status=1).err
    before = last_values("run")["w"]
    fluidjax(*TUNE, "mse", "--resume", "--epochs=2", "--learning-rate=0")
    assert logged("run", "epoch") == [1, 2]
    np.testing.assert_array_equal(last_values("run")["w"], before)

    file = Path("run/checkpoints/step-00000002/fluidjax-run.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2}))
    assert "upgrade fluidjax" in fluidjax(*TUNE, "mse", "--resume", status=1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model data.npz -o run", "choose a --loss"),
        ("model data.npz -o run --loss hinge", "--loss hinge is no variable"),
        ("model data.npz -o . --loss mse", "model already exists"),
        ("model data.npz -o run --loss mse --label y", "the data has no 'y'"),
        ("model data.npz -o run --loss mse --freeze conv*", "matches none of 'w'"),
        ("model data.npz -o run --loss mse --freeze w", "no parameter left"),
        ("model data.npz -o run --loss mse", "'label' takes 2 dimensions, [-1, 3]"),
        ("model short.npz -o run --loss mse", "'x' has 4, 'label' has 3"),
        ("model empty.npz -o run --loss mse", "no instances"),
        ("model -o run --loss mse", "there is no data"),
        ("program data.npz -o run --optimizer sgd", "--optimizer has no use"),
        ("program data.npz -o run", "the data lacks 'words'"),
        ("alone/main data.npz -o run", "--startup or --init"),
    ],
)
def test_bad_requests_are_explained(fluidjax, arguments, message):
    networks.save_linear("model")
    networks.save_classifier("program")
    Path("alone").mkdir()
    Path("alone/main").write_bytes(Path("program/main_program").read_bytes())
    for name, (rows, labels) in {"data": (4, 4), "short": (4, 3), "empty": (0, 0)}.items():
        np.savez(f"{name}.npz", x=X[:rows], label=CLASSES[:labels])
    assert message in fluidjax("train", *arguments.split(), status=1).err
    assert not Path("run/checkpoints").exists()
