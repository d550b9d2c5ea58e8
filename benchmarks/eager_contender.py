"""One library on one dygraph network, for eager.py. Runs on Python 3.7 and later.

It prints a line of JSON once it is warm, and another for each number of seconds that it is sent.
"""

import argparse
import json
import statistics
import sys
import time

import numpy as np
from contender import THREADS, peak_megabytes

FIRST_STEPS, MOST_STEPS_TO_WARM, BATCHES = 20, 2000, 3


def stepper(library, case):
    """A function that takes one training step, and returns the loss."""
    if library == "fluidjax":
        import fluidjax

        fluidjax.install_as_paddle()
    import eager_networks
    import paddle.fluid as fluid

    fluid.core.set_num_threads(THREADS)
    fluid.enable_dygraph(fluid.CPUPlace())
    name, _, early = case.partition(":")
    network, rng = eager_networks.NETWORKS[name](), np.random.RandomState(0)
    for parameter in network.parameters():
        if len(parameter.shape) > 1:
            bound = (6 / (parameter.shape[0] + np.prod(parameter.shape[1:]))) ** 0.5
            parameter.set_value(rng.uniform(-bound, bound, parameter.shape).astype("float32"))
    optimizer, batches = network.optimizer(), [network.draw(rng) for _ in range(BATCHES)]

    def step(number):
        loss = network(*map(fluid.dygraph.to_variable, batches[number % BATCHES]))
        if early:
            loss.numpy()
        loss.backward()
        optimizer.minimize(loss)
        network.clear_gradients()
        return loss.numpy().item()

    return step


def is_warm(options):
    """A step that is read in the middle is compiled in two parts."""
    if options.library != "fluidjax":
        return True
    return sys.modules["fluidjax"].compilation_count() > options.case.endswith(":early")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("case")
    parser.add_argument("--clock", default="perf_counter")
    options = parser.parse_args()
    clock = getattr(time, options.clock)
    start, step = clock(), stepper(options.library, options.case)
    losses, ends = [], [clock()]
    while len(losses) < FIRST_STEPS or not (is_warm(options) or len(losses) > MOST_STEPS_TO_WARM):
        losses.append(step(len(losses)))
        ends.append(clock())
    first = {"first_steps_s": ends[FIRST_STEPS] - ends[0], "longest_step_s": max(np.diff(ends))}
    first.update(from_start_s=ends[FIRST_STEPS] - start, warm_after=len(losses))
    print(json.dumps({**first, "losses": losses[:3]}), flush=True)
    for seconds in sys.stdin:
        step(0)
        passes, deadline = [], clock() + float(seconds)
        while not passes or clock() < deadline:
            start = clock()
            for number in range(BATCHES):
                step(number)
            passes.append((clock() - start) / BATCHES)
        turn = {"ms": 1000 * statistics.median(passes), "peak_mb": peak_megabytes()}
        print(json.dumps(turn), flush=True)


if __name__ == "__main__":
    main()
