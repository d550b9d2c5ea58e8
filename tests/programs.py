"""Small programs written op by op, and the models that real Paddle saved and ran."""

import json
from pathlib import Path

import numpy as np

from fluidjax import Ragged
from fluidjax.ir import Program

MODELS = Path(__file__).parent / "fixtures" / "models"


def program(*ops, persistable=(), **declared):
    """Each op is (type, "Slot=a,b Other=c", "Out=d") and perhaps a dict of attributes.

    Variables are declared as `name=example_array`; the others are float32 of unknown shape.
    """
    result = Program()
    block = result.global_block()
    for name, example in declared.items():
        block.add_var(name, example.shape, example.dtype, persistable=name in persistable)
    for type, inputs, outputs, *attrs in ops:
        op = block.add_op(type, slots(inputs), slots(outputs), *attrs)
        for name in {*op.input_arg_names, *op.output_arg_names} - block.vars.keys():
            block.add_var(name, persistable=name in persistable)
    return result


def slots(text):
    return {slot: names.split(",") for slot, names in (word.split("=") for word in text.split())}


def recorded_steps(name):
    """The feeds and fetches that real Paddle recorded for a model, and their tolerance."""
    with np.load(MODELS / name / "expected.npz") as arrays:
        meta = json.loads(arrays["meta"].tobytes())

        def value(entry):
            array = arrays[entry["array"]]
            return Ragged.from_offsets(array, entry["lod"]) if entry["lod"] else array

        steps = [
            ({n: value(t) for n, t in step["feed"].items()}, [value(t) for _, t in step["fetch"]])
            for step in meta["steps"]
        ]
    return steps, {"rtol": meta["rtol"], "atol": meta["atol"]}
