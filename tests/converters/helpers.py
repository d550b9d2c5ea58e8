import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.programs import program


def model(*ops, feeds="x", fetches="y", params=None, **declared):
    """A program with an interface, and the keywords that give `convert` its weights."""
    params = params or {}
    result = program(*ops, persistable=params, **params, **declared)
    for name in declared:
        variable = result.global_block().vars[name]
        variable.describe(shape=(-1, *variable.shape[1:]))
    result.set_interface(feeds.split(" "), fetches.split(" "))
    return result, {"weights": params or None}


def linear(weight="w"):
    """y = x @ w, in which w doubles and swaps the two columns."""
    result, _ = model(
        ("mul", "X=x Y=w", "Out=y"),
        params={"w": np.zeros((2, 2), "f")},
        x=np.zeros((1, 2), "f"),
    )
    block = result.global_block()
    block.remove_var("w")
    block.add_var(weight, (2, 2), persistable=True)
    block.ops[1].set_slots({"X": ["x"], "Y": [weight]})
    return result, {"weights": {weight: np.array([[0, 2], [2, 0]], "f")}}


def assert_same(got, expected, tolerance):
    for value, recorded in zip(got, expected, strict=True):
        assert hasattr(value, "lod") == hasattr(recorded, "lod")
        if hasattr(recorded, "lod"):
            assert value.lod() == recorded.lod()
            value, recorded = value.values, recorded.values
        assert value.shape == recorded.shape
        np.testing.assert_allclose(value, recorded, **tolerance)


def text_of(module):
    return Path(module.__file__).read_text()


def assert_passes_ruff(module):
    folder = Path(module.__file__).parent
    for command in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *command, "--no-cache", folder], check=True)
