"""Programs whose results under Fluid 1.8.5 are recorded: `python -m tests.fluid.behaviours`."""

import json
import pathlib

import numpy as np

RECORDING = pathlib.Path(__file__).parents[1] / "fixtures" / "behaviours.json"


class Bench:
    """Makes inputs that are the same under both libraries, and runs what a case builds on them."""

    def __init__(self, fluid):
        self.fluid, self.feed, self.random = fluid, {}, np.random.RandomState(0)

    def given(self, array, dtype="float32", lengths=()):
        array, name = np.array(array, dtype), f"in{len(self.feed)}"
        self.feed[name] = tensor = self.fluid.LoDTensor()
        tensor.set(array, self.fluid.CPUPlace())
        tensor.set_recursive_sequence_lengths(list(lengths))
        return self.fluid.data(name, [-1, *array.shape[1:]], dtype, len(lengths))

    def noise(self, *shape, lengths=()):
        return self.given(self.random.randn(*shape), lengths=lengths)

    def trained(self, *outputs):
        """The outputs, which change on the second run only if gradients get through."""
        layers = self.fluid.layers
        loss = layers.sums([layers.reduce_mean(layers.square(x)) for x in outputs])
        self.fluid.optimizer.SGD(0.5).minimize(loss)
        return outputs

    def run(self, case):
        fluid = self.fluid
        main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
        with fluid.program_guard(main, startup), fluid.unique_name.guard():
            fetches = list(case(fluid.layers, self))
        executor = fluid.Executor(fluid.CPUPlace())
        for parameter in sorted(main.all_parameters(), key=lambda parameter: parameter.name):
            weights = self.random.uniform(-0.8, 0.8, parameter.shape).astype("float32")
            block = startup.global_block()
            block._remove_op([op.output_arg_names for op in block.ops].index([parameter.name]))
            scope.var(parameter.name).get_tensor().set(weights, fluid.CPUPlace())
        executor.run(startup, scope=scope)
        for _ in range(2):
            results = executor.run(main, self.feed, fetches, scope=scope, return_numpy=False)
        return [{"lod": x.lod(), "values": np.array(x).tolist()} for x in results]


def branches(layers, bench):
    x, index = bench.noise(2, 3), bench.given([2], "int32")
    small, large = index < 1, index > 1
    yield layers.case([(small, lambda: x + 1), (large, lambda: x + 2)], lambda: x + 3)
    yield layers.switch_case(index, {7: lambda: x * 7, 1: lambda: x * 1})
    yield layers.switch_case(index, [lambda: x, lambda: -x, lambda: x * x], lambda: x * 9)


def loops(layers, bench):
    zero, x = layers.fill_constant([1], "int64", 0), bench.noise(2, 3)
    return layers.while_loop(
        lambda i, x: layers.reduce_sum(x * x) < 100, lambda i, x: [i + 1, x * 1.5], [zero, x + 0]
    )


def rows_take_branches(layers, bench):
    x, choice = bench.noise(4, 3), layers.IfElse(bench.given([[1], [0], [0], [1]], "bool"))
    for block in (choice.true_block, choice.false_block):
        with block():
            choice.output(layers.fc(choice.input(x), 2))
    return bench.trained(*choice())


def dynamic_rnn(layers, bench):
    x, context = bench.noise(6, 3, lengths=[[2, 1, 3]]), bench.noise(4, 2, lengths=[[1, 2, 1]])
    first, rnn = layers.fc(bench.noise(3, 2), 4), layers.DynamicRNN()
    with rnn.block():
        item, summary = rnn.step_input(x), layers.sequence_pool(rnn.static_input(context), "sum")
        state = rnn.memory(first, need_reorder=True)
        new = layers.fc([item, summary, state], 4, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new)
    return bench.trained(rnn())


def stacked_lstm(layers, bench):
    x, first, lengths = bench.noise(2, 4, 3), bench.noise(2, 2, 2), bench.given([4, 2], "int64")
    build = bench.fluid.contrib.layers.basic_lstm
    return build(x, first, first * 2, 2, 1, lengths, bidirectional=True)


def teacher_forcing(layers, bench):
    helper = layers.TrainingHelper(bench.noise(2, 4, 3), bench.given([3, 2], "int64"))
    decoder = layers.BasicDecoder(layers.GRUCell(2), helper)
    outputs, _, lengths = layers.dynamic_decode(decoder, bench.noise(2, 2), return_length=True)
    return [*outputs, lengths]


def greedy_decoding(layers, bench):
    starts = bench.given([0, 2, 3], "int64")
    helper = layers.GreedyEmbeddingHelper(
        lambda ids: bench.fluid.embedding(ids, [5, 3], param_attr="table"), starts, 1
    )
    decoder = layers.BasicDecoder(layers.GRUCell(5), helper)
    outputs, state = layers.dynamic_decode(decoder, bench.noise(3, 5) * 0.5, 3, False, True, True)
    return [*outputs, state]


def ragged_beam_search(layers, bench):
    i, limit = (layers.fill_constant([1], "int64", n) for n in (0, 3))
    lengths = [[1, 1], [1, 1]]
    ids = layers.array_write(bench.given([[0], [2]], "int64", lengths), i)
    scores = layers.array_write(bench.given([[0], [0]], lengths=lengths), i)
    running = layers.less_than(i, limit)
    with layers.While(running).block():
        words, before = layers.array_read(ids, i), layers.array_read(scores, i)
        chances, candidates = layers.topk(layers.softmax(layers.embedding(words, [5, 5])), 2)
        totals = layers.elementwise_add(layers.log(chances), layers.reshape(before, [-1]), axis=0)
        words, totals = layers.beam_search(words, before, candidates, totals, 2, end_id=1)
        layers.array_write(words, layers.increment(i), ids)
        layers.array_write(totals, i, scores)
        some_left = layers.logical_not(layers.is_empty(words))
        layers.logical_and(layers.less_than(i, limit), some_left, running)
    return layers.beam_search_decode(ids, scores, 2, 1)


def ssd(layers, bench):
    image, maps = bench.noise(2, 3, 8, 8), [bench.noise(2, 2, n, n) for n in (2, 1)]
    head = layers.multi_box_head(maps, image, 8, 3, [2, 2], None, None, [3, 5], [5.0, 7.0])
    corners = [[0.1, 0.1, 0.5, 0.45], [0.4, 0.5, 0.9, 1], [0.2, 0.1, 0.8, 0.9]]
    truth = bench.given(corners, lengths=[[2, 1]]), bench.given([[1], [2], [1]], "int32", [[2, 1]])
    yield layers.ssd_loss(*head[:2], *truth, *head[2:])


def distributions(layers, bench):
    x, positive = bench.noise(2, 3), layers.exp(bench.noise(2, 3))
    for normal in (layers.Normal(x, positive), layers.Normal([0.5, 1.0, 2.0], 2.0)):
        yield from (normal.entropy(), normal.log_prob(x * 2))
        yield normal.kl_divergence(layers.Normal(1.0, 3.0))
    uniform = layers.Uniform([[-0.5, 0.0, -9.0]] * 2, 1.0)
    yield from (uniform.entropy(), layers.exp(uniform.log_prob(x)))
    first, second = layers.Categorical(x), layers.Categorical(positive)
    yield from (first.entropy(), first.kl_divergence(second))
    first, second = (
        layers.MultivariateNormalDiag(*(layers.assign(np.float32(x)) for x in parameters))
        for parameters in [([0.3, 0.5], np.diag([0.4, 0.5])), ([0.2, 0.9], np.diag([0.3, 2.0]))]
    )
    yield from (first.entropy(), first.kl_divergence(second))


def click_metrics(layers, bench):
    chances, clicks = bench.given([[0.2], [0.9], [0.6]]), bench.given([[0], [1], [0]])
    return bench.fluid.contrib.layers.ctr_metric_bundle(chances, clicks)


CASES = [
    branches, loops, rows_take_branches, dynamic_rnn, stacked_lstm,
    teacher_forcing, greedy_decoding, ragged_beam_search, ssd, distributions, click_metrics,
]  # fmt: skip

if __name__ == "__main__":
    from paddle import fluid

    lines = [f'"{case.__name__}": {json.dumps(Bench(fluid).run(case))}' for case in CASES]
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")
