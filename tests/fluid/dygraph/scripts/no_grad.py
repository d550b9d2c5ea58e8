"""no_grad, as a context and as a decorator, records nothing and makes layers.dropout act as in
a test.
"""

import numpy as np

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

rng.seed(0)
out = {}


@dygraph.no_grad
def teach(teacher, x):
    return layers.softmax(teacher(x))


with dygraph.guard():
    teacher, student = fill(dygraph.Linear(4, 3), 1.0), fill(dygraph.Linear(4, 3))
    sgd = fluid.optimizer.SGD(0.5, parameter_list=student.parameters() + teacher.parameters())
    x = to_variable(randn(5, 4))
    out["losses"] = []
    for _ in range(4):
        costs = layers.softmax_with_cross_entropy(student(x), teach(teacher, x), soft_label=True)
        out["losses"].append(update(layers.mean(costs), sgd, student))
        with dygraph.no_grad():
            for slow, fast in zip(teacher.parameters(), student.parameters()):
                slow.set_value(slow * 0.9 + fast * 0.1)
    assert gradient_sizes(teacher) == ["None", "None"]
    out["teacher"] = weight_sizes(teacher)

    norm = dygraph.BatchNorm(4)
    with dygraph.no_grad():
        inside = student(x)
        with dygraph.no_grad():
            pass
        still_inside = student(x)
        made_inside = dygraph.Linear(2, 2)
        out["dropout"] = layers.dropout(to_variable(np.ones([2, 3], "float32")), 0.25).numpy()
        norm(x)
    out["flags"] = [
        int(v.stop_gradient) for v in (inside, still_inside, made_inside.weight, student(x))
    ]
    out["batch_norm_mean"] = norm.state_dict()["_mean"].numpy()

report(out)
