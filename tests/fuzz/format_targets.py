"""The parsers of `fluidjax.formats` as functions of bytes, each with real files to start from."""

import contextlib
import io
import pickle
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats import tensors
from fluidjax.formats.models import read_model
from fluidjax.formats.programs import parse_program
from fluidjax.formats.states import read_state
from fluidjax.formats.variables import needed_names, saved_variables
from tests.formats.support import FIXTURES, files_of, tar_of, zip_of


def tensor(data):
    for read in (tensors.read_combined, tensors.read_selected_rows):
        with contextlib.suppress(FluidError):
            read(io.BytesIO(data))


def program(data):
    desc = parse_program(data)
    saved_variables(desc)
    needed_names(desc)


def checkpoint(data):
    read_state(io.BytesIO(data))


def archive(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(data)
        read_model(Path(folder, "model"))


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
