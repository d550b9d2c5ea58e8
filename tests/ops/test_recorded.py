"""Replays what real Paddle computed. tests/recorder/README.md says how to add a case."""

import os
import re

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.bridge.op_kernels import NumpyOp
from tests.recorder import Sparse, fixture, scopes

RECORDINGS = fixture.load_all(os.environ.get("FLUIDJAX_TEST_RECORDINGS", fixture.FOLDER))


def densified(sparse):
    table = np.zeros((sparse.height, *sparse.array.shape[1:]), sparse.array.dtype)
    np.add.at(table, sparse.rows, sparse.array)
    return table


def lods_allowed(name, want, recording):
    """A gradient keeps the LoD of its variable, which some of Fluid's gradient ops drop."""
    variable = recording.steps[0][0].get(name.removesuffix("@GRAD"))
    dropped = name.endswith("@GRAD") and variable is not None and not want.lod
    return [want.lod, variable.lod] if dropped else [want.lod]


def assert_same(name, got, want, recording):
    if isinstance(want, Sparse):  # The order of rows, and whether repeats are summed, is free.
        assert set(got.rows) == set(want.rows), f"the rows of {name}"
        got, want = (fixture.Tensor(densified(each), []) for each in (got, want))
    assert got.array.shape == want.array.shape, f"the shape of {name}"
    assert got.array.dtype == want.array.dtype, f"the dtype of {name}"
    if name in recording.random:
        return
    assert got.lod in lods_allowed(name, want, recording), f"the LoD of {name}"
    if want.array.dtype.kind in "fc":
        tolerances = {"rtol": recording.rtol, "atol": recording.atol}
        np.testing.assert_allclose(got.array, want.array, err_msg=name, **tolerances)
    else:
        np.testing.assert_array_equal(got.array, want.array, err_msg=name)


@pytest.mark.parametrize("recording", RECORDINGS.values(), ids=list(RECORDINGS))
def test_matches_paddle(recording):
    place = fluid.CUDAPlace(0) if os.environ.get("FLUIDJAX_TEST_CUDA") else fluid.CPUPlace()
    program, scope = fluid.Program.parse_from_string(recording.program), fluid.Scope()
    for name, value in recording.state.items():
        scopes.write(scope, name, value, place)
    for feed, expected in recording.steps:
        fetched = scopes.run(fluid, program, scope, feed, expected, place)
        for name, want in expected.items():
            assert_same(name, fetched[name], want, recording)
    for name, want in recording.final.items():
        assert_same(name, scopes.read(scope, name, isinstance(want, Sparse)), want, recording)


@pytest.mark.parametrize(
    "name", [name for name in RECORDINGS if re.match("degenerate.*(cos_sim|nce|warpctc|i0)-", name)]
)
def test_degenerate_rows_match_when_compiled(name, xla):
    """XLA treats subnormals, infinities and NaN otherwise than NumPy."""
    test_matches_paddle(RECORDINGS[name])


def test_the_row_for_nothing_decoded_outlives_ops_that_run_as_they_go(monkeypatch):
    monkeypatch.setattr(NumpyOp, "_find_kernels", lambda *_: None)
    test_matches_paddle(RECORDINGS["tagging-1.8.5-nothing_decoded-program-0"])
