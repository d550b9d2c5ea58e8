"""The decay functions of fluid.layers return schedulers in dygraph mode, and a script can write
its own.
"""

from tests.fluid.dygraph.helpers import dygraph, fill, fluid, layers, report, rng, update

rng.seed(32)
out = {}


class Triangle(dygraph.learning_rate_scheduler.LearningRateDecay):
    def __init__(self, as_variable):
        super().__init__(begin=0, step=1, dtype="float32")
        self.as_variable = as_variable

    def step(self):
        rate = 0.4 - 0.1 * abs(self.step_num - 2)
        return self.create_lr_var(rate) * 0.5 if self.as_variable else rate


with dygraph.guard():
    schedules = {
        "piecewise": layers.piecewise_decay([1, 3], [0.3, 0.2, 0.1]),
        "exponential": layers.exponential_decay(0.5, 2, 0.6, staircase=True),
        "natural": layers.natural_exp_decay(0.5, 2, 0.3),
        "inverse": layers.inverse_time_decay(0.5, 2, 0.6),
        "polynomial": layers.polynomial_decay(0.5, 3, 0.05),
        "cosine": layers.cosine_decay(0.5, 1, 6),
        "noam": layers.noam_decay(16, 3),
        "warmup": layers.linear_lr_warmup(layers.piecewise_decay([3], [0.4, 0.1]), 3, 0.0, 0.4),
        "own_float": Triangle(False),
        "own_variable": Triangle(True),
    }
    assert all(
        isinstance(schedule, dygraph.learning_rate_scheduler.LearningRateDecay)
        for schedule in schedules.values()
    )
    out["classes"] = [type(schedule).__name__ for schedule in schedules.values()]
    for name, schedule in schedules.items():
        net = fill(dygraph.Linear(1, 1))
        sgd = fluid.optimizer.SGD(schedule, parameter_list=net.parameters())
        out[name] = []
        for _ in range(5):
            update(layers.reduce_sum(net.weight), sgd, net)
            out[name].append(sgd._global_learning_rate().numpy()[0])

report(out)
