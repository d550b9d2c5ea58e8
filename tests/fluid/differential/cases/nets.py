from tests.fluid.differential import declare

SIGNATURES = ["nets"]


def convolutional(fluid):
    nets, x = fluid.nets, declare(fluid, -1, 3, 16, 16)
    yield nets.simple_img_conv_pool(x, 4, 5, 2, 2, act="relu")
    yield nets.simple_img_conv_pool(x, 6, 3, 3, 1, 1, "avg", False, 2, 1, 2, 3, "w", "b")
    yield nets.img_conv_group(x, [4, 5], 2, 1, [3, 1], "relu", None, [True, False], [0.3, 0.1], 2)
    yield nets.sequence_conv_pool(declare(fluid, -1, 6, lod=1), 4, 3, act="tanh", pool_type="sqrt")


def attention(fluid):
    queries, keys = declare(fluid, -1, 5, 8), declare(fluid, -1, 7, 8)
    yield fluid.nets.glu(queries)
    yield fluid.nets.scaled_dot_product_attention(queries, keys, keys)
    yield fluid.nets.scaled_dot_product_attention(queries, keys, declare(fluid, -1, 7, 6), 2, 0.1)
