"""Every optimizer that runs in dygraph mode trains one layer, and names its accumulators."""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fluid,
    layers,
    randn,
    report,
    rng,
    size,
    to_variable,
    update,
)

rng.seed(39)
out = {}


OPTIMIZERS = {
    "sgd": (fluid.optimizer.SGD, {}),
    "momentum": (fluid.optimizer.Momentum, {"momentum": 0.9}),
    "nesterov": (fluid.optimizer.Momentum, {"momentum": 0.9, "use_nesterov": True}),
    "lars": (fluid.optimizer.LarsMomentum, {"momentum": 0.9, "lars_coeff": 0.5}),
    "adagrad": (fluid.optimizer.Adagrad, {"initial_accumulator_value": 0.1}),
    "decayed_adagrad": (fluid.optimizer.DecayedAdagrad, {}),
    "adadelta": (fluid.optimizer.Adadelta, {"epsilon": 1e-4}),
    "adam": (fluid.optimizer.Adam, {}),
    "adamax": (fluid.optimizer.Adamax, {}),
    "rmsprop": (fluid.optimizer.RMSProp, {"momentum": 0.5, "centered": True}),
    "ftrl": (fluid.optimizer.Ftrl, {"l1": 0.01, "l2": 0.01}),
    "lamb": (fluid.optimizer.LambOptimizer, {}),
}
x, y, start = randn(6, 3), randn(6, 2), randn(3, 2)

for name, (kind, options) in OPTIMIZERS.items():
    with dygraph.guard():
        net = dygraph.Linear(3, 2, bias_attr=False)
        net.weight.set_value(start)
        optimizer = kind(learning_rate=0.05, parameter_list=net.parameters(), **options)
        out[name] = [
            update(layers.mse_loss(net(to_variable(x)), to_variable(y)), optimizer, net)
            for _ in range(4)
        ]
        assert out[name][-1] < out[name][0], name
        out[name + "_state"] = sorted(
            [key, size(value.numpy())] for key, value in optimizer.state_dict().items()
        )

report(out)
