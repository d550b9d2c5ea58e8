"""DataLoader.from_generator yields lists of variables from each of its three kinds of generator."""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    ints,
    layers,
    randn,
    report,
    rng,
    update,
)

rng.seed(27)
out = {}


x, y = randn(10, 3), ints(2, 10, 1)


def samples():
    for features, label in zip(x, y):
        yield features, label


def batches():
    for start in range(0, 10, 4):
        yield x[start : start + 4], y[start : start + 4]


with dygraph.guard():
    place = fluid.CPUPlace()
    for name in ("sample", "sample_list", "batch", "multiprocess"):
        loader = fluid.io.DataLoader.from_generator(
            capacity=2, return_list=True, use_multiprocess=name == "multiprocess"
        )
        if name == "sample":
            loader.set_sample_generator(samples, batch_size=4, places=place)
        elif name == "batch":
            loader.set_batch_generator(batches, places=place)
        else:
            loader.set_sample_list_generator(fluid.io.batch(samples, 4), places=place)
        net = fill(dygraph.Linear(3, 2))
        sgd = fluid.optimizer.SGD(0.3, parameter_list=net.parameters())
        losses, shapes = [], []
        for epoch in (loader(), loader):
            for batch in epoch:
                features, labels = batch
                assert isinstance(features, fluid.core.VarBase)
                losses.append(
                    update(
                        layers.mean(layers.softmax_with_cross_entropy(net(features), labels)),
                        sgd,
                        net,
                    )
                )
                shapes.append([features.shape, labels.shape])
        out[name + "_losses"], out[name + "_shapes"] = losses, shapes
        out[name + "_kinds"] = [
            type(batch).__name__,
            str(features.dtype),
            str(labels.dtype),
            int(features.stop_gradient),
        ]

report(out)
