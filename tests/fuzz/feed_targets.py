"""The parsers of `fluidjax.data` as functions of bytes, each with files to start from."""

import contextlib
import re
import struct
import tempfile
from pathlib import Path

import numpy as np

from fluidjax import data
from fluidjax.errors import FluidError
from tests.data.helpers import BINARY, BOX, STREAM, desc, plain, slot, write

FIXTURES = Path(__file__).parents[1] / "fixtures/feeds"
SLOTS = slot("ids"), slot("weights", "float"), slot("label", shape=[-1, 1])


@contextlib.contextmanager
def saved(content):
    with tempfile.TemporaryDirectory() as folder:
        yield write(Path(folder), content)


def text(content):
    """Whatever is accepted must be what a plain reading of the tokens gives."""
    with saved(content) as path:
        batches = [plain(b) for b in data.create_feed(desc(STREAM, *SLOTS, batch_size=1), path)]
    bom = b"\xef\xbb\xbf"
    lines = [
        line.removeprefix(bom).split() for line in re.split(b"[\r\n]", content.removeprefix(bom))
    ]
    for batch, tokens in zip(batches, map(iter, filter(None, lines)), strict=True):
        for name, (values,) in batch.items():
            given = [next(tokens) for _ in range(int(next(tokens)))]
            if name == "weights":
                # Going through a double can be one step off.
                expected = [float(token) for token in given]
                np.testing.assert_allclose(values, expected, rtol=2**-23, atol=2**-149)
            else:
                assert [value % 2**64 for value in values] == [
                    int(token) % 2**64 for token in given
                ]


def prefixed_text(content):
    slots = slot("dense", shape=[]), slot("unused", used=False), slot("sparse", "float")
    with saved(content) as path:
        feed = data.create_feed(desc(BOX, *slots), path, parse_ins_id=True, parse_logkey=True)
        feed.merge_by_id(0)
        feed.group_page_views()
        list(feed)


def binary(content):
    slots = slot("ids"), slot("unused", "float", used=False), slot("x", "float", [-1, -1])
    with saved(content) as path:
        list(data.create_feed(desc(BINARY, *slots, batch_size=2), path))


def desc_text(content):
    with saved(content) as path:
        feed = data.open_feed(path, FIXTURES / "queue_basic/part-0.txt")
        with contextlib.suppress(FluidError):
            list(feed)


_LOGKEY = b"000000000000de0200000000000000a1"
_RECORD = struct.pack("<H2Q Hf H2Q2f", 2, 5, 6, 1, 9, 4, 2, 2, 1, 2)
_DESCS = ["queue_basic", "memory_dense_shapes", "box_join_two_page_views"]

TARGETS = {
    "text": (
        text,
        [(FIXTURES / f"queue_{n}/part-0.txt").read_bytes() for n in ("basic", "whitespace")],
    ),
    "prefixed_text": (prefixed_text, [b"1 a 1 %s 2 1 2 1 7 2 0 1e-3\n" % _LOGKEY * 2]),
    "binary": (binary, [_RECORD * 2, _RECORD * 4]),
    "desc": (desc_text, [(FIXTURES / name / "desc.prototxt").read_bytes() for name in _DESCS]),
}
