"""Layers and parameters get their names, their order and their sharing from how they were made
and assigned.
"""

from tests.fluid.dygraph.helpers import (
    dygraph,
    fluid,
    layers,
    outcome,
    randn,
    report,
    rng,
    to_variable,
)

rng.seed(29)
out = {}


class MyRNNBlock2D(dygraph.Layer):
    def __init__(self, name_scope=None):
        super().__init__(name_scope)
        self.inner = dygraph.Linear(2, 2)
        self.gain = self.create_parameter([2], dtype="float64")
        self.shift = self.create_parameter([2], is_bias=True)
        self.named = dygraph.Linear(
            2, 2, param_attr=fluid.ParamAttr(name=self.full_name() + "_own"), bias_attr=False
        )
        self.again = self.inner


class Late(dygraph.Layer):
    def _build_once(self, x):
        self.weight = self.create_parameter([x.shape[1], 2])

    def forward(self, x):
        return layers.matmul(x, self.weight)


with dygraph.guard():
    block = MyRNNBlock2D()
    out["full_names"] = [
        layer.full_name() for layer in (block, MyRNNBlock2D(), MyRNNBlock2D("scope"))
    ]
    out["parameters"] = [
        [key, p.name, p.shape, str(p.dtype)] for key, p in block.named_parameters(prefix="top")
    ]
    out["own_parameters"] = [p.name for p in block.parameters(include_sublayers=False)]
    out["sublayers"] = [
        [key, layer.full_name()] for key, layer in block.named_sublayers(include_self=True)
    ]
    out["keys"], out["own_keys"] = (
        list(block.state_dict()),
        list(block.state_dict(include_sublayers=False)),
    )
    assert block.named.bias is None and isinstance(block.gain, fluid.framework.Parameter)
    assert isinstance(block.gain, fluid.Variable) and block.gain.persistable

    block.again = None
    del block.shift
    block.note = to_variable(randn(2))
    out["keys_after_edits"] = list(block.state_dict())
    out["array_for_parameter"] = outcome(lambda: setattr(block, "gain", randn(2)))
    out["name_used_twice"] = outcome(
        lambda: dygraph.Linear(2, 2, param_attr=block.named.weight.name)
    )

    late = Late()
    out["late_before"] = len(late.parameters())
    late(to_variable(randn(1, 5)))
    late(to_variable(randn(1, 5)))
    out["late_after"] = [[p.name, p.shape] for p in late.parameters()]

    with fluid.unique_name.guard("other_"):
        out["under_a_name_guard"] = dygraph.Linear(1, 1).weight.name

with dygraph.guard():
    out["in_a_new_guard"] = dygraph.Linear(1, 1).weight.name

report(out)
