"""Models as the predictor's passes and the quantisers saved them: see tests/recorder/README.md."""

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax import Ragged, fluid
from fluidjax.errors import FormatError, UnsupportedError
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.optimized.expansion import FUSED
from fluidjax.ir import Program
from tests.programs import program
from tests.recorder import fixture

MODELS = {
    f"{model['name']}-{path.stem}": model
    for path in sorted((fixture.FOLDER.parent / "deployed").glob("*.npz"))
    for model in fixture.load(path)
}


def saved(name, folder, program=None):
    """Write a recorded model's files, and return its feed."""
    model = MODELS[name]
    (folder / "m.pdmodel").write_bytes(program or model["program"])
    (folder / "m.pdiparams").write_bytes(model["params"])
    feed = model["feed"].items()
    return {n: Ragged.from_offsets(x.array, x.lod) if x.lod else x.array for n, x in feed}


def assert_as_in_paddle(name, outputs):
    for got, want in zip(outputs, MODELS[name]["outputs"], strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5 * np.abs(want).max(), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_gives_paddles_results(name, tmp_path):
    feed = saved(name, tmp_path)
    assert_as_in_paddle(name, fluidjax.load(tmp_path).run(feed))


def test_the_recordings_hold_the_fused_ops():
    programs = [model["program"] for name, model in MODELS.items() if not name.endswith("3.3.1")]
    descs = map(ProgramDesc.FromString, programs)
    recorded = {op.type for desc in descs for op in desc.blocks[0].ops}
    # Each of these shares its rule with one that is recorded.
    twins = {"fused_conv2d_add_act", "fused_conv3d", "fused_elementwise_div"}
    assert FUSED.keys() - recorded <= twins


@pytest.mark.parametrize(
    "name",
    [
        "cpu-wide-1.8.5",
        "gpu-encoder-2.4.2",
        "onednn_int8-residual-2.4.2",
        "weights_int8-classifier-2.6.2",
    ],
)
def test_can_be_saved_again(name, tmp_path):
    feed = saved(name, tmp_path)
    fluidjax.load(tmp_path).save(tmp_path / "again", layout="combined")
    assert_as_in_paddle(name, fluidjax.load(tmp_path / "again").run(feed))


def test_fluids_api_loads_one_too(fresh, tmp_path):
    name, executor = "onednn-residual-2.6.2", fluid.Executor()
    feed = saved(name, tmp_path)
    loaded, _, fetches = fluid.io.load_inference_model(
        tmp_path, executor, "m.pdmodel", "m.pdiparams"
    )
    assert_as_in_paddle(name, executor.run(loaded, feed, fetches))


def test_every_weight_of_a_fused_model_gets_a_gradient(tmp_path):
    feed, model = saved("onednn-residual-2.6.2", tmp_path), fluidjax.load(tmp_path)
    gradients = jax.jit(jax.grad(lambda params: model.apply(params, feed)[0].sum()))(model.params)
    assert len(model.trainable_names) == 8
    assert all(np.any(gradients[name]) for name in model.trainable_names)


def test_the_ops_of_a_fused_convolution_are_declared_as_its_result():
    block = Program.parse_from_string(MODELS["onednn-residual-2.6.2"]["program"]).global_block()
    outputs = [op.outputs["Output"][0] for op in block.ops if op.type == "conv2d"]
    assert [block.vars[name].shape[1:] for name in outputs] == [(4, 6, 6)] * 3 + [(2, 4, 4)]


def test_weights_alone_come_back_as_floats(tmp_path):
    saved("weights_int8-classifier-2.6.2", tmp_path)
    model = fluidjax.load(tmp_path)
    assert model.params["conv2d_0.w_0"].dtype == np.float32
    assert "conv2d_0.w_0" in model.trainable_names


@pytest.mark.parametrize(
    ("scales", "message"), [([1.0, 2.0], "'conv2d_0.w_0' .* has 2 scales"), ([], "has int8")]
)
def test_integer_weights_need_their_scales(tmp_path, scales, message):
    name = "weights_int8-classifier-2.6.2"
    edited = Program.parse_from_string(MODELS[name]["program"])
    conv = next(op for op in edited.global_block().ops if op.type == "conv2d")
    conv.set_attr("conv2d_0.w_0_quant_scale", scales)
    saved(name, tmp_path, edited.serialize_to_string())
    with pytest.raises(FormatError, match=message):
        fluidjax.load(tmp_path)


QUANTIZE = "quantize", "Input=x", "Output=q"


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([("fused_softplus", "X=x", "Out=y", {"fuse_activation": "odd"})], "'odd' is unknown"),
        ([QUANTIZE, ("fusion_gru", "X=q", "Hidden=y")], r"fusion_gru that writes \['y'\].*int8"),
        ([("multi_gru", "X=x", "Hidden=y")], "malformed.*WeightX"),
        ([("dequantize", "Input=x", "Output=y", {"Scale": 0.0})], "malformed"),
        ([("fused_transpose", "X=x", "")], "without its outputs"),
    ],
)
def test_what_cannot_be_expanded_is_named(ops, message):
    with pytest.raises(UnsupportedError, match=message):
        Program.parse_from_string(program(*ops).serialize_to_string())


def test_an_attribute_that_no_rule_reads_is_still_refused():
    fused = program(("fused_softplus", "X=x", "Out=y", {"fuse_more": 2}))
    (op,) = Program.parse_from_string(fused.serialize_to_string()).global_block().ops
    assert "fuse_more" in fluidjax.is_supported(op).reason
