import tracemalloc

import numpy as np
import pytest

from fluidjax import fluid
from fluidjax.fluid import layers
from fluidjax.runtime import code_cache

ROWS, WIDTH = 4096, 16


def train(build, feed, recomputing):
    """A function that takes a step, and returns the loss and all the state."""
    main, startup, scope, executor = (
        fluid.Program(),
        fluid.Program(),
        fluid.Scope(),
        fluid.Executor(),
    )
    main.random_seed = startup.random_seed = 1
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        loss, checkpoints = build()
        pairs = fluid.backward.append_backward(
            loss, checkpoints=checkpoints if recomputing else None
        )
        fluid.optimizer.SGD(0.1).apply_gradients(pairs)
    executor.run(startup, scope=scope)
    state = [variable for variable in main.list_vars() if variable.persistable]
    return lambda: executor.run(main, feed, [loss, *state], scope=scope)


def deep():
    x, checkpoints = fluid.data("x", [None, WIDTH]), []
    for _ in range(6):
        for _ in range(5):
            x = layers.fc(x, WIDTH, act="tanh", bias_attr=False)
        checkpoints.append(x)
    return layers.mean(x), checkpoints


def images():
    first = layers.conv2d(fluid.data("x", [None, 2, 4, 4]), 2, 3, padding=1, bias_attr=False)
    second = layers.dropout(layers.batch_norm(first, act="relu"), 0.5)
    third = layers.reshape(second + first, layers.shape(first)) * second
    return layers.mean(layers.square(third)), [second, third]


def sequences():
    words = layers.embedding(fluid.data("x", [None, 1], "int64", 1), [5, 3], is_sparse=True)
    hidden = layers.fc(words, 3, act="tanh")
    pooled = layers.sequence_pool(layers.sequence_softmax(layers.fc(hidden, 1)) * hidden, "sum")
    return layers.mean(layers.square(pooled)), [hidden, pooled]


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (images, np.linspace(-1, 1, 64, dtype="float32").reshape(2, 2, 4, 4)),
        (sequences, fluid.create_lod_tensor(np.int64([[1], [4], [2]]), [[2, 1]], None)),
    ],
)
@pytest.mark.covers("wait_for")
def test_training_is_the_same(tier, build, x):
    plain, recomputing = (train(build, {"x": x}, each) for each in (False, True))
    for _ in range(2):
        for found, expected in zip(recomputing(), plain(), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_memory_is_saved(tier, monkeypatch):
    compile, temporaries, peaks = code_cache.compiled, [0], []

    def measuring(*arguments):
        compiled = compile(*arguments)
        temporaries.append(compiled.memory_analysis().temp_size_in_bytes)
        return compiled

    monkeypatch.setattr(code_cache, "compiled", measuring)
    for recomputing in False, True:
        step = train(deep, {"x": np.ones((ROWS, WIDTH), "float32")}, recomputing)
        step()
        tracemalloc.start()
        step()
        peaks.append(temporaries[-1] + tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] > 30 * ROWS * WIDTH * 4 and peaks[1] < 0.6 * peaks[0]


def test_a_checkpoint_of_another_program_is_refused(fresh):
    with pytest.raises(ValueError, match="'elsewhere' is not in the block"):
        fluid.backward.append_backward(deep()[0], checkpoints=["elsewhere"])
