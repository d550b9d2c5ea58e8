"""With no option set, a converted model is right or refuses, and says nothing of this machine."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import demo, fluid
from fluidjax_converters import convert, stablehlo
from tests.converters.test_stablehlo import exported
from tests.runtime import networks
from tests.runtime.networks import CROSS, ROWS, TABLE, cross, inference, row_of


def of(network):
    model = inference(network)
    return {"source": model.program, "weights": model.params or None}


def bucketed():
    return row_of(fluid.data("ids", [None, 1], "int64") % 1000)


@jax.enable_x64(False)
def test_source_is_exact_under_a_32_bit_trace(converted):
    model = converted(**of(lambda: row_of(cross() % 1000)))
    params = model.load_params()
    for feed in CROSS, jax.device_put(CROSS):
        for apply in model.apply, jax.jit(model.apply):
            assert apply(params, feed)[0].ravel().tolist() == ROWS
    gradient = jax.grad(lambda params: model.apply(params, CROSS)[0].sum())(params)
    assert np.flatnonzero(gradient["table"]).tolist() == ROWS


@jax.enable_x64(False)
def test_a_converted_step_is_exact_too(converted):
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup):
        fluid.optimizer.SGD(1.0).minimize(fluid.layers.mean(row_of(cross() % 1000)))
    trainer = converted(main, startup=startup)
    state, _ = jax.jit(trainer.step)(trainer.init(), CROSS)
    assert np.flatnonzero(state.variables["table"] != TABLE).tolist() == ROWS


@jax.enable_x64(False)
def test_source_refuses_raw_ids_that_jit_has_cut(converted):
    model, feed = converted(**of(bucketed)), {"ids": np.int64([[5_000_000_007]])}
    assert model.apply(model.load_params(), feed)[0].tolist() == [[7]]
    with pytest.raises(model.ops.FeedError, match="enable_x64"):
        jax.jit(model.apply)(model.load_params(), feed)


def test_an_artifact_takes_and_computes_int64(tmp_path):
    artifact = exported(folder=tmp_path, **of(bucketed))
    with jax.enable_x64(False), pytest.raises(ValueError, match="int64"):
        artifact.call({"ids": np.int64([[5_000_000_007]])})
    with jax.enable_x64():
        assert artifact.call({"ids": np.int64([[5_000_000_007]])})[0].tolist() == [[7]]


def test_the_check_notices_a_narrow_artifact(tmp_path, monkeypatch):
    monkeypatch.setattr(stablehlo, "_needs_64_bits", lambda source: False)
    with pytest.raises(fluidjax.FluidError, match="expected int32 and called with int64"):
        exported(folder=tmp_path, check=True, **of(bucketed))


def test_a_bad_id_gives_no_boolean(converted, tmp_path):
    good, bad = {"ids": np.int64([[3], [700]])}, {"ids": np.int64([[3], [1234]])}
    artifact = exported(folder=tmp_path, **of(networks.is_high))
    with jax.enable_x64():
        assert artifact.call(good)[0].tolist() == [[0], [1]]
        assert np.isnan(artifact.call(bad)[0]).all()
    model = converted(**of(networks.is_high))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="1234 is outside"):
        jax.block_until_ready(jax.jit(model.apply)(model.load_params(), bad))


def test_a_mask_is_not_repeated(converted, tmp_path):
    model, feed = converted(**of(networks.dropping)), {"x": np.ones((1, 64), "f")}
    assert not np.array_equal(model.apply({}, feed), model.apply({}, feed))
    with pytest.raises(model.ops.FeedError, match="`seed`"):
        jax.jit(model.apply)({}, feed)
    artifact = exported(folder=tmp_path, **of(networks.dropping))
    with pytest.raises(ValueError, match="pytree structure"):
        artifact.call(feed)
    for call in artifact.call, jax.jit(lambda *arguments: model.apply({}, *arguments)):
        first, again, other = (call(feed, np.uint32(seed)) for seed in (1, 1, 2))
        assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_source_refuses_a_feed_that_contradicts_it(converted):
    model = converted(**of(networks.flattening))
    for shape, cause in ((1, 8, 8, 3), "channels-last"), ((1, 3, 16, 16), r"\[-1, 3, 8, 8\]"):
        with pytest.raises(model.ops.FeedError, match=cause):
            model.apply(model.load_params(), {"x": np.ones(shape, "f")})


@pytest.mark.parametrize("to", ["jax", "stablehlo", "safetensors", "npz", "fluid"])
def test_no_output_holds_a_path(tmp_path, to):
    mlir = tmp_path / "text" if to == "stablehlo" else None
    files = convert(demo.MODEL, to, tmp_path / "out", check=False, mlir=mlir).files
    folders = Path(fluidjax.__file__).parents[1], Path(__file__).parent, tmp_path, sys.prefix
    content = b"".join(file.read_bytes() for file in files)
    assert content and [path for path in folders if bytes(Path(path)) in content] == []


def test_an_artifact_says_when_to_convert_again(tmp_path):
    text = exported(folder=tmp_path, **of(networks.flattening)).mlir_module()
    assert f"6 months newer than {jax.__version__}" in text
    with pytest.raises(fluidjax.FluidError, match=r"StableHLO export.*convert the Paddle model"):
        fluidjax.load(tmp_path / "artifact")
