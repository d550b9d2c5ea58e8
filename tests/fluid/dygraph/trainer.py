"""One of two processes. Each starts from weights of its own, and trains on its half of the ids."""

import sys

import numpy as np

from tests.fluid.dygraph.helpers import dygraph, fill, fluid, layers, rng, to_variable

IDS = np.int64([[0, 1, 1, 4], [3, 1, 2, 2]])


def train(rank, size):
    rng.seed(rank)
    strategy = dygraph.prepare_context()
    inner = dygraph.Sequential(dygraph.Embedding([5, 3], is_sparse=True), dygraph.Linear(3, 1))
    net = dygraph.DataParallel(fill(inner), strategy)
    momentum = fluid.optimizer.Momentum(0.1, 0.9, parameter_list=net.parameters())
    for ids in IDS:
        loss = net.scale_loss(layers.mean(layers.square(net(to_variable(ids[rank::size])) - 1)))
        loss.backward()
        net.apply_collective_grads()
        momentum.minimize(loss)
        net.clear_gradients()
    return np.concatenate([parameter.numpy().ravel() for parameter in net.parameters()])


if __name__ == "__main__":
    env = dygraph.ParallelEnv()
    with dygraph.guard():
        np.save(f"{sys.argv[1]}/{env.local_rank}.npy", train(env.local_rank, env.nranks))
