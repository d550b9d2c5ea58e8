import numpy as np
from typer.testing import CliRunner

import fluidjax
from fluidjax import fluid
from fluidjax.cli import app
from tests.parallel import regression


def test_devices_share_each_batch(monkeypatch, tmp_path):
    monkeypatch.setattr("fluidjax.cli.process.configure_cache", lambda enabled: None)
    monkeypatch.chdir(tmp_path)
    regression.build()
    guess = fluid.default_main_program().global_block().var("fc_0.tmp_0")
    fluid.io.save_inference_model("model", ["x"], [guess], regression.started())
    np.savez("data.npz", **(batch := regression.batch(3)))
    options = "--loss mse --label y --optimizer sgd --learning-rate 0.1 --no-shuffle --devices 2"
    result = CliRunner().invoke(app, f"train model data.npz -o run --device cpu {options}")
    assert result.exit_code == 0, result.output
    expected = regression.descend(regression.START, regression.split(batch, [2, 1]))
    regression.assert_close(fluidjax.load("run/model").params["w"], expected)
