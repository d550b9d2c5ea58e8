"""Small models, built with layers, that the runtime's and the converters' tests share."""

import numpy as np

import fluidjax
from fluidjax import fluid

TABLE = np.arange(1000, dtype="float32")[:, None]
# Each id fits 32 bits, and no product does: 5000150007 and 9000270008.
CROSS = {"user": np.int64([[50000], [90000]]), "item": np.int64([[7], [8]])}
ROWS = [7, 8]


def inference(network, **params):
    """A model of the variable that `network` returns, and of those that it declares as data."""
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        output = network()
    main.set_interface([v.name for v in main.list_vars() if v.is_data], [output.name])
    fluid.Executor().run(startup, scope=scope)
    weights = {p.name: np.array(scope.find_var(p.name).get_tensor()) for p in main.all_parameters()}
    return fluidjax.Model(main, weights | params)


def cross():
    return fluid.data("user", [None, 1], "int64") * 100003 + fluid.data("item", [None, 1], "int64")


def row_of(ids, **options):
    table = fluid.ParamAttr("table", fluid.initializer.NumpyArrayInitializer(TABLE))
    return fluid.layers.embedding(ids, TABLE.shape, param_attr=table, **options)


def is_high():
    return row_of(fluid.data("ids", [None, 1], "int64")) > 500


def dropping():
    return fluid.layers.dropout(fluid.data("x", [None, 64]), 0.5, seed=3)


def flattening():
    return fluid.layers.fc(fluid.layers.reshape(fluid.data("x", [None, 3, 8, 8]), [-1, 192]), 2)
