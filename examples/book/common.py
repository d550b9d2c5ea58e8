"""The training loop that the chapters share. Like them, it runs on Fluid 1.8 and on fluidjax."""

import argparse

import numpy as np
import paddle
import paddle.fluid as fluid


def fix_weights(block):
    """Draw the random weights with NumPy, so that both libraries start from the same ones."""
    random = np.random.RandomState(0)
    for name in sorted(op.output("Out")[0] for op in block.ops if op.type.endswith("_random")):
        weights = random.uniform(-0.3, 0.3, block.var(name).shape).astype("float32")
        with fluid.program_guard(block.program):
            fluid.layers.assign(weights, block.var(name))


def train(loss, optimizer, inputs, sample):
    """Minimise `loss` on samples from `sample(random)`, printing it. Returns the executor."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--use_gpu", action="store_true")
    args = parser.parse_args()

    optimizer.minimize(loss)
    place = fluid.CUDAPlace(0) if args.use_gpu else fluid.CPUPlace()
    executor = fluid.Executor(place)
    fix_weights(fluid.default_startup_program().global_block())
    executor.run(fluid.default_startup_program())

    def samples():
        random = np.random.RandomState(1)
        return (sample(random) for _ in range(16))

    feeder = fluid.DataFeeder(inputs, place)
    for _ in range(args.epochs):
        for batch in paddle.batch(samples, batch_size=8)():
            (value,) = executor.run(feed=feeder.feed(batch), fetch_list=[loss])
            print(f"loss {value[0]:.7f}")
    return executor
