"""Run the same saved models on fluidjax and on real Paddle, in turn, and print the ratios.

    python benchmarks/compare.py [CASE ...] [--turns N] [--json FILE] [--chart FILE.svg]

The first run installs each contender into its own environment under benchmarks/.work. Fluid 1.8.5
needs a Python 3.7, and the others one from 3.9 to 3.12: on the PATH, or known to pyenv.
"""

import argparse
import contextlib
import json
import os
import pickle
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import chart
import numpy as np
import peak

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"

ENVIRONMENTS = {
    "fluid-1.8.5": (["3.7"], ["paddlepaddle==1.8.5", "protobuf<3.21"]),
    "paddle-2.6.2": (["3.11", "3.12"], ["paddlepaddle==2.6.2", "setuptools", "numpy<2"]),
    "engines": (["3.11", "3.12"], ["onnxruntime", "paddle2onnx==1.1.0", "six", "packaging"]),
}
# OpenVINO's other dependency reports its use over the network.
WITHOUT_DEPENDENCIES = {"engines": ["openvino"]}
# The same allocator for all. MKL has to be told to use its AVX2 kernels on AMD.
TUNING = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2147483647",
    "MALLOC_ARENA_MAX": "1",
    "MKL_DEBUG_CPU_TYPE": "5",
    "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
}

# Contenders are (environment, kind). The fastest of the rivals is the baseline.
OURS = ("fluidjax", "fluidjax")
PREDICTORS = [
    (env, kind) for env in ("fluid-1.8.5", "paddle-2.6.2") for kind in ("paddle", "onednn")
]
EXECUTORS = [("fluid-1.8.5", "paddle")]
ENGINES = [("engines", "onnxruntime"), ("engines", "openvino")]

GROUPS = {
    "Inference": ["resnet50", "mobilenet_v2", "bert"],
    "Training": ["mlp", "resnet20", "transformer", "lstm", "ragged_ctr"],
    "Other programs": ["ctr", "ctr_1e4", "ctr_1e7", "tiny"],
    "Two places": ["resnet20:2", "ctr:2"],
    "Public models": [
        "ppocr_v3_detection",
        "ppocr_v2_english_recognition",
        "lac_word_segmentation",
    ],
}


def find_python(versions):
    root = shutil.which("pyenv") and subprocess.getoutput("pyenv root")
    for version in versions:
        known = sorted(Path(root).glob(f"versions/{version}.*/bin/python")) if root else []
        if found := (known[-1] if known else shutil.which(f"python{version}")):
            return found
    sys.exit(f"No Python {' or '.join(versions)} was found on the PATH or in pyenv.")


def python_of(environment):
    if environment == "fluidjax":
        return sys.executable
    folder, (versions, packages) = WORK / environment, ENVIRONMENTS[environment]
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        print(f"Installing {environment}", file=sys.stderr)
        subprocess.run([find_python(versions), "-m", "venv", folder], check=True)
        for wanted in ["--upgrade", "pip"], packages:
            subprocess.run([python, "-m", "pip", "install", "-q", *wanted], check=True)
        for package in WITHOUT_DEPENDENCIES.get(environment, ()):
            subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", package], check=True)
        (folder / "installed").touch()
    return python


def recorded_feed(file):
    """The first feed of a recording of Paddle's run."""
    with np.load(file) as arrays:
        feed = json.loads(arrays["meta"].tobytes())["steps"][0]["feed"]
        return {
            name: (arrays[x["array"]], np.diff(x["lod"][0])) if x.get("lod") else arrays[x["array"]]
            for name, x in feed.items()
        }


def public_batches(folder):
    rng, name = np.random.RandomState(0), folder.name
    if name not in GROUPS["Public models"]:
        return [recorded_feed(folder / "expected.npz")]
    if name == "lac_word_segmentation":
        lengths = rng.randint(5, 60, size=(20, 32))
        return [{"words": (rng.randint(1, 5000, size=(n.sum(), 1)), n)} for n in lengths]
    shape = (1, 3, 640, 640) if "detection" in name else (6, 3, 32, 320)
    return [{"x": rng.rand(*shape).astype("float32")}]


def case_folder(name, public):
    folder = WORK / "cases" / name
    if (folder / "batches.pickle").exists():
        return folder
    if public and (public / name).exists():
        shutil.copytree(public / name / "model", folder / "model", dirs_exist_ok=True)
        plain = [
            {k: plain_value(v) for k, v in batch.items()} for batch in public_batches(public / name)
        ]
        (folder / "batches.pickle").write_bytes(pickle.dumps((None, plain), protocol=2))
    else:
        subprocess.run([python_of("fluid-1.8.5"), HERE / "prepare.py", name, folder], check=True)
    return folder


def plain_value(value):
    """Lists and a dtype, since NumPy 2's pickles do not load under NumPy 1."""
    if isinstance(value, tuple):
        return tuple(map(plain_value, value))
    return [value.tolist(), str(value.dtype)]


class Contender:
    """A warm process, frozen between its turns so that its threads cannot spin during another's."""

    def __init__(self, command, settings):
        self.errors, self.times, self.figures = tempfile.TemporaryFile("w+"), [], {}  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self.process = subprocess.Popen(command, env=os.environ | settings, text=True, **pipes)
        self.listen()

    def listen(self):
        line = next((line for line in self.process.stdout if line.startswith("{")), None)
        if line is None:
            self.errors.seek(0)
            raise ChildProcessError(
                f"{self.process.args} ended with {self.process.wait()}: {self.errors.read()[-600:]}"
            )
        self.process.send_signal(signal.SIGSTOP)
        self.figures |= json.loads(line)

    def take_turn(self, seconds):
        self.process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # `listen` says why it ended.
            os.write(self.process.stdin.fileno(), b"%f\n" % seconds)
        self.listen()
        self.times.append(self.figures["ms"])
        self.figures["ms"] = statistics.median(self.times)

    def close(self):
        self.process.kill()
        self.process.wait()


def race(names, folder, places, options):
    """Short turns, so that the changing load of a shared machine falls on all alike."""
    contenders = {}
    with contextlib.ExitStack() as stack:
        for environment, kind in names:
            command = [python_of(environment), HERE / "contender.py", kind, folder]
            try:
                # The speed that a job settles at. waits.py measures how it gets there.
                settings = TUNING | {"CPU_NUM": places, "FLUIDJAX_TIER": "xla"}
                ready = Contender([*command, "--places", places], settings)
            except ChildProcessError as error:
                print(f"{folder.name}: {environment} ({kind}) failed: {error}", file=sys.stderr)
            else:
                contenders[environment, kind] = stack.enter_context(contextlib.closing(ready))
        rates = []
        for _ in range(options.turns):
            rates.append(peak.gigaflops())
            for contender in contenders.values():
                contender.take_turn(options.seconds)
    return contenders, statistics.median(rates)


def require_agreement(name, ours, theirs):
    """Returns the largest difference, as a fraction of the largest value."""
    count = 1 if name == "lstm" else None  # Fluid's gradient is wrong at this width.
    ours, theirs = np.array(ours[:count]), np.array(theirs[:count])
    error = float(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-6))
    if not error < 2e-3:
        sys.exit(f"{name}: the outputs differ from a rival's by {error:.1e} of their range")
    return error


def measure(case, options):
    name, _, places = case.partition(":")
    folder = case_folder(name, options.public)
    rivals = EXECUTORS if (folder / "program").exists() else PREDICTORS
    names = [OURS, *rivals, *(ENGINES if rivals is PREDICTORS else [])]
    contenders, peak_rate = race(names, folder, places or "1", options)
    if OURS not in contenders or not contenders.keys() & rivals:
        sys.exit(f"{case}: there is nothing to compare")
    ours = contenders[OURS]

    def against(group):
        present = contenders.keys() & group
        if not (fastest := min(present, key=lambda c: contenders[c].figures["ms"], default=None)):
            return None
        theirs = contenders[fastest]
        error = require_agreement(name, ours.figures["answers"], theirs.figures["answers"])
        low, ratio, high = np.percentile(np.divide(theirs.times, ours.times), [25, 50, 75])
        return {"name": " ".join(fastest), "ratio": ratio, "quartiles": [low, high], "error": error}

    return {
        "paddle": against(rivals),
        "engine": against(ENGINES),
        "peak_gigaflops": peak_rate,
        "share_of_peak": peak.operations(folder) / ours.figures["ms"] / 1e6 / peak_rate,
        "contenders": {" ".join(n): c.figures | {"answers": None} for n, c in contenders.items()},
    }


COLUMNS = [
    *("Case", "fluidjax ms", "Fastest Paddle ms", "Ratio", "ONNX Runtime ms", "OpenVINO ms"),
    *("Ratio to the faster", "Share of peak", "Peak MB", "Paddle's MB", "Error", "Baseline"),
]


def row(case, result):
    def ratio(rival):
        return (
            "{:.2f} ({:.2f} to {:.2f})".format(rival["ratio"], *rival["quartiles"]) if rival else ""
        )

    figures, paddle = result["contenders"], result["paddle"]
    ours, theirs = figures[" ".join(OURS)], figures[paddle["name"]]
    engines = [f"{figures[n]['ms']:.3g}" if n in figures else "" for n in map(" ".join, ENGINES)]
    return [
        *(case, f"{ours['ms']:.3g}", f"{theirs['ms']:.3g}", ratio(paddle), *engines),
        ratio(result["engine"]),
        f"{result['share_of_peak']:.0%} of {result['peak_gigaflops']:.0f} GFLOP/s",
        *(
            f"{ours['peak_mb']:.0f}",
            f"{theirs['peak_mb']:.0f}",
            f"{paddle['error']:.0e}",
            paddle["name"],
        ),
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.3, help="the least length of a turn")
    parser.add_argument(
        "--public", type=Path, help="a folder with NAME/model for each public model"
    )
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    if unknown := set(options.cases).difference(*GROUPS.values()):
        parser.error(f"no such case: {', '.join(unknown)}")

    results = {}
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for group, cases in GROUPS.items():
        cases = [case for case in cases if case in (options.cases or cases)]
        for case in cases if options.public or group != "Public models" else ():
            results[case] = measure(case, options)
            print("|", " | ".join(row(case, results[case])), "|", flush=True)
        if group in ("Inference", "Training") and cases == GROUPS[group]:
            paddle, engine = (
                f"**{statistics.geometric_mean(ratios):.2f}**" if ratios else ""
                for kind in ("paddle", "engine")
                for ratios in [[results[c][kind]["ratio"] for c in cases if results[c][kind]]]
            )
            print(f"| **{group}, geometric mean** | | | {paddle} | | | {engine} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.chart:
        ratios = {case: result["paddle"]["ratio"] for case, result in results.items()}
        options.chart.write_text(chart.bars(ratios))


if __name__ == "__main__":
    main()
