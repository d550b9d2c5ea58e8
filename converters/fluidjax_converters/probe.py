"""A script that uses a conversion's output as its owner will: `probe.py FORMAT OUTPUT EXCHANGE`.

EXCHANGE holds the pickled request, and gets the answer. Unless the format is Fluid's own, the
process cannot import fluidjax.
"""

import importlib
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy


def as_pairs(result: Any) -> list[tuple[Any, Any]]:
    if isinstance(result, list):
        return [pair for item in result for pair in as_pairs(item)]
    if hasattr(result, "to_dense"):
        return [(np.asarray(result.to_dense()), [])]
    lod = result.lod() if hasattr(result, "lod") else []
    return [(np.asarray(getattr(result, "values", result)), lod)]


def run_jax(output: Path, feeds: list[Any], steps: int) -> Any:
    sys.path.insert(0, str(output))
    model = importlib.import_module("model")
    answers = []
    for pairs in feeds:
        feed = {name: (array, lod) if lod else array for name, (array, lod) in pairs.items()}
        if hasattr(model, "apply"):
            results = model.apply(model.load_params(), feed)
        else:
            state, results = model.init(), []
            for _ in range(steps):
                state, fetches = model.step(state, feed)
                results += fetches
        answers.append([as_pairs(result) for result in results])
    return answers


def run_stablehlo(output: Path, feeds: list[Any], steps: int) -> Any:
    exported: Any = jax.export.deserialize(bytearray(output.read_bytes()))
    x64 = any(aval.dtype.itemsize > 4 for aval in (*exported.in_avals, *exported.out_avals))

    def pairs_of(result: Any) -> list[tuple[Any, Any]]:
        if isinstance(result, list):
            return [pair for item in result for pair in pairs_of(item)]
        if not isinstance(result, tuple):
            return [(result, [])]
        rows, *offsets = result
        return [(rows[: np.ravel(offsets[-1])[-1]], [x.tolist() for x in offsets if x.ndim])]

    answers = []
    for pairs in feeds:
        feed = {
            name: (array, *(np.array(level, np.int32) for level in lod)) if lod else array
            for name, (array, lod) in pairs.items()
        }
        with jax.enable_x64(x64):
            answers.append([pairs_of(x) for x in jax.device_get(exported.call(feed))])
    return answers


def run_fluid(output: Path, feeds: list[Any], steps: int) -> Any:
    from fluidjax import Ragged
    from fluidjax_converters.sources import Source, read_source

    source = Source(*read_source(output, None, needs_params=True))
    return [
        source.run({n: Ragged.from_offsets(x, lod) if lod else x for n, (x, lod) in pairs.items()})
        for pairs in feeds
    ]


def read_safetensors(output: Path) -> Any:
    with safetensors.safe_open(output, "numpy") as file:
        manifest = (file.metadata() or {}).get("fluidjax")
    return safetensors.numpy.load_file(output), manifest


def read_npz(output: Path) -> Any:
    with zipfile.ZipFile(output) as archive, np.load(output) as arrays:
        return dict(arrays), archive.comment.decode()


def main(to: str, output: str, exchange: str) -> None:
    hidden: Any = dict.fromkeys(["paddle"] + ["fluidjax", "fluidjax_converters"] * (to != "fluid"))
    sys.modules.update(hidden)
    probes: dict[str, Any] = {
        "jax": run_jax,
        "stablehlo": run_stablehlo,
        "fluid": run_fluid,
        "safetensors": read_safetensors,
        "npz": read_npz,
    }
    answer = probes[to](Path(output), **pickle.loads(Path(exchange).read_bytes()))
    Path(exchange).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
