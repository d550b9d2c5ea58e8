import functools
import json
import pathlib
import re
import runpy
import sys

import numpy as np
import pytest

from fluidjax import FluidError, data, fluid
from fluidjax.fluid.trainer import FetchHandler
from tests.data.helpers import reader_threads, write

pytestmark = pytest.mark.usefixtures("no_reader_outlives_the_test")

ROOT = pathlib.Path(__file__).parents[2]
CASES = ROOT / "tests/fixtures/feeds"
REFUSED = {
    "memory_zero_count": r"part-0\.txt, line \d, slot '\w+': expected a count of at least 1",
    "queue_zero_count": r"part-0\.txt, line \d, slot '\w+': expected a count of at least 1",
    "queue_short_line": r"part-0\.txt, line 1, slot '\w+': expected 3 value\(s\), found 2",
    "queue_extra_tokens": r"part-0\.txt, line 1: .* slot 'label', found '2 8 9'.*trailing_slots",
}
OTHERWISE = [
    "box_join_two_page_views",
    "memory_merge_before_reading",
    "queue_blank_line",
    "queue_unused_middle",
]


def recorded(name):
    return json.loads((CASES / name / "batches.json").read_text())


def recorded_batches(name):
    return [batch["slots"] for batch in recorded(name)["batches"]]


def replay(name):
    case = recorded(name)
    dataset = fluid.DatasetFactory().create_dataset(case["dataset"])
    dataset.proto_desc = fluid.DataFeedDesc(CASES / name / "desc.prototxt").proto_desc
    dataset.set_pipe_command(dataset.proto_desc.pipe_command)
    dataset.set_filelist([CASES / name / file for file in case["files"]])
    dataset.set_thread(2)
    for key, value in case["settings"].items():
        getattr(dataset, f"set_{key}")(value)
    if case["dataset"] == "InMemoryDataset":
        dataset.load_into_memory()
    for step in case["steps"]:
        read(dataset) if step == "read_once" else getattr(dataset, step)()
    return dataset


def read(dataset):
    def describe(tensor):
        array = np.array(tensor)
        values = array.ravel().tolist()
        return {
            "dtype": array.dtype.name,
            "shape": [*array.shape],
            "values": values,
            "lod": tensor.lod(),
        }

    loader = fluid.io.DataLoader.from_dataset(dataset, fluid.cpu_places(1), drop_last=False)
    return [{name: describe(tensor) for name, tensor in feed.items()} for (feed,) in loader]


def in_any_order(batches):
    return sorted(json.dumps(batch, sort_keys=True) for batch in batches)


@pytest.mark.filterwarnings("ignore:merging by line id")
@pytest.mark.parametrize(
    "name", sorted({path.parent.name for path in CASES.glob("*/*.json")} - {*REFUSED, *OTHERWISE})
)
def test_batches_are_fluids(name):
    arrange = list if recorded(name)["order"] == "exact" else in_any_order
    assert arrange(read(replay(name))) == arrange(recorded_batches(name))


@pytest.mark.parametrize("name", ["memory_ins_id", "memory_ins_id_content"])
def test_ids_and_contents_are_fluids(name):
    case = recorded(name)
    files = [CASES / name / file for file in case["files"]]
    batches = data.open_feed(CASES / name / "desc.prototxt", files, **case["settings"]).batches()
    expected = [(batch["ins_ids"], batch.get("contents", [])) for batch in case["batches"]]
    assert [(batches.ids, batches.contents) for _ in batches] == expected


@pytest.mark.parametrize("name", REFUSED)
def test_what_fluid_aborts_on_or_pads_is_refused(name):
    with pytest.raises(FluidError, match=REFUSED[name]):
        read(replay(name))


def test_trailing_slots_are_skipped_once_declared():
    dataset = replay("queue_extra_tokens")
    dataset.set_allow_trailing_slots(True)
    assert read(dataset) == recorded_batches("queue_extra_tokens")


def test_an_id_past_64_bits_is_refused(tmp_path):
    dataset, _, _ = numbers(tmp_path)
    dataset.set_filelist([write(tmp_path, f"2 0 0 1 {2**64}")])
    with pytest.raises(FluidError, match=f"line 1, slot 'i'.*{2**64}"):
        read(dataset)


@pytest.mark.parametrize("kind", ["QueueDataset", "InMemoryDataset", "FileInstantDataset"])
def test_a_dense_lod_counts_instances_wherever_the_open_axis_is(tmp_path, kind):
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var([fluid.data("x", [2, -1], "int64")])
    dataset.set_batch_size(3)
    dataset.set_filelist([path := write(tmp_path, "2 1 2\n" * 4)])
    if kind == "FileInstantDataset":
        data.write_binary(path, dataset.proto_desc, [{"x": [1, 2]}] * 4)
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    assert [(batch["x"]["shape"], batch["x"]["lod"]) for batch in read(dataset)] == [
        ([2, 3], [[0, 2, 4, 6]]),
        ([2, 1], [[0, 2]]),
    ]


def test_a_pass_needs_something_to_read(tmp_path):
    dataset, _, _ = numbers(tmp_path, "InMemoryDataset")
    train = functools.partial(fluid.Executor().train_from_dataset, dataset=dataset)
    for use in train, dataset.local_shuffle, dataset.global_shuffle:
        with pytest.raises(FluidError, match="call load_into_memory"):
            use()
    with pytest.raises(FluidError, match="set_filelist"):
        train(dataset=fluid.DatasetFactory().create_dataset())


def test_a_blank_line_is_skipped(tmp_path):
    dataset = replay("queue_blank_line")
    with_blank = read(dataset)
    dataset.set_filelist([write(tmp_path, dataset.filelist[0].read_text().lstrip())])
    assert with_blank == read(dataset) != []


def test_an_unused_slot_in_the_middle_is_stepped_over():
    (batch,) = read(replay("queue_unused_middle"))
    assert [slot["values"] for slot in batch.values()] == [[1, 2], [7, 8, 9]]


def test_merging_needs_no_earlier_pass():
    with pytest.warns(UserWarning, match="dropped 6 lines"):
        dataset = replay("memory_merge_before_reading")
    dataset.set_batch_size(1)
    assert in_any_order(read(dataset)) == in_any_order(recorded_batches("memory_merge_by_lineid"))


def test_two_page_views_a_batch():
    # Three page views have six orders: shuffle until Fluid's comes up.
    dataset, passes = replay("box_join_two_page_views"), []
    for _ in range(60):
        dataset.local_shuffle()
        passes.append(read(dataset))
    assert recorded_batches("box_join_two_page_views") in passes
    assert (dataset.get_pv_data_size(), dataset.get_memory_data_size()) == (3, 8)
    dataset.postprocess_instance()
    assert [list(batch) for batch in read(dataset)] == [["ad", "features"]]


def numbers(tmp_path, kind="QueueDataset", files=2):
    """A dataset of five lines a file, and its variables."""
    x, ids = fluid.data("x", [-1, 2], "float32"), fluid.data("i", [-1, 1], "int64", lod_level=1)
    text = "".join(f"2 {n}.5 1.23456789 2 1 {n}\n" for n in range(5))
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var([x, ids])
    dataset.set_filelist([write(tmp_path, text)] * files)
    dataset.set_batch_size(2)
    return dataset, x, ids


def test_fetches_are_printed_as_fluid_prints_them(tmp_path, capsys):
    dataset, x, ids = numbers(tmp_path)
    mean = fluid.layers.mean(x)
    fluid.Executor(fluid.CPUPlace()).infer_from_dataset(
        fluid.default_main_program(), dataset, None, 0, False, [mean, ids], ["mean", "ids"], 2
    )
    layout = "{}\t\tlod: {}\n\tdim: {}\n\tlayout: NCHW\n\tdtype: {}\n\tdata: [{}]\n\t\n"
    assert capsys.readouterr().out == "".join(
        layout.format("mean\tmean_0.tmp_0", "{}", "1", "float", value)
        + layout.format("ids\ti", "{{0, 2, 4}}", "4, 1", "int64_t", rows)
        for value, rows in [("2.11728", "1 2 1 3"), ("1.61728", "1 1 1 2")]
    )


@pytest.mark.parametrize(("kind", "threads"), [("QueueDataset", 3), ("InMemoryDataset", 2)])
def test_training_is_plain_sgd_for_any_number_of_threads(tmp_path, kind, threads):
    dataset, x, _ = numbers(tmp_path, kind, files=3)
    attr = fluid.ParamAttr("w", fluid.initializer.Constant(1.0))
    loss = fluid.layers.mean(
        fluid.layers.square(fluid.layers.fc(x, 1, param_attr=attr, bias_attr=False))
    )
    fluid.optimizer.SGD(0.002).minimize(loss)  # Slow enough that no weight cancels to near zero.
    executor, seen = fluid.Executor(fluid.CPUPlace()), []
    executor.run(fluid.default_startup_program())
    dataset.set_thread(threads)
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    handler = FetchHandler({"weights": "w", "loss": loss}, period_secs=0)
    handler.handler = seen.append
    executor.train_from_dataset(fluid.default_main_program(), dataset, fetch_handler=handler)

    rows, weights = np.array([[n + 0.5, 1.23456789] for n in range(5)] * 3), np.ones((2, 1))
    for start, values in zip(range(0, 15, 2), seen, strict=True):
        batch = rows[start : start + 2]
        np.testing.assert_allclose(values["loss"], np.mean((batch @ weights) ** 2), rtol=1e-5)
        weights = weights - 0.002 * 2 * batch.T @ batch @ weights / len(batch)
        np.testing.assert_allclose(values["weights"], weights, rtol=1e-5)


def test_a_failed_step_stops_the_readers(tmp_path):
    dataset, _, ids = numbers(tmp_path, files=50)
    vectors = fluid.layers.embedding(ids, [2, 3])
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    dataset.set_thread(4)
    with pytest.raises(FluidError, match="lookup_table"):
        executor.infer_from_dataset(dataset=dataset, fetch_list=[vectors], fetch_info=["v"])
    assert not reader_threads()


@pytest.mark.parametrize(
    ("drop_last", "expected"), [(True, [[2, 2]] * 3), (False, [[2, 2]] * 3 + [[2, 1]])]
)
def test_a_loader_has_a_feed_for_each_place(tmp_path, drop_last, expected):
    dataset, x, _ = numbers(tmp_path, files=3)
    steps = list(fluid.io.DataLoader.from_dataset(dataset, [fluid.CPUPlace()] * 2, drop_last)())
    assert [[feed["x"].shape()[0] for feed in step] for step in steps] == expected
    (doubled,) = fluid.Executor(fluid.CPUPlace()).run(feed=steps[0][:1], fetch_list=[x * 2])
    assert doubled[:, 0].tolist() == [1, 3]


def test_loading_releasing_and_shuffling_again(tmp_path):
    dataset, _, _ = numbers(tmp_path, "InMemoryDataset", files=4)
    orders = []
    for _ in range(2):
        dataset.preload_into_memory()
        dataset.wait_preload_done()
        dataset.global_shuffle()
        assert dataset.get_memory_data_size() == dataset.get_shuffle_data_size() == 20
        orders.append([value for batch in read(dataset) for value in batch["x"]["values"]])
        dataset.release_memory()
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])
    assert dataset.get_memory_data_size() == 0
    with pytest.raises(FluidError, match="call load_into_memory"):
        read(dataset)


def test_slots_shuffle_moves_only_the_named_slots(tmp_path):
    dataset, _, _ = numbers(tmp_path, "InMemoryDataset", files=4)
    dataset.set_batch_size(20)
    dataset.load_into_memory()
    with pytest.raises(FluidError, match="set_fea_eval"):
        dataset.slots_shuffle(["i"])
    dataset.set_fea_eval(100)
    (before,) = read(dataset)
    dataset.slots_shuffle(["i"])
    (after,) = read(dataset)
    assert after["x"] == before["x"] and after["i"] != before["i"]


def test_the_binary_dataset(tmp_path):
    dataset, _, _ = numbers(tmp_path, "FileInstantDataset")
    data.write_binary(tmp_path / "part", dataset.proto_desc, [{"x": [1, 2], "i": [0, 4]}])
    dataset.set_filelist([tmp_path / "part"] * 2)
    assert [batch["i"]["values"] for batch in read(dataset)] == [[0, 4], [0, 4]]


def test_a_command_from_a_desc_file_does_not_run():
    dataset = fluid.DatasetFactory().create_dataset()
    dataset.proto_desc = fluid.DataFeedDesc(CASES / "queue_pipe_command/desc.prototxt").proto_desc
    with pytest.raises(FluidError, match="set_pipe_command"):
        read(dataset)


def test_the_desc_is_fluids_text():
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    shapes = {"image": [-1, 2, 3], "codes": [-1, 4], "label": [-1]}
    dataset.set_use_var(
        fluid.data(name, shape, "float32" if name == "image" else "int64")
        for name, shape in shapes.items()
    )
    dataset.set_batch_size(2)
    assert dataset.desc() == (CASES / "memory_dense_shapes/desc.prototxt").read_text()


def test_editing_a_desc_file(tmp_path):
    text = 'name: "MultiSlotDataFeed" multi_slot_desc { slots { name: "a" type: "float" } }'
    desc = fluid.DataFeedDesc(write(tmp_path, text))
    desc.set_batch_size(5)
    desc.set_use_slots(["a"])
    desc.set_dense_slots(["a"])
    edited = text.replace('"float"', '"float" is_dense: true is_used: true')
    assert data.parse_desc(desc.desc()) == data.parse_desc(
        f'{edited} batch_size: 5 pipe_command: "cat"'
    )
    with pytest.raises(FluidError, match="no slot 'b'"):
        desc.set_use_slots(["b"])


def test_misuse_raises_what_old_scripts_catch():
    with pytest.raises(ValueError, match="QueueDataset"):
        fluid.DatasetFactory().create_dataset("Nope")
    with pytest.raises(NotImplementedError, match="InMemoryDataset"):
        fluid.DatasetFactory().create_dataset().local_shuffle()
    with pytest.raises(ValueError, match="'n' is int32"):
        fluid.DatasetFactory().create_dataset().set_use_var([fluid.data("n", [-1], "int32")])


def test_a_data_generator_writes_what_a_dataset_reads(tmp_path, monkeypatch, capsys):
    class Words(fluid.data_generator.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [None, [("x", [0.5, 1e-7]), ("i", [len(w) for w in line.split()])]]

    monkeypatch.setattr(sys, "stdin", ["to be\n", "or not so\n"])
    Words().run_from_stdin()
    dataset, _, _ = numbers(tmp_path)
    dataset.set_filelist([write(tmp_path, capsys.readouterr().out)])
    (batch,) = read(dataset)
    assert (batch["i"]["values"], batch["i"]["lod"]) == ([2, 2, 2, 3, 2], [[0, 2, 5]])
    assert batch["x"]["values"] == np.float32([0.5, 1e-7] * 2).tolist()


def test_the_example_learns(tmp_path, capsys):
    main = runpy.run_path(str(ROOT / "examples/ctr_from_files.py"))["main"]
    # A tenth of the ids need far fewer clicks, and a file in one batch compiles once.
    write_clicks = functools.partial(main.__globals__["write_clicks"], lines=512)
    main.__globals__.update(IDS=20, BATCH_SIZE=512, EPOCHS=20, write_clicks=write_clicks)
    main(tmp_path)
    assert float(re.findall(r"AUC (\S+)", capsys.readouterr().out)[-1]) > 0.8
