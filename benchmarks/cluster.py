"""The CTR network as a parameter-server job on loopback.

python benchmarks/cluster.py speed PYTHON   2 trainers and 2 servers, beside that Python's Fluid
python benchmarks/cluster.py growth         a step's time and bytes, as the table grows
python benchmarks/cluster.py memory N       N trainers with a 4 GiB table, saved and loaded
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import TUNING

from fluidjax.parallel.coordination import free_port

JOB = str(Path(__file__).resolve().with_name("cluster_job.py"))
OURS = [sys.executable, "-m", "fluidjax", "exec"]
HOST, TURNS = "127.0.0.1", 3


def run(command, trainers, servers, *options, **variables):
    """Each trainer's report."""
    endpoints = ",".join(f"{HOST}:{free_port(HOST)}" for _ in range(servers))
    common = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")}
    common |= {"PADDLE_PSERVERS_IP_PORT_LIST": endpoints, "PADDLE_TRAINERS_NUM": str(trainers)}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def start(role, index):
            own = {"TRAINING_ROLE": role, "PADDLE_TRAINER_ID": str(index)}
            child = subprocess.Popen(
                [*command, JOB, *map(str, options)],
                env=common | variables | own,
                cwd=folder,
                stdout=subprocess.PIPE,
            )
            stack.enter_context(child)
            stack.callback(child.kill)  # Fluid's servers never end.
            return child

        for index in range(servers):
            start("PSERVER", index)
        children = [start("TRAINER", index) for index in range(trainers)]
        return [json.loads(child.communicate()[0].splitlines()[-1]) for child in children]


def speed(python, turns=TURNS):
    # Two trainers share the cores, so Fluid's get half of them each.
    tuning = TUNING | {"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // 2, 1))}
    for longest in 1, 5:
        pairs = [
            [run(command, 2, 2, "--longest", longest, **tuning)[0]["ms"] for command in contenders]
            for contenders in [(OURS, [python])] * int(turns)
        ]
        ours, fluid = map(statistics.median, zip(*pairs, strict=True))
        ratios = ", ".join(f"{theirs / mine:.2f}" for mine, theirs in pairs)
        print(f"up to {longest} ids a slot: {ours:.1f} ms, Fluid {fluid:.1f} ms; ratios {ratios}")


def growth(*heights):
    for rows in heights or (10**5, 10**6, 10**7):
        report = run(OURS, 2, 1, "--rows", rows)[0]
        print(f"{rows} rows: {report['ms']:.1f} ms and {report['bytes']:.0f} bytes a step")


def memory(trainers, rows=2**26):
    options = "--rows", rows, "--sgd", "--checkpoint", "saved"
    for index, report in enumerate(run(OURS, int(trainers), 1, *options)):
        print(f"trainer {index}:", ", ".join(f"{name} {x:.1f}" for name, x in report.items()))


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (speed, growth, memory)}
    if len(sys.argv) < 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    measures[sys.argv[1]](*sys.argv[2:])
