import numpy as np

from fluidjax import fluid, load
from tests.parallel import regression


def test_devices_share_each_batch(fluidjax):
    regression.build()
    guess = fluid.default_main_program().global_block().var("fc_0.tmp_0")
    fluid.io.save_inference_model("model", ["x"], [guess], regression.started())
    np.savez("data.npz", **(batch := regression.batch(3)))
    options = "--loss mse --label y --optimizer sgd --learning-rate 0.1 --no-shuffle --devices 2"
    fluidjax(*f"train model data.npz -o run --device cpu {options}".split())
    expected = regression.descend(regression.START, regression.split(batch, [2, 1]))
    regression.assert_close(load("run/model").params["w"], expected)
