import numpy as np

from tests.fluid.differential import declare, differs

SIGNATURES = [
    "initializer",
    "param_attr",
    "input",
    "data",
    "Executor",
    "Executor.run",
    "program_guard",
    "name_scope",
    "device_guard",
    "require_version",
    "unique_name.generate",
    "unique_name.guard",
    "unique_name.switch",
    "Program.clone",
    "Program.to_string",
    "Program.block",
    "Program._prune",
    "Program._create_block",
    "Variable.astype",
    "layer_helper.LayerHelper.create_parameter",
    "layer_helper.LayerHelper.append_bias_op",
]


def arithmetic_with_numbers(fluid):
    x, ids = declare(fluid, -1, 3, lod=1), declare(fluid, 4, 1, dtype="int64")
    yield [x + 1, 2 + x, x - 0.5, 3 - x, x * 2, 0.5 * x, x / 4, -x, x**2, 2**x, 1 / x]
    yield [ids + 1, ids / 2, ids // 2, ids % 3, 6 / ids, ids * 2.0, x * np.float32(2)]
    yield [x < 1, x <= 1, x > 0.5, x >= 2, x == 0, x != 0, x.astype("int32"), x.astype(bool)]


def arithmetic_with_variables(fluid):
    x, row, batch = declare(fluid, -1, 3), declare(fluid, 3), declare(fluid, -1)
    yield [x + x, x - row, row * x, x / batch, x ** declare(fluid, 1), x + x.astype("int64")]
    yield [x < x, x == row, declare(fluid, 5, 3) + x, x + declare(fluid, 5, 3)]
    yield [declare(fluid, 2, 1, 3) * declare(fluid, 1, 4, 1), declare(fluid, -1, 1) * x]


def subscripts(fluid):
    x, i = declare(fluid, -1, 5, 6), declare(fluid, 1, dtype="int32")
    yield [x[0], x[-1], x[1:3], x[:, 2], x[:, 1:, :-2], x[:, :, -1], x[0, 1, 2], x[:], x[:, -3:]]
    yield [x[::-1], x[:, 0:5:2], x[:, 1:3, ::-1], x[:, 4:1:-1], x[i], x[:, i], x[:, 1:i, 2:4]]
    yield declare(fluid, -1, 4, lod=1)[:, 1:3]


def initializers(fluid):
    init = fluid.initializer
    for initializer in [
        init.Bilinear(),
        init.Constant(0.5),
        init.Uniform(-0.1, 0.2, seed=3),
        init.Uniform(diag_num=2, diag_step=3, diag_val=4.0),
        init.Normal(1.0, 2.0),
        init.TruncatedNormal(scale=0.02),
        init.Xavier(),
        init.Xavier(uniform=False, fan_in=3),
        init.MSRA(),
        init.MSRA(uniform=False),
        init.NumpyArrayInitializer(np.arange(96.0).reshape(2, 3, 4, 4)),
    ]:
        yield fluid.layers.create_parameter(
            [2, 3, 4, 4], "float32", default_initializer=initializer
        )
    yield fluid.layers.create_parameter([3], "float16")
    yield fluid.layers.create_parameter([3], "float16", is_bias=True)
    yield fluid.layers.create_parameter([3, 4], "float64", "named")


def seeds(fluid):
    fluid.default_startup_program().random_seed = 7
    fluid.default_main_program().random_seed = 9
    return fluid.layers.dropout(fluid.layers.fc(declare(fluid, -1, 3), 2), 0.5)


def parameter_attributes(fluid):
    x = declare(fluid, -1, 3)
    slow = fluid.ParamAttr(learning_rate=0.5, trainable=False, do_model_average=False)
    yield fluid.layers.fc(x, 3, param_attr=slow, bias_attr=slow)
    yield fluid.layers.fc(x, 3, param_attr="shared", bias_attr=False)
    yield fluid.layers.fc(x, 3, param_attr="shared", bias_attr=True)
    yield fluid.layers.fc([x, x], 3, param_attr=["first", fluid.initializer.Constant(1)])
    yield [parameter.name for parameter in fluid.default_main_program().all_parameters()]


def names_and_labels(fluid):
    x = declare(fluid, -1, 3)
    with fluid.unique_name.guard("inner/"), fluid.name_scope("a"), fluid.name_scope("b"):
        yield fluid.layers.fc(x, 2)
    with fluid.device_guard("cpu"):
        yield fluid.layers.fc(x, 2)
    program = fluid.default_main_program()
    with program._optimized_guard([x, "other"]):
        yield x + 1
        with program._lr_schedule_guard(is_with_opt=True):
            yield x + 2
    with program._backward_role_guard():
        yield x + 3


@differs("Fluid's copies forget do_model_average", (" unaveraged", ""))
def copies(fluid):
    x, unused = declare(fluid, -1, 3), declare(fluid, -1, 1)
    hidden = fluid.layers.dropout(fluid.layers.batch_norm(fluid.layers.fc(x, 2)), 0.5)
    out = fluid.layers.fc(hidden, 1)
    loss = fluid.layers.mean(out + unused)
    program = fluid.default_main_program()
    yield [program.clone(), program.clone(for_test=True), program._prune(out)]
    yield program._prune_with_input([hidden.name], [loss])


def custom_layer(fluid):
    x = declare(fluid, -1, 3)
    helper = fluid.layer_helper.LayerHelper("mine", input=x, act="tanh", param_attr="w")
    weight = helper.create_parameter(helper.param_attr, [3, 2], helper.input_dtype())
    out = helper.create_variable_for_type_inference(x.dtype)
    attrs = {"x_num_col_dims": 1, "not_registered": 2}
    helper.append_op(type="mul", inputs={"X": x, "Y": [weight]}, outputs={"Out": out}, attrs=attrs)
    return helper.append_activation(helper.append_bias_op(out))
