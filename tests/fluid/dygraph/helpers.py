"""What the scripts share. They run on fluidjax and, to record their results, on Fluid 1.8.5:

python -m tests.fluid.dygraph.scripts.NAME > tests/fluid/dygraph/scripts/NAME.json
"""

import json
import sys

import numpy as np

if sys.version_info.minor < 11:
    from paddle import fluid
else:
    from fluidjax import fluid

dygraph, layers, to_variable = fluid.dygraph, fluid.layers, fluid.dygraph.to_variable
rng = np.random.RandomState()


def randn(*shape):
    return rng.randn(*shape).astype("float32")


def ints(high, *shape):
    return rng.randint(0, high, shape).astype("int64")


def leaf(array):
    variable = to_variable(array)
    variable.stop_gradient = False
    return variable


def fill(layer, scale=0.4):
    for parameter in layer.parameters():
        if parameter.trainable:
            parameter.set_value(randn(*parameter.shape) * np.float32(scale))
    return layer


def size(array):
    """A sum of magnitudes, weighted by position so that a wrong order shows."""
    flat = np.abs(np.asarray(array, "float64")).ravel()
    return float((flat * np.linspace(1, 2, flat.size)).sum())


def gradient_sizes(layer):
    gradients = [parameter.gradient() for parameter in layer.parameters()]
    return ["None" if gradient is None else size(gradient) for gradient in gradients]


def weight_sizes(layer):
    return [size(parameter.numpy()) for parameter in layer.parameters()]


def update(loss, optimizer, layer):
    loss.backward()
    optimizer.minimize(loss)
    layer.clear_gradients()
    return loss.numpy().item()


def outcome(action):
    try:
        action()
    except Exception:
        return "raises"
    return "runs"


def report(results):
    print(json.dumps(results, default=lambda array: array.tolist()))
