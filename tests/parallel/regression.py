"""A linear regression, as a program and in NumPy."""

import numpy as np

from fluidjax import fluid
from fluidjax.fluid import layers

START = np.float32([[0.5], [-1], [2], [0.25]])
RATE = 0.1


def build(optimizer=None, through=lambda x: x):
    x, y = fluid.data("x", [-1, 4]), fluid.data("y", [-1, 1])
    weight = fluid.ParamAttr("w", fluid.initializer.NumpyArrayInitializer(START))
    guess = through(layers.fc(x, 1, param_attr=weight, bias_attr=False))
    loss = layers.mean(layers.square(guess - y))
    (optimizer or fluid.optimizer.SGD(RATE)).minimize(loss)
    return loss


def batch(rows, seed=0):
    random = np.random.default_rng(seed)
    return {"x": random.normal(size=(rows, 4)).astype("f"), "y": random.random((rows, 1), "f")}


def split(whole, sizes):
    parts = {name: np.split(value, np.cumsum(sizes)[:-1]) for name, value in whole.items()}
    return [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]


def error(w, share):
    return np.mean(np.square(share["x"] @ w - share["y"]))


def gradient(w, share):
    return 2 * share["x"].T @ (share["x"] @ w - share["y"]) / len(share["x"])


def descend(w, shares):
    return w - RATE * np.mean([gradient(w, share) for share in shares], axis=0)


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def on_places(count, loss=None, program=None, **settings):
    compiled = fluid.CompiledProgram(program or fluid.default_main_program())
    strategy = fluid.BuildStrategy(**settings)
    return compiled.with_data_parallel(loss and loss.name, strategy, places=fluid.cpu_places(count))


def value(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
