import struct

import numpy as np
import pytest

from fluidjax import data
from fluidjax.errors import FeedError, FormatError
from tests.data.helpers import BINARY, desc, plain, slot, write

DESC = desc(
    BINARY,
    slot("ids"),
    slot("skipped", "float", [-1, 1], used=False),
    slot("image", "float", [-1, -1, 2]),
    batch_size=2,
)
INSTANCES = [
    {"ids": [2**64 - 1, 0], "skipped": [9.0], "image": [[1, 2]]},
    {"ids": [-2], "skipped": [9.0], "image": [[3, 4]]},
    {"ids": [7], "skipped": [9.0], "image": [[5, 6], [7, 8]]},
]
RECORDS = [
    struct.pack("<H2Q Hf H2Q2f", 2, 2**64 - 1, 0, 1, 9, 4, 2, 1, 1, 2),
    struct.pack("<HQ Hf H2Q2f", 1, 2**64 - 2, 1, 9, 4, 2, 1, 3, 4),
    struct.pack("<HQ Hf H2Q4f", 1, 7, 1, 9, 6, 1, 2, 5, 6, 7, 8),
]


def test_the_reader_follows_the_layout(tmp_path):
    batches = list(data.create_feed(DESC, write(tmp_path, b"".join(RECORDS))))
    assert [batch["image"].shape for batch in batches] == [(2, 1, 2), (1, 2, 2)]
    assert [plain(batch) for batch in batches] == [
        {"ids": [[-1, 0], [-2]], "image": [[1, 2], [3, 4]]},
        {"ids": [[7]], "image": [[5, 6, 7, 8]]},
    ]


def test_the_writer_follows_the_layout(tmp_path):
    data.write_binary(tmp_path / "part", DESC, iter(INSTANCES))
    assert (tmp_path / "part").read_bytes() == b"".join(RECORDS)


def test_every_truncation_is_reported(tmp_path):
    for length in range(1, len(RECORDS[1])):
        path = write(tmp_path, RECORDS[0] + RECORDS[1][:length])
        with pytest.raises(FormatError, match=r"part\.txt, instance 2 .*slot.*end of the file"):
            list(data.create_feed(DESC, path))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "found an empty file"),
        (bytes(40), "slot 'ids': expected a count of at least 1, found 0"),
        (RECORDS[0], r"instance 1, slot 'image': expected 4 values .* found 2"),
    ],
)
def test_bad_files(tmp_path, content, complaint):
    with pytest.raises(FormatError, match=complaint):
        list(data.create_feed(DESC, write(tmp_path, content)))


@pytest.mark.parametrize(
    "change",
    [
        {"ids": []},
        {"ids": [2**64]},
        {"ids": [1.5]},
        {"ids": np.zeros(2**16, np.int64)},
        {"image": [[1, 2, 3]]},
        {"image": [["1", "2"]]},
        {"image": [[1e39, 2]]},
    ],
)
def test_a_bad_instance_leaves_the_old_file(tmp_path, change):
    path = write(tmp_path, "old")
    with pytest.raises(FeedError, match=f"instance 2, slot '{next(iter(change))}'"):
        data.write_binary(path, DESC, [INSTANCES[0], INSTANCES[1] | change])
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
