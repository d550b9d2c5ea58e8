"""The files of labels and preprocessing that lie beside a model."""

import shutil

import pytest

from fluidjax import demo
from fluidjax.formats.models import read_model
from fluidjax_converters import convert


@pytest.fixture
def model(tmp_path):
    folder = shutil.copytree(demo.MODEL, tmp_path / "model")
    (folder / "inference.yml").write_bytes(b"a: 1")
    return folder


def test_they_are_found_in_an_archive(model, tmp_path):
    archive = shutil.make_archive(tmp_path / "zoo", "gztar", tmp_path, "model")
    assert read_model(archive).companions == {"inference.yml": b"a: 1"}


def test_a_link_out_of_the_folder_is_not_followed(model, tmp_path):
    (tmp_path / "private").write_text("mine")
    (model / "labels.txt").symlink_to(tmp_path / "private")
    assert list(read_model(model).companions) == ["inference.yml"]


def test_they_follow_a_whole_model_into_another_layout_but_not_a_part(model, tmp_path):
    convert(model, "fluid", tmp_path / "whole", layout="pdmodel", check=False)
    convert(model, "fluid", tmp_path / "part", fetches=["fc_0.tmp_2"], check=False)
    assert read_model(tmp_path / "whole").companions == {"inference.yml": b"a: 1"}
    assert read_model(tmp_path / "part").companions == {}
