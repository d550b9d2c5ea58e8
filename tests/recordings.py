"""Five training steps under real Paddle: the program, its state before and after, its fetches."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fluidjax import Ragged
from fluidjax.ir import Program
from fluidjax.runtime.scope import Scope

FOLDER = Path(__file__).parent / "fixtures" / "train"


def load(name, folder=FOLDER):
    with np.load(folder / f"{name}.npz") as arrays:
        meta = json.loads(arrays["meta"].tobytes())

        def values(entries):
            return {
                name: Ragged.from_offsets(arrays[t["array"]], t["lod"])
                if t["lod"]
                else arrays[t["array"]]
                for name, t in dict(entries).items()
            }

        return SimpleNamespace(
            program=Program.parse_from_string(arrays["program"].tobytes()),
            state=values(meta["state"]),
            final=values(meta["final"]),
            feeds=[values(step["feed"]) for step in meta["steps"]],
            fetches=[values(step["fetch"]) for step in meta["steps"]],
            tolerance={"rtol": meta["rtol"], "atol": meta["atol"]},
        )


def scope_of(values):
    scope = Scope()
    for name, value in values.items():
        scope.write(name, np.array(value))
    return scope
