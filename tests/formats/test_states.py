import collections
import io
import os
import pickle
import pickletools
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.errors import FormatError
from fluidjax.formats import states
from fluidjax.formats.states import read_state, read_state_file, write_state
from tests.formats.support import FIXTURES, assert_holds, ramp

WEIGHT, BIAS = ramp([3, 2]), ramp([2])
ARRAYS = {
    "long": ramp([600, 500]),
    "层": ramp([3], "int64"),
    "empty": ramp([0, 3]),
    "scalar": ramp([]) + np.zeros((), "float32"),
    "transposed": ramp([2, 3]).T,
    **{dtype: ramp([2, 2], dtype) for dtype in ["bool", "uint8", "float16", "complex128"]},
}


def read(value, protocol=2):
    return read_state(io.BytesIO(pickle.dumps(value, protocol)), "x.pdparams")


def written(values, *names):
    file = io.BytesIO()
    write_state(file, values, *names)
    return file.getvalue()


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_is_read(protocol):
    values = read(collections.OrderedDict(ARRAYS, swapped=ramp([3], ">f4")), protocol).values
    assert_holds(values, {**ARRAYS, "swapped": ramp([3])})
    assert all(array.ctypes.data % 64 == 0 for array in values.values() if array.size)


@pytest.mark.parametrize("protocol", [0, 2])
def test_what_python_2_pickled(protocol):
    state = read_state_file(FIXTURES / f"pickles/python2_protocol{protocol}.pdparams")
    assert_holds(state.values, {"bytes_name": ramp([40, 30]), "层": ramp([3], "int64")})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("state.pdparams", {"weight": WEIGHT, "bias": BIAS}),
        ("nested.pdparams", {"model.weight": WEIGHT, "model.bias": BIAS}),
        ("tensor.pdtensor", {"linear_0.w_0": WEIGHT}),
        ("lod_tensor.pdparams", {"dense.0": BIAS}),
        ("odd.pdparams", {"half": WEIGHT.astype(jnp.bfloat16), "scalar": np.float32(2.5)}),
    ],
)
def test_what_paddle_save_wrote(name, expected):
    assert_holds(read_state_file(FIXTURES / "pickles" / name).values, expected)


def test_names_and_numbers_beside_the_arrays_are_kept():
    state = read_state_file(FIXTURES / "pickles/nested.pdparams")
    assert state.parameter_names == {"model.weight": "linear_0.w_0", "model.bias": "linear_0.b_0"}
    assert state.extras == {"epoch": 3, "best.0": 0.5}


def test_the_pieces_of_a_big_array_are_joined():
    flat = WEIGHT.ravel()
    split = {"w": {"OriginShape": (3, 2), "slices": ["w@@.0", "w@@.1"]}}
    state = {"w@@.1": flat[4:], "w@@.0": flat[:4], "UnpackBigParamInfor@@": split}
    assert_holds(read(state).values, {"w": WEIGHT})
    with pytest.raises(FormatError, match="pieces of 'w' do not fill"):
        read({**state, "w@@.1": flat[5:]})


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_file_is_held_once(tmp_path, protocol):
    path = tmp_path / "big.pdparams"
    path.write_bytes(pickle.dumps({"w": np.zeros(2**22, np.float32)}, protocol))
    tracemalloc.start()
    read_state_file(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 2**24


@pytest.mark.parametrize("text_limit", [2**31 - 1, 0])
def test_python_reads_what_we_write(monkeypatch, text_limit):
    monkeypatch.setattr(states, "_TEXT_LIMIT", text_limit)
    state = pickle.loads(written(ARRAYS, {"long": "fc_0.w_0"}))
    assert state.pop("StructuredToParameterName@@") == {"long": "fc_0.w_0"}
    assert_holds(state, ARRAYS)


def test_we_ask_for_nothing_that_fluid_did_not():
    def names(data):
        return {name for opcode, name, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}

    by_fluid = (FIXTURES / "checkpoints/fluid_save/model.pdparams").read_bytes()
    assert names(written(ARRAYS)) == names(by_fluid)
    assert max(opcode.proto for opcode, _, _ in pickletools.genops(written(ARRAYS))) == 2


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_pickle_that_asks_for_code_is_refused_and_not_run(tmp_path, protocol):
    made = str(tmp_path / "made")
    for call in (Call(os.mkdir, made), Call(eval, f"__import__('os').mkdir({made!r})")):
        with pytest.raises(FormatError, match=r"x\.pdparams .*asks for \w+\.(mkdir|eval)"):
            read({"w": WEIGHT, "call": call}, protocol)
    assert not os.path.exists(made)


def test_an_array_of_objects_is_refused():
    with pytest.raises(FormatError, match="dtype 'O8', which is not numbers"):
        read({"w": np.array([None])})


def test_every_truncation_is_reported():
    data = (FIXTURES / "pickles/odd.pdparams").read_bytes()
    for size in range(len(data)):
        with pytest.raises(FormatError, match="cut is truncated"):
            read_state(io.BytesIO(data[:size]), "cut")


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_notes_beside_the_weights_are_read(protocol):
    texts = {"labels": "类别\n" * 2000, "late": "é" * 2**20 + "类" * 2**20, "file": "a\udcff"}
    scores = {0.5: 0.7, np.float32(0.75): 0.3, None: 1, ("top", 5): 0.9}
    state = read(
        {"w": WEIGHT, **texts, "mAP": scores, "seen": {7}, "ids": frozenset([8])}, protocol
    )
    assert_holds(state.values, {"w": WEIGHT})
    named = {"mAP.0.5": 0.7, "mAP.0.75": 0.3, "mAP.None": 1, "mAP.top,5": 0.9}
    assert state.extras == {**texts, **named, "seen.0": 7, "ids.0": 8}


def test_keys_that_are_spelled_alike_lose_no_array():
    with pytest.raises(FormatError, match="two arrays named '1'"):
        read({1: WEIGHT, "1": BIAS})


def test_float64_is_written_where_long_double_is_the_same(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    values = {"w": ramp([2], "float64")}
    assert_holds(pickle.loads(written(values)), values)
