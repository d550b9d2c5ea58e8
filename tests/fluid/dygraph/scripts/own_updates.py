"""Weights that scripts change themselves, layers from two guards, and PyReader."""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    report,
    rng,
    update,
    weight_sizes,
)


class AdamW(fluid.optimizer.Adam):
    def apply_optimize(self, loss, startup_program, params_grads):
        super().apply_optimize(loss, startup_program, params_grads)
        for weight, _ in params_grads:
            layers.assign(weight * (1 - float(self.current_step_lr())), weight)
            self.decayed = weight * 2


def train(net, optimizer):
    reader, batches = fluid.io.PyReader(capacity=2, return_list=True), randn(3, 4, 2)
    reader.decorate_batch_generator(lambda: ([x] for x in batches), fluid.CPUPlace())
    losses = [update(layers.mean(layers.square(net(x))), optimizer, net) for (x,) in reader()]
    return losses + weight_sizes(net)


rng.seed(5)
results = {}
with dygraph.guard():
    trunk = fill(dygraph.Linear(2, 2))
    adam = AdamW(dygraph.NoamDecay(4, 2), parameter_list=trunk.parameters())
    results["decayed"] = train(trunk, adam)
    results["decay_is_recorded"] = not adam.decayed.stop_gradient
with dygraph.guard():
    whole = dygraph.Sequential(trunk, fill(dygraph.Linear(2, 2)))
    results["same_names"] = train(whole, fluid.optimizer.SGD(0.1, whole.parameters()))
report(results)
