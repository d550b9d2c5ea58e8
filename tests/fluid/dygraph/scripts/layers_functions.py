"""The fluid.layers functions that dygraph scripts call most run at once and pass gradients back."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    layers,
    leaf,
    randn,
    report,
    rng,
    size,
    to_variable,
)

rng.seed(43)
out = {}


def constant(values, dtype="int64"):
    return to_variable(np.array(values, dtype))


FUNCTIONS = {
    "reshape_inplace": lambda x: layers.reshape(x, [0, -1], inplace=True),
    "flatten": lambda x: layers.flatten(x, axis=2),
    "slice": lambda x: layers.slice(x, axes=[1, 3], starts=[1, 0], ends=[3, -1]),
    "split": lambda x: layers.split(x, [1, 3], dim=1)[1],
    "unstack": lambda x: layers.unstack(x, axis=1)[2],
    "expand": lambda x: layers.expand(x, [1, 2, 1, 1]),
    "reverse": lambda x: layers.reverse(x, 1),
    "gather": lambda x: layers.gather(x, constant([1, 1, 0])),
    "reduce_max": lambda x: layers.reduce_max(x, dim=1, keep_dim=True),
    "reduce_min": lambda x: layers.reduce_min(x, dim=[2, 3]),
    "cast": lambda x: layers.cast(layers.cast(x, "float64") * 2, "float32"),
    "assign": layers.assign,
    "clip": lambda x: layers.clip(x, -0.5, 0.5),
    "activations": lambda x: (
        layers.relu6(4 * x) + layers.elu(x) + layers.softsign(x) + layers.exp(x)
    ),
    "add_with_act": lambda x: layers.elementwise_add(
        x, constant([1, -1, 0, 2], "float32"), axis=1, act="relu"
    ),
    "elementwise_max": lambda x: layers.elementwise_max(x, layers.zeros_like(x)),
    "pad2d": lambda x: layers.pad2d(x, [1, 1, 2, 0], mode="reflect"),
    "pool2d": lambda x: layers.pool2d(x, 2, "avg", 2),
    "adaptive_pool2d": lambda x: layers.adaptive_pool2d(x, 2, "avg"),
    "resize_nearest": lambda x: layers.resize_nearest(x, scale=2.0),
    "temporal_shift": lambda x: layers.temporal_shift(x, 2),
    "cos_sim": lambda x: layers.cos_sim(x[0, 0], x[1, 1]),
    "l2_normalize": lambda x: layers.l2_normalize(x, axis=1),
    "smooth_l1": lambda x: layers.smooth_l1(x[0, 0], x[1, 1]),
    "square_error_cost": lambda x: layers.square_error_cost(x[0], x[1]),
    "log_loss": lambda x: layers.log_loss(
        layers.sigmoid(x[0, 0, :, :1]), constant([[1], [0], [0], [1]], "float32")
    ),
    "batch_size_like": lambda x: (
        x[:, 0, 0] * layers.fill_constant_batch_size_like(x, [-1, 4], "float32", 3.0)
    ),
    "cond": lambda x: layers.cond(layers.reduce_max(x) > 0, lambda: x * 2, lambda: x * 3),
    "while_loop": lambda x: layers.while_loop(
        lambda i, y: i < 3, lambda i, y: [i + 1, layers.sin(y)], [constant([0]), x]
    )[1],
}

with dygraph.guard():
    for name, function in FUNCTIONS.items():
        x = leaf(randn(2, 4, 4, 4))
        y = function(x)
        layers.reduce_sum(y * to_variable(randn(*y.shape))).backward()
        assert x.shape == [2, 4, 4, 4]
        out[name] = [y.shape, size(y.numpy()), size(x.gradient())]

    counter = layers.create_global_var([1], 2.0, "float32", persistable=True)
    layers.increment(counter)
    target = layers.zeros([1], "float32")
    layers.assign(counter * 2, target)
    made = [
        counter,
        target,
        layers.shape(x),
        layers.range(1, 7, 2, "int32"),
        layers.argmax(x[0, 0], 1),
    ]
    made += layers.topk(x[0, 0], 2)
    out["topk_stops_gradients"] = int(made[-2].stop_gradient)
    out["made"] = [[str(variable.numpy().dtype), variable.numpy()] for variable in made]

report(out)
