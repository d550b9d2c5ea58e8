"""Time our ONNX export against Paddle2ONNX's, under one ONNX Runtime, in short turns.

    python benchmarks/onnx_exports.py [CASE ...] [--public FOLDER]

The cases and Paddle2ONNX's environment are those of compare.py, which makes them on first use.
"""

import argparse
import pickle
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import compare
import numpy as np
import onnxruntime
from contender import THREADS, as_arrays, model_files, offsets

from fluidjax_converters import convert

PADDLE2ONNX = """
import sys, paddle2onnx
paddle2onnx.export(*sys.argv[1:], opset_version=13, verbose=False)
"""


def session_of(path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = THREADS, 4
    # Threads that spin after one's turn would be charged to the other's.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(path), settings)


def paddle2onnx_session(folder, scratch):
    program, params = model_files(folder)
    if params is None:
        # It reads only combined parameters, and that is not to count against it.
        convert(folder / "model", "fluid", scratch / "model", layout="pdmodel", check=False)
        program, params = model_files(scratch)
    output = scratch / "theirs.onnx"
    command = [compare.python_of("engines"), "-c", PADDLE2ONNX, program, params, output]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or not output.stat().st_size:
        raise ChildProcessError(done.stdout + done.stderr)
    return session_of(output)


def first_feed(folder):
    _, (batch, *_) = pickle.loads((folder / "batches.pickle").read_bytes())
    feed = {}
    for name, value in batch.items():
        feed[name] = value = as_arrays(value)
        if isinstance(value, tuple):
            feed[name], feed[f"{name}@offsets0"] = value[0], np.int64(offsets(value[1])[0])
    return feed


def turn(session, feed, seconds):
    """The median milliseconds of a run."""
    runs, deadline = [], time.perf_counter() + seconds
    while not runs or time.perf_counter() < deadline:
        start = time.perf_counter()
        session.run(None, feed)
        runs.append(time.perf_counter() - start)
    return 1000 * statistics.median(runs)


def largest_difference(ours, theirs):
    """As a fraction of each output's largest value."""
    return max(
        np.abs(x - y).max() / np.abs(x).max() if x.shape == y.shape else np.inf
        for x, y in zip(ours, theirs, strict=False)
    )


def row(case, options):
    folder = compare.case_folder(case, options.public)
    feed = first_feed(folder)
    with tempfile.TemporaryDirectory() as scratch:
        ours = session_of(convert(folder / "model", "onnx", f"{scratch}/ours", check=False).output)
        try:
            theirs = paddle2onnx_session(folder, Path(scratch))
            difference = largest_difference(ours.run(None, feed), theirs.run(None, feed))
        # Each of ONNX Runtime's errors derives straight from Exception.
        except Exception as error:
            alone = statistics.median(turn(ours, feed, options.seconds) for _ in range(5))
            return [case, f"{alone:.3g}", "Fails: " + re.sub(r"\s+", " ", str(error))[-300:]]
    times = np.array(
        [[turn(x, feed, options.seconds) for x in (ours, theirs)] for _ in range(options.turns)]
    )
    low, ratio, high = np.percentile(times[:, 0] / times[:, 1], [25, 50, 75])
    medians = [f"{ms:.3g}" for ms in np.median(times, axis=0)]
    return [case, *medians, f"{ratio:.2f} ({low:.2f} to {high:.2f})", f"{difference:.0e}"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="by default, the networks and all of --public")
    parser.add_argument("--public", type=Path, help="a folder with NAME/model for each model")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.3, help="the least length of a turn")
    options = parser.parse_args()
    public = sorted(x.parent.name for x in options.public.glob("*/model")) if options.public else []
    print("| Case | Ours, ms | Paddle2ONNX's, ms | Ours over theirs | Difference |")
    print("|---" * 5 + "|")
    for case in options.cases or compare.GROUPS["Inference"] + public:
        print("|", " | ".join(row(case, options)), "|", flush=True)


if __name__ == "__main__":
    main()
