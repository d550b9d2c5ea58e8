"""`fluidjax launch`: start this machine's processes of a job, and watch over them."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

import typer

from fluidjax.cli import output
from fluidjax.formats.files import reporting
from fluidjax.parallel.coordination import free_port
from fluidjax.parallel.job import JOINED, ROLE, SERVERS, endpoint_of

# Register the command with these, so that all that follows the script is left for it.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}

# How long the survivors of a failure have between SIGTERM and SIGKILL.
_GRACE_SECONDS = 5
_FIRST_PORT = 6170
_LOOPBACK = "127.0.0.1"
# Unbuffered, so that what a process has printed is in its log however it ends.
_FLUIDJAX = [sys.executable, "-u", "-P", "-c", "from fluidjax.cli import main; main()"]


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
    servers: Annotated[
        int, typer.Option(min=0, help="For a parameter-server script: servers on each machine.")
    ] = 0,
    hosts: Annotated[
        str, typer.Option(metavar="HOST,HOST", help="All the machines. The first coordinates.")
    ] = _LOOPBACK,
    host: Annotated[
        str | None, typer.Option("--host", help="Which of --hosts this machine is, and listens as.")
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
        Path | None, typer.Option(file_okay=False, help="Append each output to a file here.")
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
    if servers and command[0] == "train":
        raise typer.BadParameter("`train` needs no servers", param_hint="--servers")
    cards = gpus.split(",") if gpus else []
    if len(cards) % processes:
        message = f"{len(cards)} GPUs cannot be divided among {processes} processes"
        raise typer.BadParameter(message, param_hint="--gpus")
    argv = [*_FLUIDJAX, *([] if command[0] == "train" else ["exec"]), *command]

    each = len(cards) // processes
    for attempt in range(restarts + 1):
        if port is None and len(machines) == 1:
            ports = _free_ports(host, servers + processes)
        else:
            ports = [(port or _FIRST_PORT) + i for i in range(servers + processes)]
        of_servers = [endpoint_of(name, p) for name in machines for p in ports[:servers]]
        of_trainers = [endpoint_of(name, p) for name in machines for p in ports[servers:]]
        common, here = _environment(of_trainers, of_servers), machines.index(host)
        environments = {
            _Role("server", here * servers + i): common
            | {ROLE: "PSERVER", "POD_IP": host, "PADDLE_PORT": str(ports[i])}
            for i in range(servers)
        }
        for i, index in enumerate(range(here * processes, (here + 1) * processes)):
            own = _of_trainer(index, of_trainers[index], cards[i * each : (i + 1) * each])
            environments[_Role("trainer", index)] = common | own
        with _running(argv, environments, log_dir) as children:
            failure = _first_failure(children)
        if failure is None:
            return
        status, role = failure
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        again = f"; starting again ({attempt + 1} of {restarts})" if attempt < restarts else ""
        output.remark(f"{role.kind} {role.number} {how}{again}", "red")
    raise typer.Exit(status if status > 0 else 128 - status)


class _Role(NamedTuple):
    kind: str
    number: int


_Children: TypeAlias = dict[_Role, subprocess.Popen[bytes]]


def _free_ports(host: str, count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        ports.add(free_port(host))
    return list(ports)


def _environment(trainers: Sequence[str], servers: Sequence[str]) -> dict[str, str]:
    stale = JOINED, ROLE, SERVERS, "PADDLE_TRAINER_ENDPOINTS"
    return {name: value for name, value in os.environ.items() if name not in stale} | {
        "PADDLE_TRAINERS_NUM": str(len(trainers)),
        SERVERS if servers else "PADDLE_TRAINER_ENDPOINTS": ",".join(servers or trainers),
    }


def _of_trainer(index: int, endpoint: str, gpus: Sequence[str]) -> dict[str, str]:
    environment = {
        ROLE: "TRAINER",
        "PADDLE_TRAINER_ID": str(index),
        "PADDLE_CURRENT_ENDPOINT": endpoint,
    }
    if gpus:
        # A script that asks for CUDAPlace(0) then gets a card of its own too.
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        environment["FLAGS_selected_gpus"] = ",".join(map(str, range(len(gpus))))
    return environment


@contextlib.contextmanager
def _running(
    argv: Sequence[str], environments: dict[_Role, dict[str, str]], log_dir: Path | None
) -> Iterator[_Children]:
    """Start the processes, and see that none outlives the block, even if this is terminated."""
    children: _Children = {}
    with contextlib.ExitStack() as stack:
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, previous)
        stack.callback(_stop, children)
        for role, environment in environments.items():
            log = None
            if log_dir is not None:
                name = f"{'worker' if role.kind == 'trainer' else 'server'}log.{role.number}"
                with reporting("write the logs in", log_dir):
                    log_dir.mkdir(parents=True, exist_ok=True)
                    log = stack.enter_context((log_dir / name).open("ab"))
            children[role] = subprocess.Popen(argv, env=environment, stdout=log, stderr=log)
        yield children


def _first_failure(children: _Children) -> tuple[int, _Role] | None:
    """Wait for the trainers to succeed, or for a process to fail: then give its status and role."""
    while True:
        statuses = {role: child.poll() for role, child in children.items()}
        # One that was killed takes others with it, and is the one to name.
        if failures := [(status, role) for role, status in statuses.items() if status]:
            return min(failures, key=lambda failure: (failure[1].kind == "server", failure))
        if all(status == 0 for role, status in statuses.items() if role.kind == "trainer"):
            _wait(children)
            return None
        time.sleep(0.1)


def _wait(children: _Children) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for child in children.values():
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(max(deadline - time.monotonic(), 0))


def _stop(children: _Children) -> None:
    for child in children.values():
        child.terminate()
    _wait(children)
    for child in children.values():
        child.kill()
        child.wait()
