"""Backward passes. Each case returns a loss, which `tests/fluid/losses.py` also trains."""

from tests.fluid.differential import differs

SIGNATURES = ["backward", "layers.py_func"]


def _data(fluid, *shape, name="x", dtype="float32", lod=0):
    return fluid.data(name, shape, dtype, lod)


def _descend(fluid, out, **options):
    loss = fluid.layers.reduce_mean(fluid.layers.square(out))
    fluid.optimizer.SGD(0.1).minimize(loss, **options)
    return loss


def convolutional(fluid):
    layers = fluid.layers
    hidden = layers.batch_norm(layers.conv2d(_data(fluid, -1, 2, 6, 6), 3, 3), act="relu")
    hidden = layers.batch_norm(layers.pool2d(hidden, 2, "avg", 2), use_global_stats=True)
    label = _data(fluid, -1, 1, name="label", dtype="int64")
    return _descend(fluid, layers.softmax_with_cross_entropy(layers.fc(hidden, 3), label))


def shared_and_unused(fluid):
    layers, x = fluid.layers, _data(fluid, -1, 4)
    hidden = layers.fc(layers.fc(x, 4, param_attr="shared", act="tanh"), 4, param_attr="shared")
    left, _, right = layers.split(hidden * hidden + hidden, [1, 2, 1], dim=1)
    layers.fc(x, 2)
    return _descend(fluid, layers.sums([left, right, left]))


def rules_with_attributes(fluid):
    layers = fluid.layers
    hidden = layers.scale(layers.fc(_data(fluid, -1, 4), 4), 0.5, 1.0, bias_after_scale=False)
    hidden = layers.cumsum(hidden, axis=1, exclusive=True) + layers.sign(hidden)
    hidden = layers.cast(layers.cast(hidden, "float64"), "float32")
    values, _ = layers.topk(layers.reverse(layers.assign(hidden), 1), 2)
    values.stop_gradient = False
    return _descend(fluid, layers.concat([values, _data(fluid, -1, 1, name="y")], 1))


def stopped_and_frozen(fluid):
    layers, x = fluid.layers, _data(fluid, -1, 4)
    stopped, listed = layers.fc(x, 4), layers.fc(x, 4)
    stopped.stop_gradient = True
    frozen = layers.fc(layers.fc(x, 4), 4, param_attr=fluid.ParamAttr(trainable=False))
    chosen = ["fc_0.w_0", "fc_1.w_0", "fc_2.w_0", "fc_3.w_0", "fc_3.b_0"]
    return _descend(fluid, stopped * listed + frozen, parameter_list=chosen, no_grad_set={listed})


@differs("Fluid leaves the clip in a clone for testing", (r"min=-0.01", r"\g<0> op_role=1"))
def error_clip(fluid):
    hidden = fluid.layers.fc(_data(fluid, -1, 4), 4)
    hidden._set_error_clip(fluid.clip.ErrorClipByValue(0.01))
    return _descend(fluid, fluid.layers.fc(hidden, 2) + fluid.layers.fc(hidden, 2))


def sparse_and_ragged(fluid):
    layers = fluid.layers
    pooled = []
    for name in "left", "right":
        ids = _data(fluid, -1, 1, name=name, dtype="int64", lod=1)
        rows = layers.embedding(ids, [5, 4], is_sparse=True, param_attr="table")
        pooled.append(layers.sequence_pool(layers.sequence_conv(rows, 3), "max"))
    return _descend(fluid, pooled[0] - pooled[1])


@differs("Fluid declares no dtype for a shape", (r"_shape BOOL", "_shape INT32"))
def gradient_penalty(fluid):
    layers, x = fluid.layers, _data(fluid, -1, 4)
    x.stop_gradient = False
    score = layers.fc(layers.square(layers.fc(x, 5, act="leaky_relu")), 1)
    (slope,) = fluid.gradients(score, x)
    return _descend(fluid, layers.reduce_sum(layers.square(slope), 1, keep_dim=True) + score)


def branches(fluid):
    layers = fluid.layers
    hidden = layers.fc(_data(fluid, -1, 4), 4)
    positive = layers.reduce_sum(_data(fluid, -1, 4, name="y")) > 0
    chosen = layers.cond(positive, lambda: layers.fc(hidden, 4), lambda: layers.square(hidden))
    return _descend(fluid, chosen)


_UNUSED_GRADIENTS = differs(
    "Fluid declares a gradient for all that a branch's optimizer reads",
    (r"  var (\S+_(acc|moment\d)_0|learning_rate_\d|x|ids|\S+norm_0.tmp_[01])@GRAD\n", ""),
)


@_UNUSED_GRADIENTS
def optimizers_in_branches(fluid):
    layers, optimizers = fluid.layers, fluid.optimizer
    hidden = layers.fc(_data(fluid, -1, 4), 4, act="tanh")
    outer = layers.reduce_mean(layers.square(hidden))

    def descend_inner():
        loss = layers.reduce_mean(layers.square(layers.fc(hidden, 2)))
        optimizers.Adam(0.1).minimize(loss)
        return loss

    def descend_outer():
        optimizers.SGD(0.3, regularization=fluid.regularizer.L2Decay(0.1)).minimize(outer)
        return outer

    positive = layers.reduce_sum(_data(fluid, -1, 4, name="y")) > 0
    return layers.cond(positive, descend_inner, descend_outer)


@_UNUSED_GRADIENTS
@differs("Fluid computes a gradient that is stopped", (r"X@GRAD=x@GRAD ", ""))
def optimizers_in_nested_branches(fluid):
    layers, ids = fluid.layers, _data(fluid, -1, 1, name="ids", dtype="int64", lod=1)
    words = layers.fc(layers.embedding(ids, [3, 4], is_sparse=True), 4, act="tanh")
    last, x = layers.sequence_last_step(words), _data(fluid, -1, 4)

    def head(features):
        return layers.fc(features, 2, param_attr="head", bias_attr=False)

    def training_on(features):
        def branch():
            _descend(fluid, head(features))

        return branch

    watched, total = layers.reduce_sum(layers.square(head(last))), layers.reduce_sum(x)
    choices = [(total > -0.5, training_on(last)), (total > -2, training_on(x))]
    layers.case(choices, training_on(x * 2))
    return watched


def _two_players(fluid, place):
    """The second backward pass goes through layers that the first optimizer has just changed."""
    layers, image = fluid.layers, _data(fluid, -1, 2, 4, 4)
    forged = layers.conv2d(image, 2, 1, param_attr="forger", bias_attr=False, act="tanh")
    seen = layers.layer_norm(layers.batch_norm(layers.conv2d(forged, 3, 3), act="relu"))
    score = layers.fc(seen, 2)
    names = [p.name for p in fluid.default_main_program().all_parameters() if p.trainable]
    losses = [layers.reduce_mean(layers.square(score - target)) for target in (0.0, 1.0)]

    def turn(loss, trained):
        def descend():
            fluid.optimizer.SGD(0.3).minimize(loss, parameter_list=trained)

        place(descend, loss)

    turn(losses[0], [name for name in names if name != "forger"])
    turn(losses[1], ["forger"])
    return losses[1]


def optimizers_in_turn(fluid):
    return _two_players(fluid, lambda descend, loss: descend())


@_UNUSED_GRADIENTS
def optimizers_in_turn_in_branches(fluid):
    return _two_players(fluid, lambda descend, loss: fluid.layers.cond(loss > 0, descend))


def loop_over_an_array(fluid):
    layers = fluid.layers
    index, end = layers.fill_constant([1], "int64", 0), layers.fill_constant([1], "int64", 3)
    states = layers.array_write(layers.fc(_data(fluid, -1, 4), 4), index)
    going = layers.less_than(index, end)
    with layers.While(going).block():
        state = layers.fc(layers.array_read(states, index), 4, act="tanh")
        layers.array_write(state, layers.increment(index), states)
        layers.less_than(index, end, cond=going)
    return _descend(fluid, layers.array_read(states, index))


def static_rnn(fluid):
    layers, rnn = fluid.layers, fluid.layers.StaticRNN()
    steps = layers.transpose(layers.fc(_data(fluid, -1, 3, 4), 4, num_flatten_dims=2), [1, 0, 2])
    with rnn.step():
        step = rnn.step_input(steps)
        before = rnn.memory(shape=[-1, 4], batch_ref=step)
        after = layers.fc([step, before], 4, act="tanh")
        rnn.update_memory(before, after)
        rnn.step_output(after)
    return _descend(fluid, rnn())


def dynamic_rnn(fluid):
    layers, rnn = fluid.layers, fluid.layers.DynamicRNN()
    rows = layers.fc(_data(fluid, -1, 4, lod=1), 4)
    context = layers.sequence_pool(rows, "average")
    with rnn.block():
        step, fixed = rnn.step_input(rows), rnn.static_input(context)
        before = rnn.memory(context, need_reorder=True)
        after = layers.fc([step, before, fixed], 4, act="tanh")
        rnn.update_memory(before, after)
        rnn.output(after)
    return _descend(fluid, layers.sequence_last_step(rnn()))


@differs("Fluid leaves the clip in a clone for testing", (r"min=-0.01", r"\g<0> op_role=1"))
@differs(
    "Fluid adds zeros for the gradient that is stopped",
    (r"  (fill_zeros_like X=|sum X=|var )array_read_0.tmp_0.*@RENAME@.*\n", ""),
    (r"(array_read_0.tmp_0@GRAD)@RENAME@block1@0", r"\1"),
)
def limits_inside_a_loop(fluid):
    layers, rnn = fluid.layers, fluid.layers.DynamicRNN()
    rows = layers.fc(_data(fluid, -1, 4, lod=1), 4)
    with rnn.block():
        step, before = rnn.step_input(rows), rnn.memory(shape=[4])
        gate, clipped = layers.tanh(step), layers.fc([step, before], 4)
        gate.stop_gradient = True
        clipped._set_error_clip(fluid.clip.ErrorClipByValue(0.01))
        rnn.update_memory(before, clipped * gate)
        rnn.output(clipped + gate)
    return _descend(fluid, rnn())


def rows_split_between_branches(fluid):
    layers = fluid.layers
    hidden = layers.fc(_data(fluid, -1, 4), 4)
    choice = layers.IfElse(_data(fluid, -1, 1, name="y") > 0)
    with choice.true_block():
        choice.output(layers.fc(choice.input(hidden), 2))
    with choice.false_block():
        choice.output(layers.fc(choice.input(hidden), 2, act="tanh"))
    return _descend(fluid, choice()[0])
