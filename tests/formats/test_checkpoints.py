import json
import shutil

import numpy as np
import pytest

from fluidjax.errors import FormatError
from fluidjax.formats.checkpoints import load_variables, read_checkpoint, save_state, save_variables
from fluidjax.formats.programs import read_program
from tests.formats.support import (
    FIXTURES,
    LFS_POINTER,
    LINEAR,
    WEIGHTS,
    assert_holds,
    files_of,
    ramp,
    tar_of,
)

CHECKPOINTS = FIXTURES / "checkpoints"
TRAINING = read_program(CHECKPOINTS / "fluid_save/model.pdmodel")


def true_values(folder):
    entries = json.loads((CHECKPOINTS / folder / "values.json").read_text())
    return {k: np.array(v["values"], v["dtype"]).reshape(v["shape"]) for k, v in entries.items()}


@pytest.mark.parametrize(
    ("path", "desc"),
    [
        ("fluid_save", None),
        ("fluid_save/model", TRAINING),
        ("fluid_save/model.pdmodel", None),
        ("paddle_save", None),
        ("paddle_save/model", None),
        ("paddle_save/model.pdparams", None),
        ("save_persistables", None),
        ("save_persistables", TRAINING),
        ("save_persistables_combined", TRAINING),
        ("save_persistables_combined/__params__", TRAINING),
    ],
)
def test_each_kind_loads_to_its_true_values(path, desc):
    assert_holds(read_checkpoint(CHECKPOINTS / path, desc).values, true_values(path.split("/")[0]))


@pytest.mark.parametrize(
    ("folder", "expected"), [("separate", WEIGHTS), ("combined", WEIGHTS), ("pdmodel", LINEAR)]
)
def test_a_saved_model_serves_as_a_checkpoint(folder, expected):
    assert_holds(read_checkpoint(FIXTURES / folder).values, expected)


@pytest.mark.parametrize("desc", [None, TRAINING])
@pytest.mark.parametrize("kind", ["fluid_save", "save_persistables"])
def test_an_archive_or_a_folder_too_deep(tmp_path, kind, desc):
    shutil.copytree(CHECKPOINTS / kind, tmp_path / "outer/pretrained")
    (tmp_path / "a.tar").write_bytes(tar_of(files_of(tmp_path / "outer")))
    assert_holds(read_checkpoint(tmp_path / "a.tar", desc).values, true_values(kind))
    assert_holds(read_checkpoint(tmp_path / "outer", TRAINING).values, true_values(kind))


def test_with_no_program_a_subfolder_is_part_of_the_name(tmp_path):
    values = {"encoder/w": ramp([2]), "encoder/b": ramp([3])}
    save_variables(tmp_path, values)
    assert_holds(read_checkpoint(tmp_path).values, values)


def test_of_two_values_for_one_variable_neither_is_chosen(tmp_path):
    name, old, new = "batch_norm_0.b_0", ramp([3]), -ramp([3])
    save_variables(tmp_path, {name: old})
    save_state(tmp_path / "model", {name: new})
    with pytest.raises(FormatError, match="two different sets"):
        read_checkpoint(tmp_path, TRAINING)
    save_state(tmp_path / "both", {"a": old, "b": new}, parameter_names={"a": name, "b": name})
    with pytest.raises(FormatError, match=f"several values for '{name}'"):
        read_checkpoint(tmp_path / "both", TRAINING)


def test_a_state_dict_takes_the_names_of_the_program():
    desc = read_program(FIXTURES / "pdmodel/model_v1.2.pdmodel")
    assert_holds(read_checkpoint(FIXTURES / "pickles/state", desc).values, LINEAR)


def test_a_wrong_shape_is_named(tmp_path):
    save_state(tmp_path / "model", {"batch_norm_0.b_0": ramp([4])})
    with pytest.raises(FormatError, match=r"float32\[4\] for 'batch_norm_0.b_0'.* float32\[3\]"):
        read_checkpoint(tmp_path, TRAINING)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("checkpoints/save_persistables_combined", "stores no names"),
        ("pickles", "several checkpoints: lod_tensor, nested"),
        ("checkpoints", "holds no checkpoint, only fluid_save"),
        ("nowhere", "no checkpoint at .*nowhere"),
        ("separate/__model__", "holds a program"),
    ],
)
def test_what_is_unclear_is_refused(path, cause):
    with pytest.raises(FormatError, match=cause):
        read_checkpoint(FIXTURES / path)


@pytest.mark.parametrize("damage", [LFS_POINTER, bytes(5), bytes(14)])
def test_a_damaged_variable_is_not_taken_for_a_stray_file(tmp_path, damage):
    save_variables(tmp_path, WEIGHTS)
    (tmp_path / "w2").write_bytes(damage)
    with pytest.raises(FormatError, match="w2"):
        read_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("folder", "filename"),
    [("save_persistables", None), ("save_persistables_combined", "__params__")],
)
def test_variables_are_saved_and_loaded_as_fluid_does(tmp_path, folder, filename):
    values, expected = true_values(folder), files_of(CHECKPOINTS / folder)
    del expected["values.json"]
    save_variables(tmp_path, values, filename)
    assert files_of(tmp_path) == expected
    assert_holds(load_variables(CHECKPOINTS / folder, reversed(values), filename), values)


def test_a_combined_file_does_not_load_in_part():
    with pytest.raises(FormatError, match="holds 4 tensors, but 1 were asked for"):
        load_variables(FIXTURES / "combined", ["w2"], "__params__")


def test_a_state_is_three_files(tmp_path):
    save_state(tmp_path / "run/v1.2", WEIGHTS, LINEAR, TRAINING)
    assert sorted(files_of(tmp_path / "run")) == ["v1.2.pdmodel", "v1.2.pdopt", "v1.2.pdparams"]
    assert_holds(read_checkpoint(tmp_path / "run/v1.2.pdopt").values, LINEAR)
    assert_holds(read_checkpoint(tmp_path / "run").values, WEIGHTS | LINEAR)


@pytest.mark.parametrize("name", ["../w", "a/../../w", "{tmp}/w", "..\\w", "", ".", "w\0"])
def test_no_name_leads_out_of_the_folder(tmp_path, name):
    name = name.format(tmp=tmp_path)
    with pytest.raises(FormatError, match="would leave the folder"):
        save_variables(tmp_path / "saved", {name: ramp([1])})
    assert not list(tmp_path.iterdir())
    with pytest.raises(FormatError, match="does not name a file inside"):
        load_variables(tmp_path / "saved", [name])


@pytest.mark.parametrize("names", [["a", "a/b"], ["a/b", "a"], ["a/b", "a//b"]])
def test_names_that_share_a_path_are_refused(tmp_path, names):
    with pytest.raises(FormatError, match="another file of this save has taken"):
        save_variables(tmp_path, dict.fromkeys(names, ramp([1])))
