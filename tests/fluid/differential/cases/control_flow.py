from tests.fluid.differential import declare

_NAMES = """
    While Switch increment array_write create_array less_than less_equal greater_than greater_equal
    equal not_equal array_read array_length cond IfElse DynamicRNN StaticRNN Print is_empty case
    reorder_lod_tensor_by_rank switch_case while_loop StaticRNN.memory StaticRNN.step_input
    StaticRNN.step_output StaticRNN.update_memory DynamicRNN.memory DynamicRNN.step_input
    DynamicRNN.static_input DynamicRNN.update_memory IfElse.input Switch.case
"""
SIGNATURES = [f"layers.{name}" for name in _NAMES.split()]


def _number(fluid, value, dtype="int64"):
    return fluid.layers.fill_constant([1], dtype, value)


def comparisons(fluid):
    layers, x, y = fluid.layers, declare(fluid, -1, 3, lod=1), declare(fluid, 3)
    for name in ["less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal"]:
        yield getattr(layers, name)(x, y)
    flag = layers.is_empty(x)
    yield [layers.is_empty(y, flag), layers.less_than(y, y, True, layers.create_tensor("bool"))]
    yield [layers.increment(_number(fluid, 1)), layers.increment(_number(fluid, 1), 2, False)]
    yield [layers.Print(x), layers.Print(y, 2, "y", 5, False, print_phase="forward")]


def arrays(fluid):
    layers, x, i = fluid.layers, declare(fluid, -1, 3, lod=1), _number(fluid, 0)
    first, second = layers.array_write(x, i), layers.create_array("float32")
    yield [first, layers.array_write(x, i, second), layers.create_array("int64")]
    yield [layers.array_read(first, i), layers.array_length(second)]
    yield layers.tensor_array_to_tensor(first, 0, use_stack=True)[0]


def rank_tables(fluid):
    flow, x = fluid.layers.control_flow, declare(fluid, -1, 3, lod=2)
    table = flow.lod_rank_table(x, 1)
    steps = flow.lod_tensor_to_array(x, table)
    yield [flow.max_sequence_len(table), steps, flow.array_to_lod_tensor(steps, table)]
    yield [
        flow.reorder_lod_tensor_by_rank(x, table),
        flow.shrink_memory(x, _number(fluid, 0), table),
    ]
    mask = declare(fluid, -1, 1, dtype="bool")
    yield flow.merge_lod_tensor(*flow.split_lod_tensor(x, mask), x, mask)


def loop(fluid):
    layers, x, i, n = fluid.layers, declare(fluid, -1, 3), _number(fluid, 0), _number(fluid, 4)
    states, running = layers.array_write(x, i), layers.less_than(i, n)
    with layers.While(running, is_test=True).block():
        state = layers.fc(layers.array_read(states, i), 3)
        layers.array_write(state, layers.increment(i), states)
        layers.less_than(i, n, cond=running)
    return layers.array_read(states, n)


def functional_loop(fluid):
    n = _number(fluid, 4)
    return fluid.layers.while_loop(
        lambda i, xs: i < n,
        lambda i, xs: (i + 1, [xs[0] * 2, xs[0] + xs[1]]),
        [_number(fluid, 0), [declare(fluid, 2), declare(fluid, 2)]],
    )


def branches(fluid):
    layers, x, p, q = (
        fluid.layers,
        declare(fluid, -1, 3),
        *(_number(fluid, 1, "bool") for _ in "pq"),
    )
    yield layers.cond(p, lambda: (x + 1, [x]), lambda: (x * 2, [layers.fc(x, 3)]))
    yield layers.cond(p, lambda: layers.assign(x + 1, x) and None)
    yield layers.case([(p, lambda: x + 1), (q, lambda: x + 2)], lambda: x + 3)
    yield layers.case([(p, lambda: x + 1), (q, lambda: x + 2)])


def indexed_branches(fluid):
    layers, x, i = fluid.layers, declare(fluid, 3), _number(fluid, 1, "int32")
    yield layers.switch_case(i, {4: lambda: x + 4, 1: lambda: x + 1, 2: lambda: x + 2})
    yield layers.switch_case(_number(fluid, 0), [lambda: x + 1, lambda: x + 2], lambda: x)


def switch(fluid):
    layers, step = fluid.layers, declare(fluid, 1)
    rate = layers.create_global_var([1], 0.0, "float32", True, name="rate")
    with layers.Switch() as choice:
        for bound in (1, 2, 3):
            with choice.case(step < bound):
                layers.assign(step * bound, rate)
        with choice.default():
            layers.assign(step, rate)
    return rate


def if_else(fluid):
    x, choice = declare(fluid, -1, 3), fluid.layers.IfElse(declare(fluid, -1, 1, dtype="bool"))
    with choice.true_block():
        choice.output(fluid.layers.fc(choice.input(x), 2), choice.input(x))
    with choice.false_block():
        choice.output(fluid.layers.fc(choice.input(x), 2), choice.input(x) * 2)
    return choice()


def static_rnn(fluid):
    layers, x, first = fluid.layers, declare(fluid, 5, -1, 3), declare(fluid, -1, 4)
    rnn = layers.StaticRNN()
    with rnn.step():
        item = rnn.step_input(x)
        hidden, total = rnn.memory(first), rnn.memory(shape=[-1, 3], batch_ref=x, init_value=1.0)
        new = layers.fc([item, hidden], 4, act="tanh")
        rnn.update_memory(total, total + item)
        rnn.update_memory(hidden, new)
        rnn.output(new, total)
    return rnn()


def dynamic_rnn(fluid):
    layers, x, context = fluid.layers, declare(fluid, -1, 3, lod=1), declare(fluid, -1, 2, lod=1)
    first, rnn = declare(fluid, -1, 4), layers.DynamicRNN()
    with rnn.block():
        item, summary = rnn.step_input(x), layers.sequence_pool(rnn.static_input(context), "sum")
        hidden, total = rnn.memory(first, need_reorder=True), rnn.memory(shape=[3], value=0.5)
        new = layers.fc([item, summary, hidden], 4, act="tanh")
        rnn.update_memory(hidden, new)
        rnn.update_memory(total, total + rnn.step_input(x))
        rnn.output(new, total)
    return rnn()
