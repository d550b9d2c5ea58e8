"""Loops, branches, tensor arrays and beam search, as Fluid's layers build them."""

import numpy as np

from tests.recorder import Op, Steps, case


def trained(fluid, output, *fetches):
    loss = fluid.layers.mean(fluid.layers.square(output))
    fluid.optimizer.SGD(0.5).minimize(loss)
    return [loss, *fetches]


def counter(layers, value):
    constant = layers.fill_constant([1], "int64", value)
    constant.stop_gradient = True
    return constant


@case
def dynamic_rnn(draw):
    def build(fluid):
        layers = fluid.layers
        words, context = (fluid.data(name, [None, 3], lod_level=1) for name in ("words", "context"))
        boot, context = layers.fc(fluid.data("boot", [None, 3]), 4), layers.fc(context, 2)
        rnn = layers.DynamicRNN()
        with rnn.block():
            word, seen = rnn.step_input(words), rnn.static_input(context)
            memory, total = rnn.memory(boot, need_reorder=True), rnn.memory(shape=[4], value=0.5)
            hidden = layers.fc([word, memory, layers.sequence_pool(seen, "sum")], 4, act="tanh")
            rnn.update_memory(memory, hidden)
            rnn.update_memory(total, total + hidden)
            rnn.output(hidden * total)
        output = rnn()
        return trained(fluid, output, output)

    def feed(lengths):
        context = draw.sequences([2, 1, 3], 3)
        return {"words": draw.sequences(lengths, 3), "context": context, "boot": draw.floats(3, 3)}

    yield Steps(build, [feed([2, 4, 1]), feed([3, 3, 5])])


@case
def nested_sequences(draw):
    def build(fluid):
        layers = fluid.layers
        rnn = layers.DynamicRNN()
        paragraphs = layers.fc(fluid.data("x", [None, 3], lod_level=2), 2)
        with rnn.block():
            sentence = rnn.step_input(paragraphs)
            rnn.output(layers.tanh(sentence), layers.sequence_pool(sentence, "sum"))
        words, sentences = rnn()
        return trained(fluid, sentences, words, sentences)

    yield Steps(build, [{"x": draw.ragged(draw.floats(11, 3), [1, 3, 2], [2, 1, 3, 1, 2, 2])}])


@case
def counted_loop(draw):
    def build(fluid):
        layers = fluid.layers
        i, turns = counter(layers, 0), counter(layers, 3)
        array = layers.array_write(layers.fc(fluid.data("x", [None, 3]), 3), i)
        running, outputs = layers.less_than(i, turns), layers.create_array("float32")
        with layers.While(running).block():
            hidden = layers.fc(layers.array_read(array, i), 3, act="tanh")
            layers.array_write(hidden, i, outputs)
            layers.array_write(hidden, layers.increment(i), array)
            layers.less_than(i, turns, cond=running)
        stacked, sizes = layers.tensor_array_to_tensor(outputs, axis=1, use_stack=True)
        return trained(fluid, stacked, stacked, sizes, layers.array_length(array))

    yield Steps(build, [{"x": draw.floats(2, 3)} for _ in range(2)])


@case
def loop_until_large(draw):
    def build(fluid):
        layers = fluid.layers
        i, limit = counter(layers, 0), layers.fill_constant([1], "float32", 40)
        x = layers.abs(fluid.data("x", [2, 3]))
        array, running = layers.array_write(x, i), layers.less_than(layers.reduce_sum(x), limit)
        with layers.While(running).block():
            doubled = layers.array_read(array, i) * 2
            layers.array_write(doubled, layers.increment(i), array)
            layers.less_than(layers.reduce_sum(doubled), limit, cond=running)
        return [layers.tensor_array_to_tensor(array, axis=0)[0], i]

    yield Steps(build, [{"x": draw.floats(2, 3) * scale} for scale in (1, 5, 100)])


@case
def static_rnn(draw):
    def build(fluid):
        layers, x = fluid.layers, fluid.layers.fc(fluid.data("x", [4, 2, 3]), 3, 2)
        rnn = layers.StaticRNN()
        with rnn.step():
            step = rnn.step_input(x)
            memory = rnn.memory(shape=[-1, 3], batch_ref=step)
            hidden = layers.fc([step, memory], 3, act="tanh")
            rnn.update_memory(memory, hidden)
            rnn.output(hidden)
        return trained(fluid, rnn())

    yield Steps(build, [{"x": draw.floats(4, 2, 3)} for _ in range(2)])


@case
def branches(draw):
    def build(fluid):
        layers, flag = fluid.layers, fluid.data("flag", [1], "bool")
        x = layers.fc(fluid.data("x", [None, 3]), 3)
        return trained(fluid, layers.cond(flag, lambda: layers.fc(x, 3), lambda: layers.tanh(x)))

    def build_uneven(fluid):
        layers, flag, x = fluid.layers, fluid.data("flag", [1], "bool"), fluid.data("x", [None, 3])
        return [layers.cond(flag, lambda: layers.concat([x, x]), lambda: x * 2)]

    feeds = [{"x": draw.floats(2, 3), "flag": np.array([flag])} for flag in (True, False)]
    yield Steps(build, feeds)
    yield Steps(build_uneven, feeds)


@case
def if_else(draw):
    def build(fluid):
        layers, x = fluid.layers, fluid.layers.fc(fluid.data("x", [None, 3]), 2)
        split = layers.IfElse(fluid.data("mask", [None, 1], "bool"))
        with split.true_block():
            split.output(layers.fc(split.input(x), 2))
        with split.false_block():
            split.output(layers.exp(split.input(x)))
        (merged,) = split()
        return trained(fluid, merged, merged)

    masks = np.array([[1, 0, 0, 1], [0, 1, 1, 1]], bool)[..., None]
    yield Steps(build, [{"x": draw.floats(4, 3), "mask": mask} for mask in masks])
    x, mask = draw.sequences([2, 1, 3], 2), np.array([[True], [False], [True]])
    yield Op("split_lod_tensor", X=x, Mask=mask, level=0, outputs="OutTrue OutFalse")
    sides = {"InTrue": draw.sequences([2, 3], 2), "InFalse": draw.sequences([1], 2)}
    yield Op("merge_lod_tensor", X=x, Mask=mask, level=0, **sides)
    yield Op("merge_lod_tensor_infer", X=x, Mask=mask, level=0, **sides)


@case
def beams(draw):
    ids, parents = draw.ints(4, 2, 3), draw.ints(4, 2, 3, high=3)
    yield Op("gather_tree", Ids=ids, Parents=parents)

    def build(fluid):
        layers, table = fluid.layers, fluid.data("table", [6, 6])
        ids, scores = (
            fluid.data("ids", [None, 1], "int64", 2),
            fluid.data("scores", [None, 1], "float32", 2),
        )
        all_ids, all_scores = (layers.array_write(x, counter(layers, 0)) for x in (ids, scores))
        for step in range(1, 5):
            best, words = layers.topk(layers.gather(table, layers.reshape(ids, [-1])), 3)
            best = layers.lod_reset(best, scores)
            ids, scores = layers.beam_search(ids, scores, words, best, 2, 0, is_accumulated=False)
            layers.array_write(ids, counter(layers, step), all_ids)
            layers.array_write(scores, counter(layers, step), all_scores)
        return list(layers.beam_search_decode(all_ids, all_scores, 2, 0))

    table, start = draw.floats(6, 6, low=0.1), [[1, 1], [1, 1]]
    table[1:4, 0], table[4:, 0] = 0.8, 0.01
    ids, scores = draw.ragged([[1], [5]], *start), draw.ragged(draw.floats(2, 1), *start)
    yield Steps(build, [{"table": table, "ids": ids, "scores": scores}])


@case
def printing(draw):
    def build(fluid):
        return [fluid.layers.Print(fluid.data("x", [None, 2], lod_level=1), message="x")]

    yield Steps(build, [{"x": draw.sequences([2, 1], 2)}])
