"""A script that uses a conversion's output as its owner will: `probe.py FORMAT OUTPUT EXCHANGE`.

EXCHANGE holds the pickled request, and gets the answer. The process cannot import fluidjax.
"""

import importlib
import inspect
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np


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
            seed = {"seed": 0} if "seed" in inspect.signature(model.apply).parameters else {}
            results = model.apply(model.load_params(), feed, **seed)
        else:
            state, results = model.init(), []
            for _ in range(steps):
                state, fetches = model.step(state, feed)
                results += fetches
        answers.append([as_pairs(result) for result in results])
    return answers


def run_stablehlo(output: Path, feeds: list[Any], steps: int) -> Any:
    import jax

    exported: Any = jax.export.deserialize(bytearray(output.read_bytes()))
    positional, _ = exported.in_tree.unflatten(exported.in_avals)
    seed = [np.uint32(0)] * (len(positional) - 1)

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
        # In x64 mode JAX narrows nothing, so an artifact that takes narrower types fails here.
        with jax.enable_x64(True):
            answers.append([pairs_of(x) for x in jax.device_get(exported.call(feed, *seed))])
    return answers


def run_onnx(output: Path, feeds: list[Any], steps: int = 1) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(output), providers=["CPUExecutionProvider"])
    inputs = [x.name for x in session.get_inputs()]
    names = [y.name for y in session.get_outputs()]
    fetches = [name for name in names if not re.search(r"@offsets\d+$", name)]
    answers = []
    for pairs in feeds:
        feed = {name: array for name, (array, _) in pairs.items()}
        for name, (_, lod) in pairs.items():
            feed |= {f"{name}@offsets{n}": np.array(x, np.int64) for n, x in enumerate(lod)}
        results = dict(zip(names, session.run(None, {n: feed[n] for n in inputs}), strict=True))
        lods = {
            name: [x.tolist() for key, x in results.items() if key.startswith(f"{name}@offsets")]
            for name in fetches
        }
        answers.append([[(results[name], lods[name])] for name in fetches])
    return answers


def main(to: str, output: str, exchange: str) -> None:
    hidden: Any = dict.fromkeys(["paddle", "fluidjax", "fluidjax_converters"])
    sys.modules.update(hidden)
    run: Any = {"jax": run_jax, "onnx": run_onnx, "stablehlo": run_stablehlo}[to]
    answer = run(Path(output), **pickle.loads(Path(exchange).read_bytes()))
    Path(exchange).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
