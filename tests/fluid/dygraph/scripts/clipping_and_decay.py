"""Clipping, decay and each parameter's own rate change the step, and leave gradient() alone."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    gradient_sizes,
    layers,
    report,
    rng,
    to_variable,
    weight_sizes,
)

rng.seed(5)
out = {}
clip, regularizer = fluid.clip, fluid.regularizer
OPTIONS = {
    "value": {"grad_clip": clip.GradientClipByValue(min=-0.1, max=0.2)},
    "norm": {"grad_clip": clip.GradientClipByNorm(0.3, lambda p: p.name.endswith("w_0"))},
    "global": {"grad_clip": clip.GradientClipByGlobalNorm(0.3)},
    "l1": {"regularization": regularizer.L1Decay(0.2)},
    "both": {"regularization": regularizer.L2Decay(0.2), "grad_clip": clip.GradientClipByNorm(0.3)},
}

for name, options in OPTIONS.items():
    with dygraph.guard():
        own = fluid.ParamAttr(learning_rate=0.5, regularizer=regularizer.L2Decay(0.7))
        table = dygraph.Embedding([5, 3], is_sparse=name in ("value", "norm", "global"))
        net = fill(dygraph.Sequential(table, dygraph.Linear(3, 2, bias_attr=own)))
        sgd = fluid.optimizer.SGD(0.5, parameter_list=net.parameters(), **options)
        for _ in range(2):
            loss = layers.reduce_sum(layers.square(net(to_variable(np.int64([1, 3, 1])))))
            loss.backward()
            sgd.minimize(loss)
            out[name] = [weight_sizes(net), gradient_sizes(net[1])]
            net.clear_gradients()

report(out)
