"""A layer appends its own op through a LayerHelper, as the cells and layers written for earlier
versions do.
"""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    randn,
    report,
    rng,
    to_variable,
    update,
    weight_sizes,
)

rng.seed(11)
out = {}


class Affine(dygraph.Layer):
    def __init__(self, before, after):
        super().__init__()
        self.weight = self.create_parameter([before, after])
        self.bias = self.create_parameter([after], is_bias=True)

    def forward(self, x):
        product = self._helper.create_variable_for_type_inference(self._dtype)
        self._helper.append_op(
            type="mul",
            inputs={"X": x, "Y": self.weight},
            outputs={"Out": product},
            attrs={"x_num_col_dims": len(x.shape) - 1, "y_num_col_dims": 1},
        )
        helper = fluid.layer_helper.LayerHelper("affine_shift", act="tanh")
        total = helper.create_variable_for_type_inference(x.dtype)
        helper.append_op(
            type="elementwise_add",
            inputs={"X": [product], "Y": [self.bias]},
            outputs={"Out": [total]},
        )
        return helper.append_activation(total)


class Cell(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.affine = Affine(3 + 5, 5)

    def forward(self, x, state):
        state = self.affine(layers.concat([x, state[0]], axis=1))
        return state, [state]


with dygraph.guard():
    cell = fill(Cell())
    sgd = fluid.optimizer.SGD(0.3, parameter_list=cell.parameters())
    x, start = to_variable(randn(2, 4, 3)), to_variable(randn(2, 5))
    out["losses"] = []
    for _ in range(3):
        state = [start]
        for t in range(4):
            last, new = cell(x[:, t], state)
            state = layers.utils.map_structure(lambda a, b: (a + b) / 2, state, new)
        out["losses"].append(update(layers.mean(layers.square(last)), sgd, cell))
    assert out["losses"][-1] < out["losses"][0]
    out["weights"] = weight_sizes(cell)
    out["direct_op"] = fluid.core.ops.scale(start, "scale", 2.0, "bias", 1.0).numpy()

report(out)
