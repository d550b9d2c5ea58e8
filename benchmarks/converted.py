"""Time `convert --to jax` output against `jax.jit(model.apply)` without the CPU kernels.

python benchmarks/converted.py MODEL [MODEL ...] [--batch 1] [--side 224] [--runs 30]
"""

import argparse
import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

import fluidjax
from fluidjax.samples import sample_feed
from fluidjax_converters import convert

BASELINE = "jit(model.apply)"


def medians(contenders: Mapping[str, Callable[[], Any]], runs: int) -> dict[str, float]:
    """Milliseconds for each. They take turns, so that a busy machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    warm_up = 3
    for _ in range(warm_up + runs):
        for name, run in contenders.items():
            start = time.perf_counter()
            jax.device_get(run())
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def measure(path: Path, folder: Path, batch: int, side: int, runs: int) -> dict[str, float]:
    model = fluidjax.load(path)
    declared = {name: model.program.global_block().vars[name].shape for name in model.feed_names}
    shapes = {
        name: [size if size > 0 else side if axis else batch for axis, size in enumerate(shape)]
        for name, shape in declared.items()
        if len(shape) == 4
    }
    feed = sample_feed(model.program, model.feed_names, shapes=shapes, batch_size=batch)
    convert(path, "jax", folder, inputs=feed, check=False)
    importlib.invalidate_caches()
    converted = importlib.import_module(f"{folder.name}.model")
    params, jitted = converted.load_params(), jax.jit(converted.apply)
    weights, baseline = jax.device_put(dict(model.params)), jax.jit(model.apply)
    contenders = {
        BASELINE: lambda: baseline(weights, feed),
        "apply": lambda: converted.apply(params, feed),
        "jit(apply)": lambda: jitted(params, feed),
    }
    return medians(contenders, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--side", type=int, default=224, help="of images whose size is open")
    parser.add_argument("--runs", type=int, default=30)
    args = parser.parse_args()
    os.environ["FLUIDJAX_KERNELS"] = "none"
    with tempfile.TemporaryDirectory() as scratch:
        sys.path.insert(0, scratch)
        for index, path in enumerate(args.models):
            folder = Path(scratch, f"converted_{index}")
            times = measure(path, folder, args.batch, args.side, args.runs)
            print(f"{path}, batch {args.batch}")
            for name, ms in times.items():
                print(f"  {name:<17}{ms:9.2f} ms  {ms / times[BASELINE]:.2f}x")


if __name__ == "__main__":
    main()
