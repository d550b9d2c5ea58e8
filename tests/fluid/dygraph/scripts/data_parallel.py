"""In one process, DataParallel passes everything through, given a strategy of one rank."""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    report,
    rng,
    to_variable,
    weight_sizes,
)

rng.seed(77)
out = {}


def batches():
    for _ in range(4):
        yield randn(5, 3)


with dygraph.guard(fluid.CPUPlace()):
    env = fluid.dygraph.parallel.Env()
    out["env"] = [env.nranks, env.local_rank, env.dev_id, dygraph.ParallelEnv().nranks]
    out["prepared"] = str(fluid.dygraph.parallel.prepare_context())
    strategy = fluid.dygraph.parallel.ParallelStrategy()
    strategy.nranks, strategy.local_rank = 1, 0

    inner = fill(dygraph.Sequential(dygraph.Linear(3, 4, act="relu"), dygraph.Linear(4, 1)))
    net = fluid.dygraph.parallel.DataParallel(inner, strategy)
    sgd = fluid.optimizer.SGD(0.1, parameter_list=net.parameters())
    out["losses"] = []
    for x in fluid.contrib.reader.distributed_batch_reader(batches)():
        loss = net.scale_loss(layers.mean(layers.square(net(to_variable(x)) - 1)))
        loss.backward()
        net.apply_collective_grads()
        sgd.minimize(loss)
        net.clear_gradients()
        out["losses"].append(loss.numpy()[0])
    assert list(net.state_dict()) == list(inner.state_dict())
    net.set_dict(inner.state_dict())
    out["full_name"], out["keys"] = net.full_name(), list(net.state_dict())
    out["parameter_keys"] = [key for key, _ in net.named_parameters()]
    out["weights"] = weight_sizes(net)

report(out)
