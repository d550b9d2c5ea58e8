"""The programs that Paddle 3 exported and ran: see tests/fixtures/pir/record.py."""

import functools
import io
import tarfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures/pir"
RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in FIXTURES.glob("*.tar.xz"))


@functools.cache
def recordings(release="3.3.1"):
    """For each case, the content of its files."""
    cases = {}
    with tarfile.open(FIXTURES / f"{release}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            case, name = member.name.split("/")
            cases.setdefault(case, {})[name] = archive.extractfile(member).read()
    return cases


def runs_of(files):
    """Each run's feed, and Paddle's outputs by column."""
    runs = {}
    for key, array in np.load(io.BytesIO(files["runs.npz"])).items():
        run, side, name = key.split("/")
        runs.setdefault(run, ({}, {}))[side == "out"][name] = array
    return list(runs.values())


def assert_as_recorded(outputs, expected):
    for ours, (name, theirs) in zip(outputs, expected.items(), strict=True):
        assert (name, ours.dtype, ours.shape) == (name, theirs.dtype, theirs.shape)
        tolerance = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-12}.get(theirs.dtype.name)
        if tolerance is None:
            np.testing.assert_array_equal(ours, theirs, name)
        else:
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
