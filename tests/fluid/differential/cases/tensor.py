import numpy as np

from tests.fluid.differential import declare, differs

SIGNATURES = ["layers.tensor", "layers.ops", "layers.data"]


def declarations(fluid):
    layers = fluid.layers
    yield [layers.data("a", [3]), layers.data("b", [None, 3]), layers.data("c", [2, -1])]
    yield layers.data("d", [1], dtype="int64", lod_level=2, stop_gradient=False)
    yield [layers.data("e", [3], False), fluid.data("f", [None, 2], np.float64, 1)]
    yield [layers.create_tensor("int32"), layers.create_tensor("float32", "kept", True)]
    yield layers.create_global_var([2], 1.5, "float32", persistable=True, name="rate")
    yield layers.create_global_var([1], 0, "int64", force_cpu=True)
    yield layers.create_parameter([2], "float32", attr=fluid.ParamAttr("p"), is_bias=True)


def constants(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 3, lod=1)
    size, sizes = declare(fluid, 1, dtype="int64"), declare(fluid, 2, dtype="int32")
    yield [layers.fill_constant([2, 3], "float32", 0.1), layers.fill_constant([1], "bool", True)]
    yield layers.fill_constant([1], "int64", 2**40 + 1, force_cpu=True)
    yield [layers.fill_constant([size, 3], "int32", 2), layers.fill_constant(sizes, "float64", 1)]
    yield layers.fill_constant([2], "float32", declare(fluid, 1))
    yield layers.fill_constant([2], "float32", 3, out=layers.create_tensor("float32"))
    yield layers.fill_constant_batch_size_like(x, [-1, 5], "int64", 7)
    yield layers.fill_constant_batch_size_like(x, [2, 1], "float32", 7, 1, 1)
    yield layers.fill_constant_batch_size_like(x, [2, 1], "float32", 7, 0, 1)
    yield [layers.ones([2], "int32"), layers.zeros([2, 1], "float32"), layers.full([2], 3.0)]
    yield [layers.zeros_like(x), layers.ones_like(x), layers.full_like(x, 2.0, dtype="float32")]
    yield [layers.eye(2), layers.eye(2, 3, [4, 2], "int32"), layers.diag(declare(fluid, 3))]
    yield [layers.assign(np.ones((2, 2), kind)) for kind in ("float32", "int32", "int64", "bool")]


def ranges(fluid):
    layers = fluid.layers
    yield layers.range(0, 10, 2, "int32")
    yield layers.range(0, declare(fluid, 1, dtype="int32"), 1, "int64")
    yield [layers.arange(1, 2, 0.5), layers.linspace(0, 1, 5, "float32")]


def joining(fluid):
    layers, x, dense = fluid.layers, declare(fluid, -1, 3, lod=1), declare(fluid, 4, 3)
    yield [layers.concat([x, x]), layers.concat([x, x], 1), layers.concat([dense, dense], -2, "c")]
    yield [layers.concat([x, dense], 1), layers.concat([dense, x], 1), layers.concat([dense, x])]
    yield layers.concat([x, x], declare(fluid, 1, dtype="int32"))
    yield [layers.sums([x, x]), layers.sums([dense, dense], out=dense), layers.cast(x, "int64")]
    yield [layers.assign(x), layers.assign(x, layers.create_tensor("float32"))]


@differs("Fluid declares no shape", (r"(arg_max_1.tmp_0 INT64)\[\]", r"\1[1]"))
def matrices_and_order(fluid):
    layers, x = fluid.layers, declare(fluid, -1, 3, 4, lod=1)
    yield [layers.argmax(x, 1), layers.argmin(x), layers.argmax(declare(fluid, 3), -1)]
    yield [layers.argsort(x, descending=True), layers.reverse(x, 1), layers.reverse(x, [0, 2])]
    yield [layers.tril(x, 1), layers.triu(x, name="upper"), layers.trace(x, 0, 1, 2)]
    yield layers.kron(x, declare(fluid, 2, 2))


@differs("Fluid declares floats, but computes booleans", ("(is(inf|nan)_0.tmp_0) FP32", r"\1 BOOL"))
def finiteness(fluid):
    x = declare(fluid, -1, 3)
    return [fluid.layers.has_inf(x), fluid.layers.has_nan(x), fluid.layers.isfinite(x)]


def unary(fluid):
    x = declare(fluid, -1, 3, lod=1)
    names = """
        abs acos asin atan ceil cos cumsum erf exp floor gelu hard_shrink logsigmoid reciprocal
        round rsqrt sigmoid sin softplus softshrink softsign sqrt square tanh tanh_shrink
        thresholded_relu log log1p relu relu6 brelu leaky_relu soft_relu elu selu stanh pow
        hard_sigmoid swish hard_swish mish sign
    """
    yield from (getattr(fluid.layers, name)(x) for name in names.split())
    yield [fluid.layers.softshrink(x, 0.2), fluid.layers.hard_shrink(x, 0.2)]
    yield [fluid.layers.cumsum(x, 0, True, True), fluid.layers.thresholded_relu(x, 2.0)]
    yield [fluid.layers.gelu(x, True), fluid.layers.tanh(x, name="named")]
