"""Random instances come back from the text and binary forms as they went in."""

import gzip
import json

import numpy as np
import pytest

from fluidjax import data
from fluidjax.data import binary, sources
from tests.data.helpers import BINARY, MEMORY, STREAM, desc, plain, slot, write


def random_slots(random):
    slots = []
    for number in range(random.integers(1, 7)):
        shape = [None, None, [-1], [-1, 3], [-1, 2, 2]][random.integers(5)]
        type = str(random.choice(["uint64", "float"]))
        slots.append(slot(f"s{number}", type, shape, used=bool(random.random() < 0.7)))
    slots[random.integers(len(slots))]["is_used"] = True
    return slots


def random_values(random, spec):
    count = int(np.prod(spec["shape"][1:])) if "shape" in spec else random.integers(1, 6)
    if spec["type"] == "float":
        values = np.float32(random.normal(size=count) * 10.0 ** random.integers(-9, 9, count))
    else:
        values = random.integers(0, 2**64, count, np.uint64) >> np.uint64(random.integers(64))
    return values * (random.random(count) < 0.8)


def as_read(values, spec, feed):
    values = (values if spec["type"] == "float" else values.view(np.int64)).tolist()
    if feed == MEMORY and "shape" not in spec:
        return [value for value in values if abs(value) >= 1e-6] or [0]
    return values


def save(folder, number, feed_desc, instances):
    if feed_desc.name == BINARY:
        data.write_binary(folder / f"{number}.bin", feed_desc, instances)
        return folder / f"{number}.bin"
    lines = [" ".join(f"{len(v)} {' '.join(map(str, v))}" for v in i.values()) for i in instances]
    text = "\n".join(lines).encode()
    return write(
        folder, *((gzip.compress(text), f"{number}.gz") if number % 2 else (text, f"{number}"))
    )


@pytest.mark.parametrize("feed", [STREAM, MEMORY, BINARY])
@pytest.mark.parametrize("seed", range(25))
def test_round_trip_and_resume(tmp_path, monkeypatch, feed, seed):
    random = np.random.default_rng(seed)
    block = int(random.choice([16, 200, 1 << 20]))
    monkeypatch.setattr(sources, "BLOCK_BYTES", block)
    monkeypatch.setattr(binary, "BLOCK_BYTES", block)
    slots, size = random_slots(random), int(random.integers(1, 9))
    feed_desc = desc(feed, *slots, batch_size=size)
    files = [
        [{s["name"]: random_values(random, s) for s in slots} for _ in range(length)]
        for length in random.integers(feed == BINARY, 20, random.integers(1, 5))
    ]
    paths = [save(tmp_path, number, feed_desc, file) for number, file in enumerate(files)]
    runs = files if feed == BINARY else [[instance for file in files for instance in file]]
    batches = [run[start : start + size] for run in runs for start in range(0, len(run), size)]
    drop_last = seed % 3 == 0
    expected = [
        {s["name"]: [as_read(i[s["name"]], s, feed) for i in batch] for s in slots if s["is_used"]}
        for batch in batches
        if len(batch) == size or not drop_last
    ]

    def reopen():
        threads = int(random.integers(1, 4))
        return data.create_feed(feed_desc, paths, threads=threads, drop_last=drop_last)

    assert [plain(batch) for batch in reopen()] == expected
    stop = random.integers(len(expected) + 1)
    with reopen().batches(prefetch=seed % 4) as first:
        head = [plain(next(first)) for _ in range(stop)]
        position = json.loads(json.dumps(first.position))
    assert head + [plain(batch) for batch in reopen().batches(position)] == expected
