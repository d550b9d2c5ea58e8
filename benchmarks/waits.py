"""The whole wait of a job in a new process with empty caches, from `load` to the last answer.

    python benchmarks/waits.py --public FOLDER [NAME ...] [--rounds N]

A name is a stream of changing shapes or, for its first answer alone, a model or a training case.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import compare
import numpy as np
from streams import STREAMS


def wait(name, folder, stream):
    """The figures of one process, or None if this contender cannot run the case."""
    environment, kind = name
    command = [compare.python_of(environment), compare.HERE / "contender.py", kind, folder]
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | compare.TUNING | {"XDG_CACHE_HOME": cache}
        result = subprocess.run([*command, "--stream", stream], env=settings, capture_output=True)
    if result.returncode and name == compare.OURS:
        sys.exit(result.stderr.decode())
    return None if result.returncode else json.loads(result.stdout.splitlines()[-1])


def measure(name, options):
    case, stream = (STREAMS[name][0], name) if name in STREAMS else (name, "first")
    folder = compare.case_folder(case, options.public)
    rivals = compare.EXECUTORS if (folder / "program").exists() else compare.PREDICTORS
    first = {rival: figures for rival in rivals if (figures := wait(rival, folder, stream))}
    rival = min(first, key=lambda rival: first[rival]["seconds"])
    rounds = [
        [wait(n, folder, stream) for n in (compare.OURS, rival)] for _ in range(options.rounds)
    ]
    compare.require_agreement(case, rounds[0][0]["answers"], first[rival]["answers"])
    ours, theirs, last, their_last = (
        statistics.median(pair[side][figure] for pair in rounds)
        for figure in ("seconds", "last_ms")
        for side in (0, 1)
    )
    figures = ours, theirs, np.divide(ours, theirs), last, their_last
    return [name, *(f"{figure:.3g}" for figure in figures), " ".join(rival)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--public", type=Path, required=True, help="as for compare.py")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    public = sorted(model.parent.name for model in options.public.glob("*/model"))
    columns = "Job|fluidjax s|Paddle s|Times Paddle's|Last calls, ms|Paddle's|Baseline".split("|")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in options.names or [*STREAMS, *public, *compare.GROUPS["Training"]]:
        print("|", " | ".join(measure(name, options)), "|", flush=True)


if __name__ == "__main__":
    main()
