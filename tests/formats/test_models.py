import json
import shutil
import tarfile

import numpy as np
import pytest

from fluidjax import demo
from fluidjax.errors import FormatError
from fluidjax.formats.models import read_model, write_model
from tests.formats.support import (
    FIXTURES,
    LFS_POINTER,
    LINEAR,
    WEIGHTS,
    assert_holds,
    files_of,
    tar_of,
    zip_of,
)

SEPARATE, COMBINED = files_of(FIXTURES / "separate"), files_of(FIXTURES / "combined")
PROGRAM, PARAMS = COMBINED["__model__"], COMBINED["__params__"]
OTHER = files_of(FIXTURES / "pdmodel")
STRAYS = {
    "README.md": b"# A model\n",
    "infer_cfg.yml": b"\nmode: fluid\n",
    "fluid_time_file": b"",
    ".DS_Store": b"\0\0\0\1Bud1",
    "._inference.pdmodel": b"\0\5\x16\7",
    "__MACOSX/model/._inference.pdmodel": b"\0\5\x16\7",
    "images/cat.jpg": b"\xff\xd8\xff",
}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def without(files, name):
    return {key: content for key, content in files.items() if key != name}


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


FOLDERS = {
    "separate": SEPARATE,
    "combined": COMBINED,
    "model and params": {"model": PROGRAM, "params": PARAMS},
    "any names": {"net.pb": PROGRAM, "weights.bin": PARAMS},
    "pdmodel": {"inference.pdmodel": PROGRAM, "inference.pdiparams": PARAMS},
    "renamed half": {"a.pdmodel": PROGRAM, "b.pdiparams": PARAMS},
    "combined as pdparams": {"a.pdmodel": PROGRAM, "a.pdparams": PARAMS},
    "pdmodel and separate": {**without(SEPARATE, "__model__"), "a.pdmodel": PROGRAM},
    "a backup": {**COMBINED, "__model__.bak": PROGRAM, "__params__.bak": PARAMS},
    "stray tensors": {"net": PROGRAM, "weights": PARAMS, "mean": SEPARATE["Wz"]},
    "both layouts alike": {**SEPARATE, **COMBINED},
}


@pytest.mark.parametrize("layout", FOLDERS)
@pytest.mark.parametrize("depth", [".", "zoo/v1"])
def test_the_layout_is_worked_out(tmp_path, layout, depth):
    lay_out(tmp_path, {**STRAYS, **under(depth, {**FOLDERS[layout], **STRAYS})})
    assert_holds(read_model(tmp_path).params, WEIGHTS)


@pytest.mark.parametrize("suffix", ["", ".pdmodel", ".pdiparams", ".pdiparams.info"])
def test_a_prefix_or_any_of_its_files_picks_one_model(tmp_path, suffix):
    lay_out(tmp_path, {**OTHER, **FOLDERS["pdmodel"]})
    model = read_model(f"{tmp_path}/model_v1.2{suffix}")
    assert_holds(model.params, LINEAR)
    assert model.source == str(tmp_path / "model_v1.2.pdmodel")
    assert model.layout == "model_v1.2.pdmodel and the combined file model_v1.2.pdiparams"


def test_file_names_choose_as_in_fluid(tmp_path):
    lay_out(tmp_path, {**OTHER, "net": PROGRAM, "early": bytes(len(PARAMS)), "late": PARAMS})
    assert_holds(read_model(tmp_path, "net", "late").params, WEIGHTS)


def test_what_fluid_save_wrote_is_a_model():
    folder = FIXTURES / "checkpoints/fluid_save"
    expected = json.loads((folder / "values.json").read_text())
    params = read_model(folder / "model").params
    assert {name: value.ravel().tolist() for name, value in params.items()} == {
        name: entry["values"] for name, entry in expected.items()
    }


PACKERS = {
    "tar": tar_of,
    "gnu": lambda files: tar_of(files, format=tarfile.GNU_FORMAT),
    "gz": lambda files: tar_of(files, "w:gz"),
    "bz2": lambda files: tar_of(files, "w:bz2"),
    "xz": lambda files: tar_of(files, "w:xz"),
    "zip": zip_of,
    "windows zip": lambda files: zip_of({k.replace("/", "\\"): v for k, v in files.items()}),
}


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_is_known_by_its_content(tmp_path, kind):
    folder = "模型" + "_long" * 30
    (tmp_path / "download").write_bytes(PACKERS[kind]({**STRAYS, **under(folder, SEPARATE)}))
    model = read_model(tmp_path / "download")
    assert_holds(model.params, WEIGHTS)
    assert model.source == str(tmp_path / "download" / folder / "__model__")


def test_links_within_an_archive_are_followed(tmp_path):
    links = {"m/__model__": (tarfile.LNKTYPE, "x/y/a"), "m/p": (tarfile.SYMTYPE, "../x/y/b")}
    (tmp_path / "m.tar").write_bytes(tar_of({"x/y/a": PROGRAM, "x/y/b": PARAMS, **links}))
    assert_holds(read_model(tmp_path / "m.tar").params, WEIGHTS)


@pytest.mark.parametrize("kind", ["tar", "gz", "zip"])
def test_errors_name_the_archive(tmp_path, kind):
    path = tmp_path / "m.bin"
    path.write_bytes(PACKERS[kind]({**COMBINED, "__params__": b""}))
    with pytest.raises(FormatError, match=r"m\.bin.__params__ .*is empty"):
        read_model(path)
    path.write_bytes(PACKERS[kind](COMBINED)[:600])
    with pytest.raises(FormatError, match=r"cannot unpack .*m\.bin"):
        read_model(path)


STALE = PARAMS[:-4] + bytes(4)
BROKEN = {
    "holds no program .* only README.md": {"README.md": b"hello"},
    "lacks 'w10'": without(SEPARATE, "w10"),
    "no parameters beside it.*__params__": {"__model__": PROGRAM},
    "no parameters beside it.*a.pdiparams": {"a.pdmodel": PROGRAM},
    "__model__ is empty": {**SEPARATE, "__model__": b""},
    "model is a Git LFS pointer": {"model": LFS_POINTER, "params": LFS_POINTER},
    "w2 .*Git LFS pointer": {**SEPARATE, "w2": LFS_POINTER},
    "a.pdiparams .*Git LFS pointer": {"a.pdmodel": PROGRAM, "a.pdiparams": LFS_POINTER},
    "__params__ is truncated": {**COMBINED, "__params__": PARAMS[:-1]},
    "holds 3 tensors, but the program has 4": {**COMBINED, "__params__": PARAMS[:-74]},
    "__model__ is not a program.*swapped": {"__model__": PARAMS, "__params__": PROGRAM},
    r"float32\[3, 4\] for 'w10'.* float32\[4, 2\]": {**SEPARATE, "w10": SEPARATE["w2"]},
    "int64.* for 'Wz'": {**SEPARATE, "Wz": (FIXTURES / "streams/int64").read_bytes()},
    "several programs: det.__model__, rec": {**under("det", COMBINED), **under("rec", COMBINED)},
    "several files .*: first, second": {"net": PROGRAM, "first": PARAMS, "second": STALE},
    "two different sets": {**SEPARATE, "__params__": STALE},
}


@pytest.mark.parametrize("cause", BROKEN)
def test_the_error_names_the_file_and_the_cause(tmp_path, cause):
    with pytest.raises(FormatError, match=cause):
        read_model(lay_out(tmp_path, BROKEN[cause]))


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(FormatError, match="nowhere does not exist"):
        read_model(tmp_path / "nowhere")


def test_one_model_does_not_take_the_parameters_of_another(tmp_path):
    lay_out(tmp_path, {"a.pdmodel": PROGRAM, "b.pdmodel": PROGRAM, "b.pdiparams": PARAMS})
    with pytest.raises(FormatError, match="no parameters beside it"):
        read_model(tmp_path / "a")


def test_a_variable_cannot_name_a_file_outside_the_folder(tmp_path):
    program = PROGRAM.replace(b"layer/b", b"../bias")
    lay_out(
        tmp_path, {"bias": SEPARATE["layer/b"], **under("m", {**SEPARATE, "__model__": program})}
    )
    with pytest.raises(FormatError, match=r"'\.\./bias' does not name a file inside"):
        read_model(tmp_path / "m")


def test_a_variable_that_no_op_reads_may_lack_its_file(tmp_path):
    desc = read_model(FIXTURES / "separate").desc
    desc.blocks[0].vars.add(name="learning_rate_0", persistable=True).type.type = 7
    lay_out(tmp_path, {**SEPARATE, "__model__": desc.SerializeToString()})
    assert_holds(read_model(tmp_path).params, WEIGHTS)


@pytest.mark.parametrize("layout", ["separate", "combined"])
def test_we_write_the_bytes_that_fluid_wrote(tmp_path, layout):
    desc = read_model(FIXTURES / layout).desc
    write_model(tmp_path / "new", desc, {**WEIGHTS, "undeclared": np.ones(1)}, layout=layout)
    assert files_of(tmp_path / "new") == files_of(FIXTURES / layout)


def test_we_write_the_bytes_that_paddle_2_wrote(tmp_path):
    desc = read_model(FIXTURES / "pdmodel").desc
    write_model(tmp_path / "model_v1.2", desc, LINEAR, layout="pdmodel")
    assert files_of(tmp_path) == without(OTHER, "model_v1.2.pdiparams.info")


@pytest.mark.parametrize(
    ("params", "cause"),
    [(without(WEIGHTS, "w2"), "lacks 'w2'"), ({**WEIGHTS, "w2": WEIGHTS["w2"].T}, "for 'w2'")],
)
def test_a_model_that_would_not_load_is_not_saved(tmp_path, params, cause):
    folder = shutil.copytree(FIXTURES / "separate", tmp_path / "model")
    with pytest.raises(FormatError, match=cause):
        write_model(folder, read_model(folder).desc, params)
    assert files_of(folder) == SEPARATE


def test_the_demo_is_a_trained_model_of_fluid():
    desc = read_model(demo.MODEL).desc
    assert desc.version.version == 1008005
    assert {"conv2d", "batch_norm", "dropout"} <= {op.type for op in desc.blocks[0].ops}
    with np.load(demo.DATA) as data:
        assert np.mean(data["test_probabilities"].argmax(1) == data["test_labels"][:, 0]) > 0.9
