"""to_variable keeps each NumPy dtype, and set_value replaces a value of the same shape and
dtype.
"""

import numpy as np

from tests.fluid.dygraph.helpers import (
    dygraph,
    fill,
    fluid,
    layers,
    outcome,
    randn,
    report,
    rng,
    to_variable,
    update,
)

rng.seed(95)
out = {}


with dygraph.guard():
    for dtype in ("float32", "float64", "float16", "int64", "int32", "uint8", "bool"):
        x = to_variable(np.arange(6).reshape(2, 3).T.astype(dtype))
        assert isinstance(x.shape, list) and to_variable(x) is x
        out[dtype] = [x.shape, str(x.dtype), str(x.numpy().dtype), x.numpy().astype("float64")]
    out["large_integer"] = str((to_variable(np.int64([2**40 + 1])) + 1).numpy()[0])
    out["double_precision"] = (
        (to_variable(np.float64([1 + 1e-12])) - to_variable(np.float64([1]))) * 1e12
    ).numpy()
    out["name"] = to_variable(randn(1), name="mine").name
    out["no_axes"] = to_variable(np.array(3.0, "float32")).shape
    x = to_variable(np.float32([2.75]))
    out["conversions"] = [float(x), int(x), "%.1f" % x, len(x), "abc"[x.astype("int64")]]
    out["astype"] = [str(x.astype(dtype).numpy().dtype) for dtype in ("int32", "float64", np.int64)]

    net, inputs, values = fill(dygraph.Linear(3, 2)), to_variable(randn(2, 3)), randn(3, 2)
    weight, copy = net.weight, net.weight.detach()
    before = weight.numpy()
    weight.set_value(values)
    assert net.weight is weight and np.array_equal(weight.numpy(), values)
    assert np.array_equal(copy.numpy(), before) and not np.array_equal(before, values)
    weight.numpy()[0] = 100
    values[1] = 100
    net.bias.set_value(net.bias * 2 + 1)
    out["after_set_value"] = net(inputs).numpy()
    out["through_the_tensor"] = np.array(weight.value().get_tensor())
    out["wrong_shape"] = outcome(lambda: weight.set_value(randn(2, 3)))
    out["wrong_dtype"] = outcome(lambda: weight.set_value(np.zeros([3, 2], "float64")))

    wide = dygraph.Linear(3, 1, dtype="float64")
    wide.weight.set_value(rng.randn(3, 1))
    sgd = fluid.optimizer.SGD(0.1, parameter_list=wide.parameters())
    doubles = to_variable(rng.randn(4, 3))
    out["float64_losses"] = [
        update(layers.mean(layers.square(wide(doubles))), sgd, wide) for _ in range(3)
    ]
    out["float64_weight"] = str(wide.weight.numpy().dtype)

report(out)
