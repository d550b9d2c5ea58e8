"""An optimizer skips a gradient that was never made, but applies one that is cleared or stale."""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    gradient_sizes,
    layers,
    randn,
    report,
    rng,
    to_variable,
    weight_sizes,
)

rng.seed(94)
out = {}


with dygraph.guard():
    x = to_variable(randn(4, 3))
    for name in ("by_layer", "by_optimizer", "by_variable", "never"):
        heads = fill(dygraph.LayerList([dygraph.Linear(3, 1, bias_attr=False) for _ in range(3)]))
        momentum = fluid.optimizer.Momentum(
            0.1,
            0.5,
            parameter_list=heads.parameters(),
            regularization=fluid.regularizer.L2Decay(0.1),
        )
        history = [weight_sizes(heads)]
        for used in (0, 1, 1):
            loss = layers.mean(layers.square(heads[used](x)))
            loss.backward()
            momentum.minimize(loss)
            if name == "by_layer":
                heads.clear_gradients()
            elif name == "by_optimizer":
                momentum.clear_gradients()
            elif name == "by_variable":
                heads[used].weight.clear_gradient()
            history.append(weight_sizes(heads))
        assert history[-1][2] == history[0][2] and history[-1][0] != history[1][0]
        out[name + "_weights"], out[name + "_gradients"] = history, gradient_sizes(heads)

    fresh = fill(dygraph.Linear(3, 1))
    before = weight_sizes(fresh)
    fluid.optimizer.SGD(0.1, parameter_list=fresh.parameters()).minimize(layers.mean(fresh(x)))
    assert weight_sizes(fresh) == before, "minimize() does not call backward()"

report(out)
