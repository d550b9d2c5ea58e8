"""fluidjax's own costs: in one run, and as the ops, the steps and the input shapes multiply.

python benchmarks/scaling.py [overhead] [pure_step] [ops] [steps] [shapes]
"""

import gc
import sys
import tempfile
import time
import timeit
from pathlib import Path

import jax
import numpy as np

import fluidjax
from fluidjax import fluid
from fluidjax.ir import Program
from fluidjax.runtime.tiers import compiling_at_once


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def overhead():
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup):
        y = fluid.layers.fc(fluid.data("x", [None, 4]), 2)
    executor, x = fluid.Executor(), np.ones((1, 4), "float32")
    executor.run(startup)
    bare = jax.jit(lambda w, b, x: x @ w + b)
    w, b = jax.device_put((np.ones((4, 2), "float32"), np.ones(2, "float32")))
    runs = [lambda: executor.run(main, {"x": x}, [y]), lambda: np.array(bare(w, b, x))]
    turns = [[timeit.timeit(run, number=100) * 1e4 for run in runs] for _ in range(100)]
    print("Executor.run: {:.0f} us, of which bare JAX takes {:.0f}".format(*np.median(turns, 0)))


def pure_step():
    fluidjax.install_as_paddle()
    import networks

    for name, number in ("mlp", 100), ("resnet20", 2), ("transformer", 2):
        main, startup = fluid.Program(), fluid.Program()
        with fluid.program_guard(main, startup), fluid.unique_name.guard():
            loss, draw = networks.PROGRAMS[name]()
        with fluid.scope_guard(fluid.Scope()), compiling_at_once():
            ratio = step_to_executor(main, startup, loss, draw(np.random.RandomState(0)), number)
        print(f"{name}: jit(TrainStep) takes {ratio:.2f}x the executor's time", flush=True)


def step_to_executor(main, startup, loss, batch, number):
    executor, step = fluid.Executor(), fluidjax.TrainStep(main, [loss])
    executor.run(startup)
    state, jitted = step.init(startup), jax.jit(step, donate_argnums=0)

    def pure():
        nonlocal state
        state, (value,) = jitted(state, batch)
        return np.array(value)

    runs = pure, lambda: executor.run(main, batch, [loss])
    turns = np.array([[timeit.timeit(run, number=number) for run in runs] for _ in range(10)])
    return np.median(turns[1:, 0] / turns[1:, 1])


def chain(layers):
    """Four ops and two weights to a layer."""
    program, params = Program(), {}
    block = program.global_block()
    block.add_var("h0", [-1, 4])
    for i in range(layers):
        params |= {f"w{i}": np.eye(4, dtype="float32"), f"b{i}": np.zeros(4, "float32")}
        for name in f"w{i}", f"b{i}":
            block.add_var(name, params[name].shape, persistable=True)
        for name in f"p{i}", f"s{i}", f"t{i}", f"h{i + 1}":
            block.add_var(name, [-1, 4])
        block.add_op("mul", {"X": [f"h{i}"], "Y": [f"w{i}"]}, {"Out": [f"p{i}"]})
        block.add_op("elementwise_add", {"X": [f"p{i}"], "Y": [f"b{i}"]}, {"Out": [f"s{i}"]})
        block.add_op("tanh", {"X": [f"s{i}"]}, {"Out": [f"t{i}"]})
        block.add_op("scale", {"X": [f"t{i}"]}, {"Out": [f"h{i + 1}"]}, {"scale": 2.0})
    return fluidjax.Model(program, params, ["h0"], [f"h{layers}"])


def ops():
    for count in 200, 2000, 20000:
        with tempfile.TemporaryDirectory() as folder:
            chain(count // 4).save(folder, layout="combined")
            start = time.perf_counter()
            model = fluidjax.load(folder)
            loaded = time.perf_counter()
            model.run({"h0": np.ones((1, 4), "float32")})
            answered = time.perf_counter()
        print(f"{count} ops: load {loaded - start:.2f} s, first answer {answered - loaded:.2f} s")


def steps():
    main, startup, rng = fluid.Program(), fluid.Program(), np.random.default_rng(0)
    with fluid.program_guard(main, startup):
        ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
        embedded = fluid.layers.embedding(ids, [10**5, 16], is_sparse=True)
        hidden = fluid.layers.dropout(fluid.layers.sequence_pool(embedded, "sum"), 0.1)
        loss = fluid.layers.mean(fluid.layers.square(fluid.layers.fc(hidden, 1)))
        fluid.optimizer.Adam(lazy_mode=True).minimize(loss)
    executor = fluid.Executor()
    executor.run(startup)
    for step in range(1, 10_001):
        lengths = rng.integers(1, 10, 64)
        batch = fluidjax.Ragged.from_lengths(rng.integers(10**5, size=(lengths.sum(), 1)), lengths)
        executor.run(main, {"ids": batch}, [loss])
        if step in (1000, 5000, 10_000):
            print(f"{step} steps: {resident_megabytes():.0f} MB")


def shapes():
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup):
        image = fluid.data("image", [None, 3, None, None])
        features = fluid.layers.conv2d(fluid.layers.conv2d(image, 8, 3, act="relu"), 8, 1)
    executor = fluid.Executor()
    executor.run(startup)
    for count in range(1, 5001):
        feed = {"image": np.zeros((1, 3, 32 + count % 80, 32 + count // 80), "float32")}
        executor.run(main, feed, [features])
        if count == 100 or count % 1000 == 0:
            print(f"{count} image sizes: {resident_megabytes():.0f} MB", flush=True)


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (overhead, pure_step, ops, steps, shapes)}
    for name in sys.argv[1:] or measures:
        measures[name]()
