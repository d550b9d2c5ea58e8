import importlib.util

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from fluidjax import Ragged
from fluidjax.errors import FluidError, UnsupportedError
from fluidjax_converters import onnx_model
from fluidjax_converters.onnx_model import files
from tests.converters.helpers import assert_same, linear, model
from tests.converters.onnx_helpers import Exported
from tests.programs import MODELS, recorded_steps

RUN_FAILS = (Fail, InvalidArgument, RuntimeException)


def opened(program, name, shape, **more):
    program.global_block().vars[name].describe(shape=shape, **more)
    return program


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("v2_bert", "MatMul LayerNormalization Softmax Erf"),
        ("unet", "Conv ConvTranspose BatchNormalization MaxPool Resize Relu"),
        ("bigru_crf", "Loop"),
        ("dynamic_rnn_tagger", "Loop"),
        ("seq2seq_beam_search", "Loop"),
        ("faster_rcnn", "RoiAlign"),
        ("v2_greedy_decoder", "Loop"),
        ("v2_masked_select_nonzero", "NonZero"),
        ("v2_while_cond", "Loop"),
    ],
)
def test_matches_paddle(tmp_path, name, operators):
    steps, tolerance = recorded_steps(name)
    exported = Exported(MODELS / name / "model", tmp_path)
    onnx.checker.check_model(exported.path, full_check=True)
    assert set(operators.split()) <= set(exported.operators)
    assert {node.domain for node in exported.graph.node} == {""}
    assert str(MODELS).encode() not in exported.path.read_bytes()
    for results, (_, expected) in zip(exported.run(*(f for f, _ in steps)), steps, strict=True):
        assert_same(results, expected, tolerance)


def test_is_checked_at_several_sizes_and_keeps_fluids_names(tmp_path):
    program, weights = linear()
    exported = Exported(program, tmp_path, check=True, **weights)
    assert [difference.passed for difference in exported.conversion.differences] == [True]
    assert exported.conversion.notes[0] == "'x' takes [batch, 2]"
    graph = exported.graph
    assert [[x.name for x in xs] for xs in (graph.input, graph.output)] == [["x"], ["y"]]
    assert [(x.domain, x.version) for x in onnx.load(exported.path).opset_import] == [("", 18)]
    empty, one = exported.run({"x": np.ones((0, 2), "f")}, {"x": np.float32([[1, 3]])})
    assert empty[0].shape == (0, 2) and one[0].tolist() == [[6, 2]]


def test_ragged_inputs_take_offsets_and_may_be_empty(tmp_path):
    program, _ = model(
        ("sequence_pool", "X=x", "Out=s", {"pooltype": "SUM"}),
        ("elementwise_add", "X=s Y=b", "Out=y"),
        ("sequence_reverse", "X=x", "Y=z"),
        feeds="x b",
        fetches="z y",
        x=np.ones((1, 1), "f"),
        b=np.ones((1, 1), "f"),
    )
    exported = Exported(opened(program, "x", (-1, 1), lod_level=1), tmp_path)
    assert [x.name for x in exported.graph.input] == ["x", "b", "x@offsets0"]
    assert [y.name for y in exported.graph.output] == ["z", "y", "z@offsets0"]
    for lengths in ([2, 0, 1000], [1], [0], []):
        parts = [np.arange(n, dtype="f")[:, None] for n in lengths]
        x = Ragged.from_offsets(
            np.vstack([np.ones((0, 1), "f"), *parts]), [np.cumsum([0, *lengths])]
        )
        ((z, y),) = exported.run({"x": x, "b": np.ones((len(lengths), 1), "f")})
        assert y.ravel().tolist() == [part.sum() + 1 for part in parts]
        assert [part.tolist() for part in z.to_sequences()] == [p[::-1].tolist() for p in parts]
    backwards = Ragged(np.ones((3, 1), "f"), (np.array([0, 4, 3]),), (4,))
    with pytest.raises(RUN_FAILS, match="offsets of x must rise"):
        exported.run({"x": backwards, "b": np.ones((2, 1), "f")})


def test_a_recurrent_layer_takes_no_steps_or_no_sequences(tmp_path):
    w = np.float32([[0.5], [-1], [2]])
    settings = {"mode": "GRU", "num_layers": 1, "is_test": True}
    program, weights = model(
        ("rnn", "Input=x PreState=h WeightList=w,w", "Out=y State=last", settings),
        feeds="x h",
        fetches="y last",
        params={"w": w},
        x=np.ones((1, 1, 1), "f"),
        h=np.ones((1, 1, 1), "f"),
    )
    program = opened(opened(program, "x", (-1, -1, 1)), "h", (1, -1, 1))
    exported = Exported(program, tmp_path, input_shapes={"x": (2, 2, 1), "h": (1, 2, 1)}, **weights)
    assert "GRU" in exported.operators
    reset, update = 1 / (1 + np.exp(-2 * w[:2, 0]))
    after = update + (1 - update) * np.tanh(2 + 2 * reset)
    for steps, batch in (1, 2), (0, 2), (1, 0):
        feed = {"x": np.ones((steps, batch, 1), "f"), "h": np.ones((1, batch, 1), "f")}
        ((y, last),) = exported.run(feed)
        np.testing.assert_allclose(y, after * feed["x"], 1e-5, strict=True)
        np.testing.assert_allclose(last, after**steps * feed["h"], 1e-5, strict=True)


def test_batch_norm_passes_a_lone_row_through(tmp_path):
    ones = np.ones(2, "f")
    program, weights = model(
        ("batch_norm", "X=x Scale=s Bias=b Mean=m Variance=v", "Y=y"),
        params={"s": ones, "b": 0 * ones, "m": 0 * ones, "v": ones},
        x=np.ones((1, 2), "f"),
    )
    feeds = {"x": np.float32([[3, 5]])}, {"x": np.float32([[3, 5], [5, 1]])}
    (lone,), (pair,) = Exported(program, tmp_path, **weights).run(*feeds)
    np.testing.assert_array_equal(lone, [[3, 5]])
    np.testing.assert_allclose(pair, [[-1, 1], [1, -1]], atol=1e-4)


def test_either_input_may_have_one_row(tmp_path):
    program, _ = model(
        ("elementwise_sub", "X=user Y=items", "Out=d"),
        ("cumsum", "X=d", "Out=y", {"axis": 0}),
        ("shape", "Input=d", "Out=size"),
        feeds="user items",
        fetches="y size",
        user=np.ones((1, 2), "f"),
        items=np.ones((1, 2), "f"),
    )
    exported, table = Exported(program, tmp_path), np.arange(8, dtype="f").reshape(4, 2) ** 2
    for users, items in (1, 3), (3, 1), (3, 3), (1, 0), (0, 1):
        feed = {"user": table[:users], "items": table[1 : 1 + items]}
        ((y, size),) = exported.run(feed)
        np.testing.assert_array_equal(y, np.cumsum(feed["user"] - feed["items"], 0), strict=True)
        assert tuple(size) == y.shape
    with pytest.raises(RUN_FAILS):
        exported.run({"user": table[:2], "items": table[:3]})


def test_one_row_broadcasts_over_ragged_rows(tmp_path):
    row = np.float32([[1, 2]])
    program, _ = model(("elementwise_sub", "X=x Y=b", "Out=y"), feeds="x b", x=row, b=row)
    exported = Exported(opened(program, "x", (-1, 2), lod_level=1), tmp_path)
    rows = np.arange(6, dtype="f").reshape(3, 2)
    for b in row, rows**2:
        ((y,),) = exported.run({"x": Ragged.from_lengths(rows, [1, 2]), "b": b})
        assert (y.values.tolist(), y.lod()) == ((rows - b).tolist(), [[0, 1, 3]])


def test_nothing_is_gathered_from_nothing(tmp_path):
    program, _ = model(
        ("gather", "X=x Index=at", "Out=y"), feeds="x at", x=np.ones((1, 2), "f"), at=np.int64([0])
    )
    exported = Exported(opened(program, "at", (-1,), lod_level=1), tmp_path)
    ((y,),) = exported.run(
        {"x": np.ones((0, 2), "f"), "at": Ragged.from_lengths(np.int64([]), [0])}
    )
    assert y.shape == (0, 2)


def test_open_shapes_are_compared_as_it_runs(tmp_path):
    x = np.ones((2, 3), "f")
    program, _ = model(("equal_all", "X=x Y=z", "Out=y"), feeds="x z", x=x, z=x)
    exported = Exported(opened(program, "z", (-1, -1)), tmp_path)
    results = exported.run(*({"x": x, "z": z} for z in (x, 2 * x, x[:1], x.reshape(3, 2))))
    assert [y.item() for (y,) in results] == [True, False, False, False]


def test_a_scale_that_float32_rounds_down_needs_a_fixed_size(tmp_path):
    x = np.ones((1, 1, 90, 2), "f")
    attributes = {"scale": 1.3, "interp_method": "nearest"}
    program, _ = model(("nearest_interp", "X=x", "Out=y", attributes), x=x)
    with pytest.raises(UnsupportedError, match=r"(?s)nearest_interp .* open.*--input-shape"):
        Exported(opened(program, "x", (-1, 1, -1, 2)), tmp_path)
    ((y,),) = Exported(program, tmp_path, input_shapes={"x": x.shape}).run({"x": x})
    assert y.shape[2] == int(np.float32(90) * np.float32(1.3)) == 116


@pytest.mark.parametrize("index", [-1, 3, 2**32])
def test_an_id_out_of_range_fails_the_run(tmp_path, index):
    program, weights = model(
        ("lookup_table_v2", "Ids=x W=w", "Out=y"),
        params={"w": np.eye(3, dtype="f")},
        x=np.int64([0]),
    )
    with pytest.raises(RUN_FAILS, match="lookup_table_v2: id _ is outside the range"):
        Exported(program, tmp_path, **weights).run({"x": np.int64([0, index])})


def test_a_rank_that_depends_on_a_size(tmp_path):
    program, _ = model(
        ("squeeze2", "X=x", "Out=s", {"axes": []}),
        ("softmax", "X=s", "Out=y"),
        ("cumsum", "X=s", "Out=z", {"axis": 0}),
        x=np.ones((1, 1, 2), "f"),
    )
    one, three = ({"x": np.ones((rows, 1, 2), "f")} for rows in (1, 3))
    results = Exported(program, tmp_path).run(one, three)
    assert [y.tolist() for (y,) in results] == [[0.5] * 2, [[0.5] * 2] * 3]
    with pytest.raises(UnsupportedError, match=r"(?s)cumsum .* rank .*--input-shape"):
        Exported(program, tmp_path, fetches="z", force=True)
    fixed = Exported(program, tmp_path, fetches="z", force=True, input_shapes={"x": (1, 1, 2)})
    assert fixed.run(one)[0][0].tolist() == [1, 2]


def test_sizes_may_come_from_values(tmp_path):
    program, _ = model(
        ("reshape2", "X=x Shape=shape", "Out=r"),
        ("slice", "Input=r EndsTensor=end", "Out=y", {"axes": [1], "starts": [1]}),
        feeds="x shape end",
        x=np.ones(6, "f"),
        shape=np.int32([2, 3]),
        end=np.int32([1]),
    )
    exported = Exported(opened(opened(program, "shape", (2,)), "end", (1,)), tmp_path)
    x = np.arange(12, dtype="f")
    for shape, end in ([3, 4], 3), ([2, 6], -1), ([12, 1], 9), ([-1, 4], 2):
        ((y,),) = exported.run({"x": x, "shape": np.int32(shape), "end": np.int32([end])})
        np.testing.assert_array_equal(y, x.reshape(shape)[:, 1:end], strict=True)


@pytest.mark.parametrize("rounds", [True, False])
def test_only_a_model_that_rounds_may_miss_the_tolerance(tmp_path, monkeypatch, rounds):
    def write(graph, constants, *paths):
        files.write(graph, {name: w * np.float32(error) for name, w in constants.items()}, *paths)

    # Whole numbers are where `floor` jumps. Without it, only a real fault gives such an error.
    error, ones = 1 - 1e-6 if rounds else 0.99, np.ones((1, 32), "f")
    monkeypatch.setattr(onnx_model, "write", write)
    program, weights = model(
        ("elementwise_mul", "X=x Y=w", "Out=p"),
        ("floor" if rounds else "relu", "X=p", "Out=y"),
        params={"w": 3 * ones},
        x=ones,
    )
    options = {"check": True, "inputs": {"x": ones}, **weights}
    opened(program, "x", (1, 32))
    with pytest.raises(FluidError, match="differs from the source"):
        Exported(program, tmp_path, tolerance=1e-5 if rounds else 1e-4, **options)
    if rounds:
        conversion = Exported(program, tmp_path, **options).conversion
        assert conversion.differences[0].error == 1 and "millionth" in conversion.notes[-1]


def test_all_obstacles_are_listed_and_nothing_is_written(tmp_path):
    program, _ = model(
        ("cholesky", "X=x", "Out=a"),
        ("uniform_random_batch_size_like", "Input=x", "Out=b", {"shape": [1, 2, 2]}),
        ("bincount", "X=n", "Out=c"),
        ("lgamma", "X=b", "Out=y"),
        feeds="x n",
        fetches="a y c",
        x=np.ones((1, 2, 2), "f"),
        n=np.int64([1]),
    )
    with pytest.raises(UnsupportedError) as refusal:
        Exported(opened(program, "b", (-1, 2, 2)), tmp_path)
    for reason in "for cholesky", "draws random numbers", "bincount (1 in all)", "for lgamma":
        assert reason in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 4000)
    w, x = np.arange(2048, dtype="f").reshape(2, -1), np.float32([[1, 2]])
    program, weights = model(("mul", "X=x Y=w", "Out=y"), params={"w": w}, x=x)
    (tmp_path / "model.onnx.data").write_text("theirs")
    with pytest.raises(FluidError, match=r"model\.onnx\.data"):
        Exported(program, tmp_path, **weights)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
    exported = Exported(program, tmp_path, force=True, **weights)
    assert [path.name for path in exported.conversion.files] == ["model.onnx", "model.onnx.data"]
    assert exported.path.stat().st_size < 1000
    np.testing.assert_array_equal(exported.run({"x": x})[0][0], x @ w)


def test_says_how_to_get_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    program, weights = linear()
    with pytest.raises(FluidError, match=r"pip install 'fluidjax\[onnx\]'"):
        Exported(program, tmp_path, **weights)


def test_a_model_that_takes_only_a_batch_of_one_is_checked_on_that(tmp_path):
    program, _ = model(("reshape2", "X=x", "Out=y", {"shape": [3]}), x=np.ones((1, 3), "f"))
    exported = Exported(program, tmp_path, check=True)
    assert [each.passed for each in exported.conversion.differences] == [True]
    np.testing.assert_array_equal(exported.run({"x": np.float32([[1, 2, 3]])})[0][0], [1, 2, 3])


def test_an_empty_constant_may_have_an_open_size(tmp_path):
    """A decoder's cache starts so."""
    program, _ = model(
        ("fill_constant_batch_size_like", "Input=x", "Out=empty", {"shape": [-1, 0]}),
        ("concat", "X=empty,x", "Out=y", {"axis": 1}),
        x=np.ones((1, 3), "f"),
    )
    x = np.arange(15, dtype="f").reshape(5, 3)
    np.testing.assert_array_equal(Exported(program, tmp_path).run({"x": x})[0][0], x)
