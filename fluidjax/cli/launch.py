"""`fluidjax launch`: start this machine's processes of a job, and watch over them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from fluidjax.cli import output
from fluidjax.formats.files import reporting
from fluidjax.parallel.processes import JOINED

# Register the command with these, so that all that follows the script is left for it.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}

# How long the survivors of a failure have between SIGTERM and SIGKILL.
_GRACE_SECONDS = 5
_FIRST_PORT = 6170
_LOOPBACK = "127.0.0.1"
_FLUIDJAX = [sys.executable, "-P", "-c", "from fluidjax.cli import main; main()"]


def launch(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="SCRIPT|train [ARGS]...", help="A script, or `train`, and its own arguments."
        ),
    ],
    processes: Annotated[
        int, typer.Option("--processes", "-n", min=1, help="How many run on each machine.")
    ] = 1,
    hosts: Annotated[
        str, typer.Option(metavar="HOST,HOST", help="All the machines. The first coordinates.")
    ] = _LOOPBACK,
    host: Annotated[
        str | None, typer.Option("--host", help="Which of --hosts this machine is.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            help=f"The coordinator's: {_FIRST_PORT}, or on one machine a free one.",
        ),
    ] = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="0,1", help="The GPUs to divide among the processes.")
    ] = None,
    restarts: Annotated[
        int, typer.Option(min=0, help="How often to start the job again after a failure.")
    ] = 0,
    log_dir: Annotated[
        Path | None, typer.Option(file_okay=False, help="Append output to workerlog.N files here.")
    ] = None,
) -> None:
    """Run a script, or `fluidjax train`, in several processes that train together."""
    machines = [name.strip() for name in hosts.split(",")]
    if not all(machines) or len(set(machines)) < len(machines):
        raise typer.BadParameter(
            f"{hosts!r} is not a list of different hosts", param_hint="--hosts"
        )
    host = host or (machines[0] if len(machines) == 1 else None)
    if host not in machines:
        raise typer.BadParameter(f"say which of {hosts} this machine is", param_hint="--host")
    if command[0] != "train" and not os.path.isfile(command[0]):
        raise typer.BadParameter(f"{command[0]!r} is neither a script nor 'train'")
    cards = gpus.split(",") if gpus else []
    if len(cards) % processes:
        message = f"{len(cards)} GPUs cannot be divided among {processes} processes"
        raise typer.BadParameter(message, param_hint="--gpus")
    argv = [*_FLUIDJAX, *([] if command[0] == "train" else ["exec"]), *command]

    for attempt in range(restarts + 1):
        first_port = port or (_free_port() if len(machines) == 1 else _FIRST_PORT)
        endpoints = [f"{name}:{first_port + i}" for name in machines for i in range(processes)]
        first, each = machines.index(host) * processes, len(cards) // processes
        environments = {
            first + i: _environment(first + i, endpoints, cards[i * each : (i + 1) * each])
            for i in range(processes)
        }
        with _running(argv, environments, log_dir) as trainers:
            failure = _first_failure(trainers)
        if failure is None:
            return
        index, status = failure
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        again = f"; starting again ({attempt + 1} of {restarts})" if attempt < restarts else ""
        output.remark(f"trainer {index} {how}{again}", "red")
    raise typer.Exit(status if status > 0 else 128 - status)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _environment(index: int, endpoints: Sequence[str], gpus: Sequence[str]) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name != JOINED} | {
        "PADDLE_TRAINER_ID": str(index),
        "PADDLE_TRAINERS_NUM": str(len(endpoints)),
        "PADDLE_CURRENT_ENDPOINT": endpoints[index],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    if gpus:
        # JAX takes the memory of every GPU that it can see, so hide the others'.
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        environment["FLAGS_selected_gpus"] = ",".join(map(str, range(len(gpus))))
    return environment


@contextlib.contextmanager
def _running(
    argv: Sequence[str], environments: dict[int, dict[str, str]], log_dir: Path | None
) -> Iterator[dict[int, subprocess.Popen[bytes]]]:
    """Start the trainers, and see that none outlives the block, even if this is terminated."""
    trainers: dict[int, subprocess.Popen[bytes]] = {}
    with contextlib.ExitStack() as stack:
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, previous)
        stack.callback(_stop, trainers)
        for index, environment in environments.items():
            log = None
            if log_dir is not None:
                with reporting("write the logs in", log_dir):
                    log_dir.mkdir(parents=True, exist_ok=True)
                    log = stack.enter_context((log_dir / f"workerlog.{index}").open("ab"))
            trainers[index] = subprocess.Popen(argv, env=environment, stdout=log, stderr=log)
        yield trainers


def _first_failure(trainers: dict[int, subprocess.Popen[bytes]]) -> tuple[int, int] | None:
    """Wait for all to succeed, or for one to fail: then return its index and status."""
    while True:
        statuses = {index: trainer.poll() for index, trainer in trainers.items()}
        # A trainer that was killed takes others with it, and is the one to name.
        if failures := sorted((status, index) for index, status in statuses.items() if status):
            return failures[0][::-1]
        if None not in statuses.values():
            return None
        time.sleep(0.1)


def _stop(trainers: dict[int, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for trainer in trainers.values():
        trainer.terminate()
    for trainer in trainers.values():
        with contextlib.suppress(subprocess.TimeoutExpired):
            trainer.wait(max(deadline - time.monotonic(), 0))
        trainer.kill()
        trainer.wait()
