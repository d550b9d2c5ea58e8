"""The parsers of `fluidjax.formats` as functions of bytes, each with real files to start from."""

import contextlib
import io
import pickle
import tarfile

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats import tensors
from fluidjax.formats.arrays import read_arrays
from fluidjax.formats.models import read_model
from fluidjax.formats.programs import parse_program
from fluidjax.formats.states import read_state
from fluidjax.formats.variables import needed_names, saved_variables
from tests.formats.support import FIXTURES, files_of, tar_of, zip_of
from tests.fuzz.feed_targets import saved


def tensor(data):
    with contextlib.suppress(FluidError):
        tensors.read_combined(io.BytesIO(data))
    with contextlib.suppress(FluidError):
        tensors.read_variable(io.BytesIO(data), sparse=True)


def program(data):
    desc = parse_program(data)
    saved_variables(desc)
    needed_names(desc)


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


_MODEL = files_of(FIXTURES / "separate")
_LINKED = {**_MODEL, "long" * 30: (tarfile.SYMTYPE, "w2")}
_SPLIT = {
    "w@@.0": np.ones(2),
    "UnpackBigParamInfor@@": {"w": {"OriginShape": (2,), "slices": ["w@@.0"]}},
}

TARGETS = {
    "tensor": (tensor, _seeds("streams/*")),
    "program": (program, _seeds("combined/__model__", "pdmodel/*.pdmodel")),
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
