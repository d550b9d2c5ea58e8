"""Two real processes on loopback, with two devices each. One is killed, and the job resumed."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from fluidjax import FluidError, Ragged, fluid
from fluidjax.cli import app
from fluidjax.parallel.processes import Job
from tests.parallel.regression import assert_close, on_places, started, value

SCRIPT = str(Path(__file__).with_name("trainer.py"))
FLUIDJAX = [sys.executable, "-c", "from fluidjax.cli import main; main()"]
PATIENCE = 900

# Each batch is some sequences of ids, and their targets. The first trainer runs out first.
BATCHES = [
    [([[0, 1], [2]], [1, 0])],
    [([[1], [3, 3]], [2, -1]), ([[4, 7], [0]], [0.5, 3])],
]
NUMBERS = [range(1, 601), range(601, 701)]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    for index in range(2):
        (folder / f"batches-{index}").write_text(json.dumps(BATCHES[index]))
        (folder / f"numbers-{index}").write_text("".join(f"1 {n}\n" for n in NUMBERS[index]))
    environment = os.environ | {
        "CPU_NUM": "2",
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
        "XDG_CACHE_HOME": str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoints = f"127.0.0.1:{probe.getsockname()[1]},127.0.0.1:1"
    # Without the launcher, nothing but the survivor itself can end it.
    trainers = [
        subprocess.Popen(
            [*FLUIDJAX, "exec", SCRIPT, folder, "1"],
            env=environment | {"PADDLE_TRAINER_ENDPOINTS": endpoints, "PADDLE_TRAINER_ID": index},
        )
        for index in "01"
    ]
    try:
        statuses = [trainer.wait(PATIENCE) for trainer in trainers]
    finally:
        for trainer in trainers:
            trainer.kill()
    launch = [*FLUIDJAX, "launch", "--processes", "2", SCRIPT, folder]
    subprocess.run(launch, env=environment, check=True, timeout=PATIENCE)
    return folder, statuses, [json.loads((folder / f"report-{i}").read_text()) for i in range(2)]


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


def test_the_survivor_exits_and_the_job_resumes_from_checkpoints_written_once(job):
    folder, (survivor, killed), reports = job
    assert survivor != 0 and killed == -signal.SIGKILL
    assert [report["first epoch"] for report in reports] == [1, 1]
    assert sorted(path.suffix for path in (folder / "checkpoints").iterdir()) == [".0", ".1"]


def test_two_processes_reach_the_parameters_of_one_with_four_places(job):
    ids, y = fluid.data("ids", [-1, 1], "int64", lod_level=1), fluid.data("y", [-1, 1])
    table = fluid.ParamAttr("table", fluid.initializer.Constant(0.5))
    embedded = fluid.layers.embedding(ids, [8, 1], is_sparse=True, param_attr=table)
    loss = fluid.layers.mean(fluid.layers.square(fluid.layers.sequence_pool(embedded, "sum") - y))
    fluid.optimizer.Momentum(0.05, 0.5).minimize(loss)
    executor, program = started(), on_places(4, loss)
    for sequences, targets in STEPS:
        ragged = Ragged.from_sequences([np.array(ids)[:, None] for ids in sequences])
        executor.run(program, {"ids": ragged, "y": np.float32(targets)[:, None]})
    for result in value("table").ravel(), *(report["table"] for report in job[2]):
        assert_close(result, reference(STEPS))


def test_a_transpiled_program_runs_in_a_plain_executor(job):
    assert_close([report["transpiled"] for report in job[2]], [reference([TOGETHER])] * 2)


def test_global_shuffle_deals_out_every_instance_evenly(job):
    first, second = (report["numbers"] for report in job[2])
    assert sorted(first + second) == [*NUMBERS[0], *NUMBERS[1]]
    assert len(first) == len(second) and max(first) > 600 and first != sorted(first)
    assert [report["total"] for report in job[2]] == [700, 700]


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


def test_the_launcher_stops_the_rest_and_starts_again(monkeypatch, tmp_path):
    # Trainer 1 fails, and trainer 0 would wait for ever.
    shell = "echo $PADDLE_TRAINERS_NUM; [ $PADDLE_TRAINER_ID = 1 ] && exit 3; exec sleep 100000"
    monkeypatch.setattr("fluidjax.cli.launch._FLUIDJAX", ["sh", "-c", shell])
    monkeypatch.setattr("fluidjax.cli.process.configure_cache", lambda enabled: None)
    options = ["-n", "2", "--restarts", "1", "--log-dir", str(tmp_path)]
    assert CliRunner().invoke(app, ["launch", *options, SCRIPT]).exit_code == 3
    assert (tmp_path / "workerlog.1").read_text() == "2\n2\n"
