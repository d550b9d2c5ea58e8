"""One Layer class trains alike in a program and eagerly, and weights pass between the two
through files.
"""

import os
import tempfile

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fluid,
    layers,
    randn,
    report,
    rng,
    to_variable,
    update,
)

rng.seed(73)
out = {}


x, y, first, second = randn(6, 3), randn(6, 1), randn(3, 4), randn(4, 1)


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.hidden = dygraph.Linear(
            3, 4, fluid.initializer.NumpyArrayInitializer(first), act="tanh"
        )
        self.top = dygraph.Linear(4, 1, fluid.initializer.NumpyArrayInitializer(second))

    def forward(self, x, y):
        return layers.mean(layers.square_error_cost(self.top(self.hidden(x)), y))


cost = Net()(fluid.data("x", [None, 3]), fluid.data("y", [None, 1]))
main = fluid.default_main_program()
test = main.clone(for_test=True)
fluid.optimizer.SGD(0.1).minimize(cost)
executor, feed, ops = (
    fluid.Executor(fluid.CPUPlace()),
    {"x": x, "y": y},
    len(main.global_block().ops),
)
executor.run(fluid.default_startup_program())
out["static"] = [executor.run(main, feed, [cost])[0].item() for _ in range(3)]
out["static_names"] = [parameter.name for parameter in main.all_parameters()]

with tempfile.TemporaryDirectory() as folder:
    fluid.save(main, os.path.join(folder, "static"))
    modes = [fluid.in_dygraph_mode()]
    fluid.enable_dygraph()
    modes += [fluid.in_dygraph_mode(), dygraph.enabled()]
    net = Net()
    sgd = fluid.optimizer.SGD(0.1, parameter_list=net.parameters())
    out["eager"] = [update(net(to_variable(x), to_variable(y)), sgd, net) for _ in range(5)]
    fluid.save_dygraph(net.state_dict(), os.path.join(folder, "eager"))
    trained = {parameter.name: parameter.numpy() for parameter in net.parameters()}
    out["eager_at_the_end"] = float(net(to_variable(x), to_variable(y)))
    net.set_dict(fluid.load_dygraph(os.path.join(folder, "static"))[0], use_structured_name=False)
    out["eager_from_static"] = float(net(to_variable(x), to_variable(y)))
    fluid.disable_dygraph()
    modes.append(fluid.in_dygraph_mode())

assert fluid.default_main_program() is main and len(main.global_block().ops) == ops
assert np.allclose(out["static"] + [out["eager_from_static"]], out["eager"][:4], rtol=1e-4)
fluid.set_program_state(main, trained)
out["static_from_eager"] = executor.run(test, feed, [cost])[0].item()
assert np.isclose(out["static_from_eager"], out["eager_at_the_end"], rtol=1e-4)
out["modes"] = [int(mode) for mode in modes]

report(out)
