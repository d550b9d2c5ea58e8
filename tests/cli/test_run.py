from pathlib import Path

import numpy as np
import pytest

from fluidjax.cli.inputs import read_inputs
from tests.cli import networks
from tests.cli.networks import WEIGHT
from tests.programs import MODELS, recorded_steps

X = np.float32([[1, 2], [3, -4], [0.5, 0]])


@pytest.fixture
def linear(fluidjax):
    networks.save_linear("model")
    np.save("x.npy", X)
    return lambda *arguments, **expected: fluidjax("run", "model", *arguments, **expected)


def test_several_inputs_and_outputs_match_paddle(fluidjax):
    [(feed, expected), *_], tolerance = recorded_steps("mlp_two_towers")
    np.savez_compressed("in.npz", **feed)
    fluidjax("run", MODELS / "mlp_two_towers", "in.npz", "-o", "out.npz")
    with np.load("out.npz") as saved:
        for actual, wanted in zip(saved.values(), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, **tolerance)


def test_ragged_values_go_in_and_come_out_across_batches(fluidjax):
    [(feed, expected), *_], tolerance = recorded_steps("dynamic_rnn_tagger")
    ((name, words),) = feed.items()
    twice = np.concatenate([words.values] * 2)
    np.savez("in.npz", **{name: twice, f"{name}.lengths": np.tile(words.lengths, 2)})
    size = words.num_sequences
    command = "run", MODELS / "dynamic_rnn_tagger", "in.npz", "--batch-size", size
    first = fluidjax(*command, "-o", "out.npz", "--json").json()["outputs"][0]["name"]
    with np.load("out.npz") as saved:
        wanted = expected[0]
        np.testing.assert_allclose(saved[first], np.concatenate([wanted.values] * 2), **tolerance)
        assert np.diff(saved[f"{first}.lod0"]).tolist() == wanted.lengths.tolist() * 2


def test_json_holds_the_values_and_stays_strict(linear):
    np.save("x.npy", np.float32([[1, 2], [np.nan, 0]]))
    [result] = linear("x.npy", "--json").json()["outputs"]
    assert result["values"] == [[4.5, 0, -1.25], [None] * 3]
    assert (result["dtype"], result["shape"], result["lod"]) == ("float32", [2, 3], [])


def test_an_intermediate_variable_is_saved_as_npy(linear):
    linear("--input", "x=x.npy", "--fetch", "fc_0.tmp_0", "-o", "new/y.npy")
    np.testing.assert_array_equal(np.load("new/y.npy"), X @ WEIGHT)


@pytest.mark.parametrize(
    "command",
    ["run model x.npy -o y.npy", "run model x.npy -o y.npz", "inspect model --graph y.dot"],
)
def test_a_file_is_replaced_only_by_force(linear, fluidjax, command):
    file = Path(command.split()[-1])
    file.write_bytes(b"mine")
    assert "pass --force" in fluidjax(*command.split(), status=1).err
    assert file.read_bytes() == b"mine"
    fluidjax(*command.split(), "--force")
    assert file.read_bytes() != b"mine"


def test_generated_inputs_follow_the_shape_and_the_seed(linear):
    first, same, other = (linear("--input-shape=x=5x2", "--seed", s).out for s in (1, 1, 2))
    assert "float32 [5, 3]" in first and first == same != other


@pytest.mark.parametrize(
    "spec", ["x.npy", "x=x.npy", "a=b.npy", "x=a=b.npy", "x=lone.npz", "x=two.npz:b", "odd.npy"]
)
def test_the_ways_to_name_an_input(linear, spec):
    np.save("a=b.npy", X)
    np.save("odd.npy", np.asfortranarray(X, ">f8"))
    np.savez("lone.npz", X)
    np.savez("two.npz", a=0 * X, b=X, notes={"pickled": "and never read"})
    read = read_inputs([spec], ["x"])
    assert list(read) == ["x"] and read["x"].dtype.isnative
    np.testing.assert_array_equal(read["x"], X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs --input x=FILE"),
        ("-i y=x.npy", "no input 'y'; the inputs are ['x']"),
        ("-i x=[/bold].npy", "cannot read [/bold].npy"),
        ("-i x=\x1b[2J.npy", "cannot read \\x1b[2J.npy"),
        ("x.npy x.npy", "'x' is given twice"),
        ("objects.npy", "objects.npy holds pickled objects"),
        ("cut.npy", "cut.npy is damaged or cut short"),
        ("cut.npz", "cut.npz is damaged or cut short"),
        ("empty.npy", "empty.npy is empty"),
        ("text.csv", "takes 2 numbers, but text.csv gives 4"),
        ("piped", "piped is neither .npy nor .npz"),
        ("two.npz", "two.npz has no array 'x', only 'a', 'b'"),
        ("lod.npz", "'x': the offsets of LoD level 0 end at 5, but there are 3 rows"),
        ("x.npy --fetch fc_0.tmp_9", "Did you mean 'fc_0.tmp_0'"),
        ("x.npy --device tpu", "'tpu' is not a device"),
        ("x.npy --precision half", "'half' is not one of"),
        ("x.npy -o y.txt", "a .npz or a .npy"),
        ("-i x=x.npy -o x.npy --force", "x.npy is an input"),
        ("text.csv --desc piped", "--allow-pipe-command"),
        ("text.csv --desc piped --allow-pipe-command", "the model needs 'x'"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(linear, arguments, message):
    np.save("objects.npy", np.array([[1], [2, 3]], object))
    np.savez("two.npz", a=X, b=X)
    np.savez("lod.npz", x=X, **{"x.lengths": [2, 3]})
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-40])
    Path("empty.npy").touch()
    Path("text.csv").write_text("1,2,1,0\n")
    networks.save_desc("piped", extra="pipe_command: \"tr , ' '\"")
    Path("y.npz").write_text("earlier")
    result = linear("-o", "y.npz", "--force", *arguments.split(), status=1)
    assert message in result.err and "Traceback" not in result.err
    assert Path("y.npz").read_text() == "earlier"
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_trailing_slots_need_their_flag(linear):
    Path("desc").write_text(
        'name: "MultiSlotDataFeed" multi_slot_desc { slots '
        '{ name: "x" type: "float" is_used: true is_dense: true shape: [-1, 2] } }'
    )
    Path("part").write_text("2 1 2 1 7\n")
    assert "--allow-trailing-slots" in linear("part", "--desc", "desc", status=1).err
    linear("part", "--desc", "desc", "--allow-trailing-slots", "-o", "slots.npy")
    linear("x.npy", "-o", "arrays.npy")
    np.testing.assert_allclose(np.load("slots.npy"), np.load("arrays.npy")[:1], rtol=1e-6)
