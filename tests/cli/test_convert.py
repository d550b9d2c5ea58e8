import importlib

import numpy as np
import pytest

from fluidjax.formats.checkpoints import save_variables
from tests.cli import networks
from tests.cli.networks import WEIGHT


@pytest.mark.parametrize("path", ["program", "~/program/main_program"])
def test_a_training_folder_starts_from_what_was_saved(fluidjax, monkeypatch, tmp_path, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    networks.save_regression("program")
    save_variables("program", {"w": WEIGHT})
    package = tmp_path.name
    fluidjax("convert", path, "--to", "jax", "-o", package, "--no-check")
    monkeypatch.syspath_prepend(tmp_path)
    variables = importlib.import_module(f"{package}.model").init().variables
    np.testing.assert_array_equal(variables["w"], WEIGHT)
    np.testing.assert_array_equal(variables["w_velocity_0"], 0 * WEIGHT)
