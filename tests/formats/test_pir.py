"""Paddle 3's programs give Paddle 3's answers, and then are models like any other."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import fluidjax
from fluidjax.errors import FormatError, OpError, UnsupportedError
from fluidjax.fluid.toplevel import inference
from fluidjax.formats.optimized.expansion import FUSED
from fluidjax.formats.pir.compounds import RULES
from fluidjax.formats.pir.table import rows
from fluidjax.ops.registry import definitions
from fluidjax_converters import convert
from tests.cli.conftest import fluidjax as command  # noqa: F401
from tests.formats.pir_recordings import RELEASES, assert_as_recorded, recordings, runs_of
from tests.formats.support import FIXTURES, zip_of

CASES = [(release, name) for release in RELEASES for name in recordings(release)]
CONTROL_FLOW = [name for name in recordings() if re.search("loop|branch|list|array|switch", name)]


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def exported(name, release="3.3.1"):
    """Lay out a recording's model as `model/m`, and return its runs."""
    files = recordings(release)[name]
    Path("model").mkdir(exist_ok=True)
    for file in files.keys() - {"runs.npz"}:
        Path("model", file).write_bytes(files[file])
    return runs_of(files)


def assert_answers(model, runs):
    for feed, expected in runs:
        assert_as_recorded(model.run(feed), expected)


@pytest.mark.parametrize(("release", "name"), CASES)
def test_gives_paddles_answers(monkeypatch, release, name):
    monkeypatch.setenv("FLUIDJAX_TIER", "numpy")
    runs = exported(name, release)
    assert_answers(fluidjax.load("model"), runs)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("gpu_3", marks=pytest.mark.covers("flash_attn")),
        pytest.param("gpu_6", marks=pytest.mark.covers("memory_efficient_attention")),
        pytest.param("gpu_7", marks=pytest.mark.covers("fused_softmax_mask_upper_triangle")),
        pytest.param("gpu_9", marks=pytest.mark.covers("fused_rotary_position_embedding")),
        pytest.param("gpu_12", marks=pytest.mark.covers("rms_norm")),
        pytest.param("gpu_13", marks=pytest.mark.covers("fused_bias_residual_layernorm")),
        pytest.param("gpu_16", marks=pytest.mark.covers("fused_gemm_epilogue")),
        pytest.param("gpu_17", marks=pytest.mark.covers("fused_dropout_add")),
        pytest.param("gpu_18", marks=pytest.mark.covers("fused_bias_dropout_residual_layer_norm")),
        pytest.param("gpu_19", marks=pytest.mark.covers("fused_feedforward")),
        pytest.param("gpu_21", marks=pytest.mark.covers("fused_attention")),
        pytest.param("rare_2", marks=pytest.mark.covers("bitwise_left_shift bitwise_right_shift")),
        pytest.param("variants_4", marks=pytest.mark.covers("interp_antialias")),
        pytest.param("variants_5", marks=pytest.mark.covers("fused_softmax_mask")),
    ],
)
def test_an_op_that_is_recorded_only_here_compiles_and_survives_a_save(xla, case):
    runs = exported(case)
    fluidjax.load("model").save("saved/m", layout="pdmodel")
    assert_answers(fluidjax.load("saved"), runs)


def test_causal_flash_attention_is_refused_where_its_versions_disagree():
    def edit(ops):
        next(a for a in ops["1.flash_attn"]["A"] if a["N"] == "causal")["AT"]["D"] = True

    ((feed, _),) = edited("gpu_4", edit)
    with pytest.raises(OpError, match="causal, with 5 queries for 3 keys"):
        fluidjax.load("model").run(feed)


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow_compiles_and_survives_a_save(xla, name):
    runs = exported(name)
    fluidjax.load("model").save("saved/m", layout="pdmodel")
    assert_answers(fluidjax.load("saved"), runs)


def test_the_table_names_ops_and_slots_that_exist():
    assert not rows().keys() & RULES.keys()
    plain = (row for row in rows().values() if "+use_mkldnn=true" not in row.attributes)
    for row in (row for row in plain if row.type not in FUSED):
        definition = definitions()[row.type]
        overriding = (slot for slots in definition.overrides.values() for slot in slots)
        known = {slot.name for slot in (*definition.inputs, *overriding)} | definition.ignores
        named = (word.rpartition("=")[2].replace("*", "").split(",") for word in row.operands)
        # These are refused, as any connected input is that its op does not read.
        unread = {
            "Weight",
            "CacheKV",
            "cu_seqlens_q",
            "cu_seqlens_k",
            "causal_diagonal",
            "seqlen_k",
        }
        assert {slot for slots in named for slot in slots} - known - unread <= {"", "_"}, row


@pytest.mark.parametrize("path", ["", "model", "model/m", "model/m.json", "model/m.pdiparams", "z"])
def test_any_path_leads_to_the_model(path):
    exported("Classifier")
    Path("model/config.json").write_text('{"magic": 1}')
    Path("z").write_bytes(zip_of({f"a/{p.name}": p.read_bytes() for p in Path("model").iterdir()}))
    model = fluidjax.load(path)
    assert (model.feed_names, model.fetch_names) == (["img"], ["fetch_name_0"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_program_that_an_editor_saved_reads_the_same(encoding):
    runs = exported("Classifier")
    program = dict(reversed(json.loads(Path("model/m.json").read_bytes()).items()))
    Path("model/m.json").write_text(json.dumps(program, indent=4), encoding, newline="\r\n")
    assert_answers(fluidjax.load("model"), runs)


def test_of_two_programs_the_pdmodel_wins_only_under_the_same_name():
    exported("Classifier")
    legacy = next((FIXTURES / "pdmodel").glob("*.pdmodel"))
    Path("model/other.pdmodel").write_bytes(legacy.read_bytes())
    with pytest.raises(FormatError, match=r"several programs: m\.json, other\.pdmodel"):
        fluidjax.load("model")
    Path("model/other.pdmodel").rename("model/m.pdmodel")
    Path("model/m.pdiparams").write_bytes(legacy.with_suffix(".pdiparams").read_bytes())
    assert sorted(fluidjax.load("model").params) == ["linear_0.b_0", "linear_0.w_0"]


def test_the_predictor_runs_it():
    (feed, expected), _ = exported("Classifier")
    predictor = inference.create_predictor(inference.Config("model/m.json", "model/m.pdiparams"))
    predictor.get_input_handle("img").copy_from_cpu(feed["img"])
    predictor.run()
    assert_as_recorded([predictor.get_output_handle("fetch_name_0").copy_to_cpu()], expected)


def test_the_command_line_runs_and_describes_it(command):  # noqa: F811
    (feed, expected), _ = exported("Classifier")
    np.savez("feed.npz", **feed)
    command("run", "model", "--input", "img=feed.npz", "--output", "out.npz")
    assert_as_recorded(np.load("out.npz").values(), expected)
    assert command("inspect", "model", "--json").json()["paddle_version"].startswith("3.3")


def test_it_converts():
    (feed, expected), _ = exported("Classifier")
    convert("model", "stablehlo", "artifact", inputs=feed, check=False)
    artifact = jax.export.deserialize(bytearray(Path("artifact").read_bytes()))
    assert_as_recorded(artifact.call(feed), expected)


def test_fine_tuning_spares_what_is_frozen_and_is_saved_so():
    (feed, _), _ = exported("Classifier")
    Path("model/m.pdiparams.info").unlink(missing_ok=True)  # the program alone says it
    run = fluidjax.train("model", {**feed, "label": np.array([0, 1])}, "run", loss="cross-entropy")
    before, after = fluidjax.load("model"), fluidjax.load(run.model)
    changed = {name for name, value in before.params.items() if (value != after.params[name]).any()}
    assert {"head", "batch_norm2d_0.w_0", "batch_norm2d_0.w_1"} <= changed
    assert not {"frozen", "generated_tensor_0"} & changed
    assert {"frozen", "generated_tensor_0"} <= before.params.keys() - {*after.trainable_names}


def edited(name, edit):
    """Lay out a recording, with `edit` applied to the ops of its outermost block by kind."""
    runs = exported(name)
    program = json.loads(Path("model/m.json").read_bytes())
    edit({op["#"]: op for op in program["program"]["regions"][0]["blocks"][0]["ops"]})
    Path("model/m.json").write_text(json.dumps(program))
    return runs


def test_everything_unsupported_is_named_at_once():
    def edit(ops):
        ops["1.relu"]["#"], ops["1.softmax"]["#"] = "1.sharpen", "custom_op.soften"
        ops["1.conv2d"]["A"].append({"N": "twist", "AT": {"#": "0.a_i32", "D": 1}})
        ops["1.mean"]["I"].append({"%": 0})
        ops["1.dropout"]["O"][0]["TT"]["D"][0]["#"] = "0.t_f8e5m2"

    edited("Classifier", edit)
    with pytest.raises(UnsupportedError) as error:
        fluidjax.load("model")
    for line in [
        r"pd_op\.sharpen .*no translation",
        r"custom_op\.soften .*no translation",
        r"pd_op\.conv2d .*attribute twist",
        r"pd_op\.mean .*3 operands",
        r"pd_op\.dropout .*t_f8e5m2",
    ]:
        assert re.search(line, str(error.value))


def test_an_attribute_that_is_not_read_is_refused_away_from_its_default():
    def edit(ops):
        next(a for a in ops["1.kldiv_loss"]["A"] if a["N"] == "log_target")["AT"]["D"] = True

    edited(next(n for n, files in recordings().items() if b"1.kldiv_loss" in files["m.json"]), edit)
    with pytest.raises(UnsupportedError, match=r"pd_op\.kldiv_loss .*log_target is True"):
        fluidjax.load("model")


def test_a_function_can_be_registered_for_an_op_without_a_translation(monkeypatch):
    runs = edited("Classifier", lambda ops: ops["1.relu"].update({"#": "custom_op.rectify"}))
    monkeypatch.setattr("fluidjax.ops.registry._definitions", dict(definitions()))

    @fluidjax.op("custom_op.rectify")
    def rectify(x):
        return jax.nn.relu(x)

    assert_answers(fluidjax.load("model"), runs)
