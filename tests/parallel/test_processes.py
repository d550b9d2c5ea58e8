"""Two real processes on loopback, with two devices each. One is killed, and the job resumed."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from fluidjax import FluidError, Ragged, fluid
from fluidjax.parallel.coordination import free_port
from fluidjax.parallel.job import Job
from fluidjax.parallel.members import SILENCE
from fluidjax.runtime import places
from tests.parallel.regression import assert_close, on_places, started, value

SCRIPT = str(Path(__file__).with_name("trainer.py"))
PATIENCE = 900

# Each batch is some sequences of ids, and their targets. The first trainer runs out first.
BATCHES = [
    [([[0, 1], [2]], [1, 0])],
    [([[1], [3, 3]], [2, -1]), ([[4, 7], [0]], [0.5, 3])],
]
NUMBERS = [range(1, 601), range(601, 701)]


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """The trainers' data, and their environment."""
    jax.devices()  # This process keeps the suite's number of them.
    for index in range(2):
        (tmp_path / f"batches-{index}").write_text(json.dumps(BATCHES[index]))
        (tmp_path / f"numbers-{index}").write_text("".join(f"1 {n}\n" for n in NUMBERS[index]))
    flags = [flag for flag in os.environ["XLA_FLAGS"].split() if "device_count" not in flag]
    for name, text in {
        "CPU_NUM": "2",
        "JAX_PLATFORMS": "cpu",
        "NUMBA_DISABLE_JIT": "1",  # quicker, for so few lines
        "XLA_FLAGS": " ".join(flags),
        "XDG_CACHE_HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }.items():
        monkeypatch.setenv(name, text)
    return tmp_path


def run_until_one_is_killed(folder):
    """Without the launcher, nothing but the survivor itself can end it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoints = f"127.0.0.1:{probe.getsockname()[1]},127.0.0.1:1"
    trainers = [
        subprocess.Popen(
            [sys.executable, "-m", "fluidjax", "exec", SCRIPT, folder, "1"],
            env=os.environ | {"PADDLE_TRAINER_ENDPOINTS": endpoints, "PADDLE_TRAINER_ID": index},
        )
        for index in "01"
    ]
    try:
        return [trainer.wait(PATIENCE) for trainer in trainers]
    finally:
        for trainer in trainers:
            trainer.kill()


def reference(steps):
    """Momentum in NumPy. A step is a list of sequences, with their targets."""
    table, velocity = np.full(8, 0.5), 0
    for sequences, targets in steps:
        counts = np.array([np.bincount(ids, minlength=8) for ids in sequences])
        velocity = 0.5 * velocity + 2 * counts.T @ (counts @ table - targets) / len(targets)
        table = table - 0.05 * velocity
    return table


TOGETHER = tuple(a + b for a, b in zip(BATCHES[0][0], BATCHES[1][0], strict=True))
STEPS = [TOGETHER, BATCHES[1][1]] * 2


def test_a_job_is_killed_and_resumed(fluidjax, folder):
    # One test, since each worker of a parallel run would repeat a fixture that several share.
    survivor, killed = run_until_one_is_killed(folder)
    assert survivor != 0 and killed == -signal.SIGKILL
    fluidjax("launch", "--processes", "2", SCRIPT, folder)
    assert sorted(path.suffix for path in (folder / "checkpoints").iterdir()) == [".0", ".1"]
    reports = [json.loads((folder / f"report-{index}").read_text()) for index in range(2)]
    for report in reports:
        assert report["first epoch"] == 1
        assert_close(report["table"], reference(STEPS))
        assert_close(report["transpiled"], reference([TOGETHER]))
        assert report["total"] == 700

    first, second = (report["numbers"] for report in reports)  # after `global_shuffle`
    assert sorted(first + second) == [*NUMBERS[0], *NUMBERS[1]]
    assert len(first) == len(second) and max(first) > 600 and first != sorted(first)


def train_here(count, steps, checkpoint=None):
    ids, y = fluid.data("ids", [-1, 1], "int64", lod_level=1), fluid.data("y", [-1, 1])
    table = fluid.ParamAttr("table", fluid.initializer.Constant(0.5))
    embedded = fluid.layers.embedding(ids, [8, 1], is_sparse=True, param_attr=table)
    loss = fluid.layers.mean(fluid.layers.square(fluid.layers.sequence_pool(embedded, "sum") - y))
    fluid.optimizer.Momentum(0.05, 0.5).minimize(loss)
    executor, program = started(), on_places(count, loss)
    if checkpoint:
        names = "table", "table_velocity_0"
        fluid.io.load_vars(executor, checkpoint, predicate=lambda variable: variable.name in names)
    for sequences, targets in steps:
        ragged = Ragged.from_sequences([np.array(ids)[:, None] for ids in sequences])
        executor.run(program, {"ids": ragged, "y": np.float32(targets)[:, None]})
    return value("table").ravel()


def test_a_job_with_a_server_waits_for_the_slow_and_names_the_dead(folder):
    for index, batches in enumerate(BATCHES):
        instances = (pair for batch in batches for pair in zip(*batch, strict=True))
        lines = (f"{len(ids)} {' '.join(map(str, ids))} 1 {y}\n" for ids, y in instances)
        (folder / f"lines-{index}").write_text("".join(lines))
    port = str(free_port("127.0.0.1"))
    job = os.environ | {"PADDLE_PSERVERS_IP_PORT_LIST": f"127.0.0.1:{port}", SILENCE: "2"}
    job |= {"PADDLE_TRAINERS_NUM": "2", "POD_IP": "127.0.0.1", "PADDLE_PORT": port}
    command = [sys.executable, "-m", "fluidjax", "exec", SCRIPT.replace("trainer.py", "served.py")]
    roles = {f"workerlog.{index}": ("TRAINER", index) for index in "01"}
    with contextlib.ExitStack() as stack:
        children = []
        for log, (role, index) in (roles | {"serverlog": ("PSERVER", "0")}).items():
            own = {"TRAINING_ROLE": role, "PADDLE_TRAINER_ID": index}
            file = stack.enter_context((folder / log).open("w"))
            children.append(subprocess.Popen([*command, folder], env=job | own, stderr=file))
            stack.callback(children[-1].kill)
        assert [child.wait(PATIENCE) for child in children] == [1, -signal.SIGKILL, 1]
    for log in "workerlog.0", "serverlog":
        assert "trainer 1 has died" in (folder / log).read_text()
    # The first pass's checkpoint is whole, and resumes on another number of places.
    assert_close(train_here(4, STEPS[2:], folder / "saved"), reference(STEPS))


def test_a_trainer_keeps_to_its_selected_gpus(monkeypatch):
    monkeypatch.setenv("FLAGS_selected_gpus", "2")
    monkeypatch.setattr(places, "gpus", lambda: ["the only card that JAX sees"])
    try:
        places.keep_to_selected_gpus()
        assert jax.config.values["jax_cuda_visible_devices"] == "2"
        assert fluid.cuda_places()[0].device == "the only card that JAX sees"
        with pytest.raises(FluidError, match="not among this process's GPUs"):
            fluid.CUDAPlace(0)
    finally:
        jax.config.update("jax_cuda_visible_devices", "all")


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"PADDLE_TRAINER_ID": "2"}, "one of 0 to 1"), ({"PADDLE_TRAINERS_NUM": "3"}, "NUM is 3")],
)
def test_an_inconsistent_environment_is_refused(monkeypatch, variables, message):
    sound = {"PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:1,127.0.0.1:2", "PADDLE_TRAINER_ID": "0"}
    for name, text in (sound | variables).items():
        monkeypatch.setenv(name, text)
    with pytest.raises(FluidError, match=message):
        Job.from_environment()


def test_the_launcher_stops_the_rest_and_starts_again(fluidjax, monkeypatch, tmp_path):
    # Trainer 1 fails, and trainer 0 would wait for ever.
    shell = "echo $PADDLE_TRAINERS_NUM; [ $PADDLE_TRAINER_ID = 1 ] && exit 3; exec sleep 100000"
    monkeypatch.setattr("fluidjax.cli.launch._FLUIDJAX", ["sh", "-c", shell])
    fluidjax("launch", "-n", "2", "--restarts", "1", "--log-dir", tmp_path, SCRIPT, status=3)
    assert (tmp_path / "workerlog.1").read_text() == "2\n2\n"
    refused = fluidjax("launch", "--log-dir", tmp_path / "workerlog.1/logs", SCRIPT, status=1)
    assert "cannot write the logs" in refused.err
