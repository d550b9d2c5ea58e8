"""TracedLayer records one path through a layer, shares its weights, and saves a model for the
static executor.
"""

import os
import tempfile

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    report,
    rng,
    to_variable,
)

rng.seed(29)
out = {}


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = dygraph.Conv2D(1, 2, 3), dygraph.BatchNorm(2, act="relu")
        self.top = dygraph.Linear(8, 3)

    def forward(self, images, shift):
        logits = self.top(layers.reshape(self.norm(self.conv(images)), [-1, 8]))
        logits = logits + shift if shift.numpy().sum() > 0 else logits - shift
        return layers.softmax(logits), logits


images, more, shift = randn(2, 1, 4, 4), randn(3, 1, 4, 4), np.float32([1, 2, 3])

with tempfile.TemporaryDirectory() as folder:
    with dygraph.guard():
        net = fill(Net(), 0.8)
        net(to_variable(more), to_variable(shift))
        net.eval()
        eager, traced = dygraph.TracedLayer.trace(net, [to_variable(images), to_variable(shift)])
        replayed = traced([to_variable(images), to_variable(shift)])
        assert np.allclose(replayed[0], eager[0].numpy(), atol=1e-5)
        out["replayed"] = replayed
        out["ops"] = [op.type for op in traced.program.global_block().ops]
        out["other_branch"] = traced([to_variable(more), to_variable(-shift)])[1]
        net.top.bias.set_value(randn(3))
        out["after_set_value"] = traced([to_variable(images), to_variable(shift)])[1]
        traced.save_inference_model(folder, feed=[0, 1], fetch=[1])

    executor = fluid.Executor(fluid.CPUPlace())
    program, feeds, fetches = fluid.io.load_inference_model(folder, executor)
    (out["loaded"],) = executor.run(program, dict(zip(feeds, [images, shift])), fetches)
    assert np.allclose(out["loaded"], out["after_set_value"], atol=1e-5)
    out["files"], out["feeds"] = sorted(os.listdir(folder)), feeds

report(out)
