"""The training loop that the chapters share. Like them, it runs on Fluid 1.8 and on fluidjax."""

import argparse

import numpy as np
import paddle
import paddle.fluid as fluid


def set_weights(program, place):
    """Give the parameters values from NumPy, so that both libraries start from the same ones."""
    random = np.random.RandomState(0)
    for parameter in sorted(program.all_parameters(), key=lambda parameter: parameter.name):
        tensor = fluid.global_scope().find_var(parameter.name).get_tensor()
        if np.ptp(np.array(tensor)) > 0:  # Constant ones are the same already.
            tensor.set(random.uniform(-0.3, 0.3, parameter.shape).astype("float32"), place)


def train(loss, optimizer, inputs, sample):
    """Minimise `loss` on samples from `sample(random)`, printing it. Returns the executor."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--use_gpu", action="store_true")
    args = parser.parse_args()

    optimizer.minimize(loss)
    place = fluid.CUDAPlace(0) if args.use_gpu else fluid.CPUPlace()
    executor = fluid.Executor(place)
    executor.run(fluid.default_startup_program())
    set_weights(fluid.default_main_program(), place)

    def samples():
        random = np.random.RandomState(1)
        return (sample(random) for _ in range(16))

    feeder = fluid.DataFeeder(inputs, place)
    for _ in range(args.epochs):
        for batch in paddle.batch(samples, batch_size=8)():
            (value,) = executor.run(feed=feeder.feed(batch), fetch_list=[loss])
            print(f"loss {value[0]:.7f}")
    return executor
