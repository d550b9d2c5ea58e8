"""The parsers of `fluidjax.formats` as functions of bytes, each with real files to start from."""

import contextlib
import copy
import io
import json
import pickle
import struct
import tarfile

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats import tensors
from fluidjax.formats.arrays import read_arrays
from fluidjax.formats.models import read_model
from fluidjax.formats.programs import parse_program
from fluidjax.formats.states import read_state
from fluidjax.formats.variables import needed_names, saved_variables
from tests.formats.pir_recordings import recordings
from tests.formats.support import FIXTURES, files_of, tar_of, zip_of
from tests.fuzz.feed_targets import saved
from tests.recorder import fixture


def tensor(data):
    with contextlib.suppress(FluidError):
        tensors.read_combined(io.BytesIO(data))
    with contextlib.suppress(FluidError):
        tensors.read_variable(io.BytesIO(data), sparse=True)


def program(data):
    desc = parse_program(data)
    saved_variables(desc)
    needed_names(desc)


def pir_tree(data):
    """Edits of JSON text seldom parse, so here each four bytes replace a node of a real program."""
    tree = json.loads(_PIR[data[0] % len(_PIR)] if data else _PIR[0])
    places = list(_places(tree))
    for start in range(1, min(len(data), 33) - 3, 4):
        target, source = struct.unpack_from("<HH", data, start)
        if target:
            (parent, key), (other, name) = (places[n % len(places)] for n in (target, source))
            parent[key] = _ODD[source % len(_ODD)] if source % 3 else copy.deepcopy(other[name])
    program(json.dumps(tree).encode())


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def checkpoint(data):
    read_state(io.BytesIO(data))


def archive(data):
    with saved(data) as path:
        read_model(path)


def numpy_file(data):
    with saved(data) as path:
        read_arrays(path)


def _npy():
    np.save(file := io.BytesIO(), np.ones((2, 3), "f"))
    return file.getvalue()


def _seeds(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(FIXTURES.glob(pattern))]


_PIR = [
    recordings()[name]["m.json"]
    for name in "Classifier list_pops list_of_some loop_sets_items branches shapes_7".split()
]
_PIR += [
    model["program"]
    for model in fixture.load(FIXTURES.parent / "deployed" / "3.3.1.npz")
    if model["name"] in ("onednn-pointwise", "gpu-encoder", "bfloat16-stacked")
]
_ODD = [None, True, -1, 0, 1, 2, 7, 2**31, 2**64, 1e308, float("nan"), "", "\ud800", "1.if", (), {}]
_MODEL = files_of(FIXTURES / "separate")
_LINKED = {**_MODEL, "long" * 30: (tarfile.SYMTYPE, "w2")}
_SPLIT = {
    "w@@.0": np.ones(2),
    "UnpackBigParamInfor@@": {"w": {"OriginShape": (2,), "slices": ["w@@.0"]}},
}

TARGETS = {
    "tensor": (tensor, _seeds("streams/*")),
    "program": (program, _seeds("combined/__model__", "pdmodel/*.pdmodel")),
    "pir": (program, _PIR),
    "pir_tree": (pir_tree, [bytes([index]) + bytes(16) for index in range(len(_PIR))]),
    "checkpoint": (
        checkpoint,
        _seeds("pickles/[!p]*") + [pickle.dumps(_SPLIT, p) for p in (0, 2, 5)],
    ),
    "numpy": (numpy_file, [_npy(), zip_of({"x.npy": _npy()})]),
    "archive": (
        archive,
        [
            tar_of(_LINKED),
            tar_of(_LINKED, format=tarfile.GNU_FORMAT),
            tar_of(_MODEL, "w:xz"),
            zip_of(_MODEL),
        ],
    ),
}
