import itertools
import os
import re

import jax
import numpy as np
import pytest

from fluidjax import data
from fluidjax.data import registry
from fluidjax.errors import FeedError, FluidError, FormatError, UnsupportedError
from tests.data.helpers import BINARY, BOX, MEMORY, STREAM, column, desc, slot, write


def test_an_unknown_feed_lists_the_known_ones():
    assert {STREAM, MEMORY, BOX, BINARY} <= set(data.feed_types())
    with pytest.raises(UnsupportedError, match=f"'Nope'.*{STREAM}.*{BOX}"):
        data.create_feed(desc("Nope", slot("x")), [])


def test_a_feed_of_ones_own_can_be_sharded_and_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_feed_types", {})

    @data.register_feed("Lines")
    class Lines(data.DataFeed):
        def read_file(self, path):
            with open(path) as file:
                yield from ({"x": np.array([int(line)])} for line in file)

    files = [write(tmp_path, f"{n}1\n{n}2\n", f"{n}.txt") for n in range(1, 5)]
    feed = data.create_feed(data.parse_desc('name: "Lines"'), files, shard=(1, 2), threads=2)
    with feed.batches() as batches:
        assert next(batches)["x"] == [21]
    assert column(feed.batches(batches.position), "x") == [[22], [41], [42]]
    with pytest.raises(FluidError, match="already registered"):
        data.register_feed("Lines")(Lines)


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 3)])
def test_impossible_shards(tmp_path, shard):
    with pytest.raises(FeedError, match="shar"):
        data.create_feed(desc(STREAM, slot("x")), [write(tmp_path, "1 1")] * 2, shard=shard)


def test_a_desc_file_runs_no_command_unless_allowed(tmp_path):
    command, path = f"touch {tmp_path}/ran; cat", write(tmp_path, "1 5")
    text = str(desc(STREAM, slot("x"), pipe_command=command))
    desc_file = write(tmp_path, "\ufeff" + text.replace("\n", "\r\n"), "desc.prototxt")
    with pytest.raises(FormatError, match=r"desc\.prototxt.*touch.*allow_pipe_command"):
        list(data.open_feed(desc_file, path))
    assert not (tmp_path / "ran").exists()
    assert column(data.open_feed(desc_file, path, allow_pipe_command=True), "x") == [[5]]
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("nmae: 'x'", r"desc\.txt is not a DataFeedDesc: 1:1.*nmae"),
        ("", r"desc\.txt names no feed"),
        (b"\xff\xfe", r"desc\.txt: the desc is not UTF-8"),
        (desc(STREAM, slot("x"), batch_size=0), "batch_size must be at least 1"),
        (desc(STREAM, slot("x", used=False)), "uses no slot"),
        (desc(STREAM, slot("x"), slot("x")), "two slots named 'x'"),
        (desc(STREAM, slot("x", "int32")), "'x' has the type 'int32'"),
        (desc(STREAM, slot("x", shape=[-1, 0])), "'x' cannot have the shape"),
        (desc(STREAM, slot("x", shape=[13])), "start it with -1"),
    ],
)
def test_bad_descs(tmp_path, text, complaint):
    desc_file = write(tmp_path, text if isinstance(text, bytes) else str(text), "desc.txt")
    with pytest.raises(FormatError, match=complaint):
        data.open_feed(desc_file, [])


def test_a_position_belongs_to_its_data(tmp_path):
    path, other = write(tmp_path, "1 1\n1 2\n1 3\n"), write(tmp_path, "1 1", "other.txt")
    stream = desc(STREAM, slot("x"), batch_size=2)
    with data.create_feed(stream, path).batches() as batches:
        next(batches)
    with pytest.raises(FeedError, match="other files"):
        data.create_feed(stream, other).batches(batches.position)
    with pytest.raises(FeedError, match="newer fluidjax"):
        data.create_feed(stream, path).batches(batches.position | {"version": 2})
    with pytest.raises(FeedError, match="not the position"):
        data.create_feed(stream, path).batches({"file": 0})


@pytest.mark.parametrize("kind", [STREAM, MEMORY, BINARY])
@pytest.mark.parametrize(
    "changed", [[[1, 9], [3, 4], [5]], [[1, 2], [9, 4], [5]], [[1, 2], [3, 4], [5, 6]]]
)
def test_a_position_resumes_on_a_copy_but_not_on_changed_files(tmp_path, kind, changed):
    def feed(folder, contents):
        (tmp_path / folder).mkdir()
        layout, paths = desc(kind, slot("x"), batch_size=1), []
        for number, ids in enumerate(contents):
            paths.append(write(tmp_path / folder, "".join(f"1 {n}\n" for n in ids), str(number)))
            if kind == BINARY:
                data.write_binary(paths[-1], layout, [{"x": [n]} for n in ids])
        return data.create_feed(layout, paths)

    contents = [[1, 2], [3, 4], [5]]
    with feed("first", contents).batches() as batches:
        assert column(itertools.islice(batches, 3), "x") == [[1], [2], [3]]
    assert column(feed("copy", contents).batches(batches.position), "x") == [[4], [5]]
    with pytest.raises(FeedError, match="have changed since"):
        feed("changed", changed).batches(batches.position)


def test_a_position_notices_another_command_and_a_change_during_its_pass(tmp_path):
    path, stream = write(tmp_path, "1 1\n1 2\n"), desc(STREAM, slot("x"), batch_size=1)
    feed = data.create_feed(stream, path)
    with feed.batches() as early, feed.batches() as late:
        next(early), next(late)
    stream.pipe_command = "tail -n 1"
    with pytest.raises(FeedError, match="pipe command"):
        data.create_feed(stream, path).batches(early.position)
    path.write_text("1 3\n1 4\n")
    os.utime(path, (0, 0))
    with pytest.raises(FeedError, match="have changed since"):
        feed.batches(late.position)


def test_a_position_of_release_0_1_resumes(tmp_path):
    position = {"version": 1, "data": 3620966657, "file": 0, "offset": 2}
    path = write(tmp_path, "1 1\n1 2\n1 3\n1 4\n", "slots.txt")
    feed = data.create_feed(desc(STREAM, slot("id", shape=[-1, 1]), batch_size=2), path)
    assert column(feed.batches(position), "id") == [[3], [4]]
    path.write_text("1 1\n")
    with pytest.raises(FeedError, match="has 1 instances, but the position is after 2"):
        list(feed.batches(position))


@pytest.mark.parametrize("name", ["\ufeffpart", "part\r", "part\n", "part ", "part\xa0", ""])
def test_a_stray_character_in_a_name_can_be_seen(name):
    for attempt in (
        lambda: data.create_feed(desc(STREAM, slot("x")), [name]),
        lambda: data.open_feed(name, []),
    ):
        with pytest.raises(FormatError, match=re.escape(repr(name))):
            attempt()


def test_a_feed_of_ones_own_may_refill_one_buffer(tmp_path):
    class Counting(data.DataFeed):
        def read_file(self, path):
            buffer = np.zeros(1, int)
            for buffer[0] in range(3):
                yield {"x": buffer}

    batches = list(Counting(data.DataFeedDesc(), write(tmp_path, "")))
    assert column(batches, "x") == [[0], [1], [2]]


def test_padded_batches_share_one_compilation_on_the_device(tmp_path):
    path = write(tmp_path, "3 1 2 3 1 4\n1 5 1 6\n1 7 1 8\n1 9 3 1 2 3\n")
    feed = data.create_feed(desc(STREAM, slot("a"), slot("b"), batch_size=2), path)
    traces = []

    @jax.jit
    def total(batch):
        traces.append(None)
        return batch["a"].masked().sum() + 100 * batch["b"].masked().sum()

    batches = list(feed.batches(transform=data.pad, device=jax.devices()[0]))
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(batches))
    assert [total(batch) for batch in batches] == [11 + 1000, 16 + 1400]
    assert len(traces) == 1


def test_ids_are_never_cut_on_their_way_to_the_device(tmp_path):
    feed = data.create_feed(desc(STREAM, slot("x")), write(tmp_path, f"1 {2**40}"))
    with jax.enable_x64(False), pytest.raises(FeedError, match=f"'x' holds the id {2**40}"):
        list(feed.batches(device=jax.devices()[0]))
    with jax.enable_x64(True):
        assert column(feed.batches(device=jax.devices()[0]), "x") == [[2**40]]
