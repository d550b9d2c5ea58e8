"""Each scheduler that counts steps advances once for every minimize()."""

from tests.fluid.dygraph.helpers import dygraph, fill, fluid, layers, report, rng, update

rng.seed(65)
out = {}


with dygraph.guard():
    schedules = {
        "piecewise": dygraph.PiecewiseDecay([2, 4], [0.3, 0.2, 0.1], 0),
        "piecewise_by_twos": dygraph.PiecewiseDecay([2, 6], [0.3, 0.2, 0.1], 1, step=2),
        "natural": dygraph.NaturalExpDecay(0.5, 2, 0.3),
        "natural_stairs": dygraph.NaturalExpDecay(0.5, 2, 0.3, staircase=True),
        "exponential": dygraph.ExponentialDecay(0.5, 2, 0.6),
        "exponential_stairs": dygraph.ExponentialDecay(0.5, 2, 0.6, staircase=True),
        "inverse": dygraph.InverseTimeDecay(0.5, 2, 0.6),
        "inverse_stairs": dygraph.InverseTimeDecay(0.5, 2, 0.6, staircase=True),
        "polynomial": dygraph.PolynomialDecay(0.5, 4, 0.05, power=2.0),
        "polynomial_cycle": dygraph.PolynomialDecay(0.5, 3, 0.05, cycle=True),
        "cosine": dygraph.CosineDecay(0.5, 2, 4),
        "noam": dygraph.NoamDecay(16, 3, learning_rate=2.0),
        "warmup": dygraph.LinearLrWarmup(0.5, 4, 0.0, 0.4),
        "warmup_with_start": dygraph.LinearLrWarmup(0.5, 4, 0.1, 0.4),
        "warmup_then_decay": dygraph.LinearLrWarmup(
            dygraph.ExponentialDecay(0.5, 1, 0.8), 3, 0.0, 0.4
        ),
    }
    for name, schedule in schedules.items():
        net = fill(dygraph.Linear(1, 1, bias_attr=False))
        sgd = fluid.optimizer.SGD(schedule, parameter_list=net.parameters())
        out[name] = [sgd.current_step_lr()]
        for _ in range(6):
            before = net.weight.numpy().item()
            update(layers.reduce_sum(net.weight), sgd, net)
            assert abs(before - net.weight.numpy().item() - sgd.current_step_lr()) < 1e-5
            out[name].append(sgd.current_step_lr())
    out["step_numbers"] = [schedule.step_num for schedule in schedules.values()]

report(out)
