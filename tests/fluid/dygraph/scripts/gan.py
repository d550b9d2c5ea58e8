"""A generator and a discriminator take turns with two optimizers, and detach() keeps them apart."""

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
    update,
    weight_sizes,
)

rng.seed(30)
out = {}


def fooled(logits, truth):
    labels = layers.fill_constant(logits.shape, "float32", truth)
    return layers.reduce_mean(layers.sigmoid_cross_entropy_with_logits(logits, labels))


with dygraph.guard():
    maker = fill(
        dygraph.Sequential(dygraph.Linear(3, 7, act="relu"), dygraph.Linear(7, 4, act="tanh"))
    )
    judge = fill(dygraph.Sequential(dygraph.Linear(4, 7, act="leaky_relu"), dygraph.Linear(7, 1)))
    maker_adam = fluid.optimizer.Adam(0.02, beta1=0.5, parameter_list=maker.parameters())
    judge_adam = fluid.optimizer.Adam(0.02, beta1=0.5, parameter_list=judge.parameters())
    out["judge_losses"], out["maker_losses"] = [], []
    for _ in range(4):
        fake = maker(to_variable(randn(6, 3)))
        loss = fooled(judge(to_variable(randn(6, 4))), 1.0) + fooled(judge(fake.detach()), 0.0)
        loss.backward()
        assert all(gradient in ("None", 0) for gradient in gradient_sizes(maker))
        judge_adam.minimize(loss)
        judge.clear_gradients()
        out["judge_losses"].append(loss.numpy()[0])

        # As in many scripts, nothing clears what this pass leaves in the judge's gradients.
        before = weight_sizes(judge)
        out["maker_losses"].append(update(fooled(judge(fake), 1.0), maker_adam, maker))
        assert weight_sizes(judge) == before
    out["maker"], out["judge"] = weight_sizes(maker), weight_sizes(judge)

report(out)
