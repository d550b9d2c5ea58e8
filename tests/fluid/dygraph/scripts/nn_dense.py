"""The remaining layers of dygraph.nn give their outputs and gradients, and hooks wrap a layer."""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    gradient_sizes,
    ints,
    layers,
    leaf,
    randn,
    report,
    rng,
    size,
    to_variable,
)

rng.seed(3)
out = {}

with dygraph.guard():
    edges = np.int32([[[1, 2], [1, 3], [2, 4], [0, 0]]] * 2)
    for name, layer, shapes in [
        ("bilinear", dygraph.BilinearTensorProduct(3, 2, 4, act="tanh"), [(5, 3), (5, 2)]),
        ("gru", dygraph.GRUUnit(12), [(2, 12), (2, 4)]),
        ("gru_relu", dygraph.GRUUnit(12, activation="relu", origin_mode=True), [(2, 12), (2, 4)]),
        ("prelu_all", dygraph.PRelu("all"), [(2, 3, 2, 2)]),
        ("prelu_channel", dygraph.PRelu("channel", 3), [(2, 3, 2, 2)]),
        ("prelu_element", dygraph.PRelu("element", input_shape=[2, 3, 2, 2]), [(2, 3, 2, 2)]),
        ("linear_deep", dygraph.Linear(3, 2, act="softmax"), [(2, 4, 3)]),
    ]:
        xs = [leaf(randn(*shape)) for shape in shapes]
        ys = layers.utils.flatten(fill(layer)(*xs))
        layers.reduce_sum(ys[0] * to_variable(randn(*ys[0].shape))).backward()
        out[name] = [[size(y.numpy()) for y in ys], [size(x.gradient()) for x in xs]]
        out[name] += [gradient_sizes(layer), [[p.name, p.shape] for p in layer.parameters()]]

    tree = fill(dygraph.TreeConv(3, 2, 1, bias_attr=fluid.ParamAttr()))
    out["tree"] = [
        list(tree.state_dict()),
        size(tree(leaf(randn(2, 4, 3)), to_variable(edges)).numpy()),
    ]
    nce = dygraph.NCE(7, 3, bias_attr=fluid.ParamAttr(), num_neg_samples=2, seed=1)
    cost = nce(leaf(randn(4, 3)), to_variable(ints(7, 4, 1)))
    cost.backward()
    out["nce"] = [cost.shape, [[p.name, p.gradient().shape] for p in nce.parameters()]]
    for reduction in "none", "mean":
        loss = dygraph.NLLLoss(reduction=reduction)(
            leaf(randn(2, 3, 4)), to_variable(ints(3, 2, 4))
        )
        out["nll_" + reduction] = loss.numpy()

    linear, x = fill(dygraph.Linear(2, 2)), to_variable(randn(1, 2))
    before = linear.register_forward_pre_hook(lambda layer, inputs: inputs[0] * 2)
    after = linear.register_forward_post_hook(lambda layer, inputs, y: y + inputs[0])
    out["hooks"] = [linear(x).numpy()]
    for handle in before, after:
        handle.remove()
        out["hooks"].append(linear(x).numpy())

report(out)
