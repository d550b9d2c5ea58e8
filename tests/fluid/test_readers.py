import itertools

import numpy as np
import pytest

from fluidjax import FluidError, fluid, load
from fluidjax.fluid.incubate import data_generator
from tests.data.helpers import reader_threads

pytestmark = pytest.mark.usefixtures("no_reader_outlives_the_test")

SAMPLES = [([n, n + 0.5], list(range(n + 1))) for n in range(5)]
SAMPLE_LISTS = [SAMPLES[:2], SAMPLES[2:4], SAMPLES[4:]]
TOTALS = [
    [sum(sum(field) for field in fields) for fields in zip(*s, strict=True)] for s in SAMPLE_LISTS
]


def inputs():
    return [fluid.data("x", [None, 2], "float32"), fluid.data("ids", [None, 1], "int64", 1)]


def totals_of(variables):
    return [fluid.layers.reduce_sum(variable) for variable in variables]


def started_executor():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def run_to_the_end(executor, reader, fetch_list, program=None):
    results = []
    reader.start()
    with pytest.raises(fluid.core.EOFException):
        while True:
            results.append([value.item() for value in executor.run(program, fetch_list=fetch_list)])
    reader.reset()
    return results


def test_a_feeder_packs_sequences_and_reshapes():
    image = fluid.data("image", [None, 1, 2, 2], "float32")
    label = fluid.data("label", [None, 1], "int64")
    fluid.data("text", [None, 1], "int64", lod_level=2)
    feeder = fluid.DataFeeder([image, label, "text"], fluid.CPUPlace())
    feed = feeder.feed(
        [(range(4), 7, [[1, 2], []]), (np.ones(4), 8, [np.array([3]), np.array([4, 5]), [6]])]
    )
    assert np.array(feed["image"]).tolist() == [[[[0, 1], [2, 3]]], [[[1, 1], [1, 1]]]]
    assert np.array(feed["image"]).dtype == np.float32
    assert np.array(feed["label"]).tolist() == [[7], [8]]
    assert np.array(feed["text"]).tolist() == [[1], [2], [3], [4], [5], [6]]
    assert feed["text"].recursive_sequence_lengths() == [[2, 3], [2, 0, 1, 2, 1]]


@pytest.mark.parametrize(
    ("samples", "complaint"),
    [
        ([([1, 2],)], "sample 0 should have a field for each"),
        ([([1, 2], [1]), ([1], [1])], "do not fit 'x'"),
        ([([1, 2], 5)], "do not fit 'ids'"),
    ],
)
def test_a_feeder_names_what_does_not_fit(samples, complaint):
    with pytest.raises(FluidError, match=complaint):
        fluid.DataFeeder(inputs(), fluid.CPUPlace()).feed(samples)


def test_a_feeder_for_several_places():
    feeder = fluid.DataFeeder(inputs(), fluid.CPUPlace())
    (step,) = feeder.decorate_reader(lambda: SAMPLE_LISTS, True, num_places=2)()
    assert [feed["ids"].lod() for feed in step] == [[[0, 1, 3]], [[0, 3, 7]]]
    assert len(list(feeder.feed_parallel(SAMPLE_LISTS, 3))) == 3
    with pytest.raises(ValueError, match="left over"):
        list(feeder.decorate_reader(lambda: SAMPLE_LISTS, True, 2, drop_last=False)())


def test_an_iterable_loader_feeds_the_executor():
    variables = inputs()
    totals, executor = totals_of(variables), started_executor()
    loader = fluid.io.PyReader(variables, capacity=2)
    loader.decorate_sample_generator(lambda: SAMPLES, 2, False, fluid.CPUPlace())
    for _ in range(2):
        results = [executor.run(feed=feed, fetch_list=totals) for feed in loader()]
        assert np.reshape(results, (3, 2)).tolist() == TOTALS


@pytest.mark.parametrize(("drop_last", "expected"), [(True, [[1, 2]]), (False, [[1, 2], [3]])])
def test_batches_are_dealt_to_places_and_copied(drop_last, expected):
    def reusing_a_buffer():
        buffer = np.zeros((1, 2), np.float32)
        for _ in range(3):
            buffer += 1
            yield [buffer]

    loader = fluid.io.DataLoader.from_generator(
        inputs()[:1], 4, return_list=True, drop_last=drop_last
    )
    steps = list(loader.set_batch_generator(reusing_a_buffer, [fluid.CPUPlace()] * 2))
    assert [[np.array(x)[0, 0] for (x,) in step] for step in steps] == expected


def test_leaving_a_loop_stops_the_generator():
    finished = []

    def endless():
        try:
            yield from itertools.repeat(SAMPLES)
        finally:
            finished.append(True)

    loader = fluid.io.DataLoader.from_generator(inputs(), 2)
    for _ in loader.set_sample_list_generator(endless, fluid.CPUPlace()):
        break
    assert finished and not reader_threads()


@pytest.mark.parametrize("double_buffer", [True, False])
def test_a_program_reads_from_a_loader(double_buffer):
    variables = inputs()
    loader = fluid.io.DataLoader.from_generator(variables, 2, double_buffer, iterable=False)
    loader.set_sample_list_generator(lambda: SAMPLE_LISTS)
    totals, executor = totals_of(variables), started_executor()
    with pytest.raises(FluidError, match="start"):
        executor.run(fetch_list=totals)
    assert run_to_the_end(executor, loader, totals) == TOTALS
    clone = fluid.default_main_program().clone(for_test=True)
    assert run_to_the_end(executor, loader, totals, clone) == TOTALS


@pytest.mark.covers("create_double_buffer_reader create_py_reader read")
def test_py_reader_has_fluids_ops_and_restarts_after_a_reset():
    reader = fluid.layers.py_reader(2, [[-1, 2], [-1, 1]], ["float32", "int64"], [0, 1])
    variables = fluid.layers.read_file(reader)
    assert [op.type for op in fluid.default_startup_program().global_block().ops] == [
        "create_py_reader"
    ]
    ops = fluid.default_main_program().global_block().ops
    assert [op.type for op in ops] == ["create_double_buffer_reader", "read"]
    assert (variables[1].shape, variables[1].lod_level) == ((-1, 1), 1)
    totals, executor = totals_of(variables), started_executor()
    reader.decorate_paddle_reader(lambda: SAMPLE_LISTS)
    reader.start()
    executor.run(fetch_list=totals)
    reader.reset()
    assert run_to_the_end(executor, reader, totals) == TOTALS


def test_the_end_of_a_reader_changes_no_weight():
    reader = fluid.layers.create_py_reader_by_data(2, inputs()[:1], "train", False)
    x = fluid.layers.read_file(fluid.layers.double_buffer(reader))
    attr = fluid.ParamAttr("w", fluid.initializer.Constant(0.0))
    fluid.optimizer.SGD(1.0).minimize(fluid.layers.mean(fluid.layers.fc(x, 1, param_attr=attr)))
    reader.decorate_tensor_provider(lambda: ([np.ones((n, 2), "float32")] for n in (3, 3, 1)))
    assert run_to_the_end(started_executor(), reader, []) == [[], [], []]
    np.testing.assert_allclose(fluid.global_scope().find_var("w").get_tensor(), -3, rtol=1e-6)


def test_a_generators_error_reaches_the_caller_in_its_turn():
    def failing():
        yield SAMPLE_LISTS[0]
        raise KeyError("mine")

    variables = inputs()
    loader = fluid.io.DataLoader.from_generator(variables, 4, iterable=False)
    totals, executor = totals_of(variables), started_executor()
    loader.set_sample_list_generator(failing).start()
    assert np.ravel(executor.run(fetch_list=totals)).tolist() == TOTALS[0]
    with pytest.raises(KeyError, match="mine"):
        executor.run(fetch_list=totals)


def test_a_read_batch_is_checked_like_a_feed():
    (x, _) = inputs()
    loader = fluid.io.DataLoader.from_generator([x], 4, iterable=False)
    loader.set_batch_generator(lambda: [[np.ones((1, 3), "float32")]]).start()
    with pytest.raises(FluidError, match="'x' takes the shape"):
        started_executor().run(fetch_list=[x])
    loader.reset()


def test_readers_are_left_out_of_what_is_saved(tmp_path):
    x = inputs()[0]
    fluid.io.DataLoader.from_generator([x], 2, iterable=False)
    attr = fluid.ParamAttr("w", fluid.initializer.Constant(2.0))
    y = fluid.layers.fc(x, 1, param_attr=attr, bias_attr=False)
    executor = started_executor()
    fluid.io.save_persistables(executor, str(tmp_path / "weights"))
    assert [path.name for path in (tmp_path / "weights").iterdir()] == ["w"]
    fluid.io.save_inference_model(str(tmp_path / "model"), ["x"], [y], executor)
    assert load(tmp_path / "model").run({"x": np.float32([[1, 2]])})[0].tolist() == [[6]]


def test_data_generators(capsys):
    class Numbers(data_generator.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: ([("a", [n, 2**64 - 1]), ("b", np.float32([0.1]))] for n in range(3))

        def generate_batch(self, samples):
            return lambda: reversed(samples)

    class Texts(data_generator.MultiSlotStringDataGenerator):
        def generate_sample(self, line):
            return lambda: [[("a", ["1", "02"]), ("b", ["3"])]]

    numbers = Numbers()
    numbers.set_batch(2)
    numbers.run_from_memory()
    Texts().run_from_memory()
    lines = [f"2 {n} {2**64 - 1} 1 0.1" for n in (1, 0, 2)]
    assert capsys.readouterr().out.splitlines() == [*lines, "2 1 02 1 3"]
    for sample in [("a", [1])], [("a", []), ("b", [1])], [("a", ["1"]), ("b", [1])], ["abc"]:
        with pytest.raises(FluidError):
            numbers._gen_str(sample)


def refilling(wrap):
    def reader():
        buffer = np.zeros((1, 2), np.float32)
        for buffer[:] in range(4):
            yield [wrap(buffer)]

    return reader


def test_a_generator_may_refill_one_buffer():
    x, place, tensor = fluid.data("x", [None, 2]), fluid.CPUPlace(), fluid.LoDTensor()

    def into_the_tensor(buffer):
        tensor.set(buffer, place)
        return tensor

    def loader():
        return fluid.io.DataLoader.from_generator([x], capacity=8)

    def rows():
        return refilling(lambda buffer: buffer[0])

    for steps in [
        loader().set_batch_generator(refilling(np.asarray), place),
        loader().set_batch_generator(refilling(into_the_tensor), place),
        loader().set_sample_generator(rows(), 2, places=place),
        [[fluid.DataFeeder([x], place).feed(rows()())]],
    ]:
        feeds = [feed for (feed,) in steps]
        assert [row[0] for feed in feeds for row in np.array(feed["x"])] == [0, 1, 2, 3]
    sent = fluid.io.multiprocess_reader([rows()])()
    assert [row[0] for (row,) in sent] == [0, 1, 2, 3]


class Squares(fluid.io.Dataset):
    offset = 0

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return np.float32([index**2 + self.offset]), index


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("workers", "expected"), [(0, [0, 1, 4, 9, 16]), (2, [0, 1, 5, 10, 16])])
def test_a_loader_indexes_a_dataset(workers, expected):
    squares, variables = Squares(), [fluid.data("x", [None, 1]), fluid.data("i", [None], "int64")]
    options = {"num_workers": workers, "worker_init_fn": lambda i: setattr(squares, "offset", i)}
    loader = fluid.io.DataLoader(squares, variables, fluid.CPUPlace(), batch_size=2, **options)
    batches = [np.array(feed["x"]) for (feed,) in loader()]
    assert len(loader) == len(batches) == 3 and np.concatenate(batches).ravel().tolist() == expected
    sampler = fluid.io.BatchSampler(squares, shuffle=True, batch_size=2, drop_last=True)
    assert len(sampler) == 2 and len({index for batch in sampler for index in batch}) == 4


def test_a_py_reader_takes_fluids_keyword_in_both_modes(fresh):
    def first(loader):
        samples = [[np.float32([n])] for n in range(2)]
        loader.decorate_sample_generator(
            sample_generator=lambda: samples, batch_size=2, places=fluid.CPUPlace()
        )
        return next(iter(loader))[0]

    step = first(fluid.io.PyReader([fluid.data("x", [None, 1])], 2))
    assert np.array(step["x"]).tolist() == [[0], [1]]
    with fluid.dygraph.guard():
        assert first(fluid.io.PyReader(capacity=2)).numpy().tolist() == [[0], [1]]
