import ctypes
import ctypes.util
import decimal
import gzip

import numpy as np
import pytest

from fluidjax import data
from fluidjax.data import sources
from fluidjax.errors import FormatError
from tests.data.helpers import MEMORY, STREAM, column, desc, plain, slot, write

SLOTS = slot("ids"), slot("weights", "float"), slot("label", shape=[-1, 1])
CLEAN = "2 11 12 1 0.5 1 1\n1 21 2 -2.5 100 1 0\n"
BATCH = {"ids": [[11, 12], [21]], "weights": [[0.5], [-2.5, 100]], "label": [[1], [0]]}


@pytest.mark.parametrize("feed", [STREAM, MEMORY])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  ").replace("\n", " \n "),
        CLEAN.replace("\n", "\n\n \t\n"),
        CLEAN.replace("\n", " # a note\n"),
        CLEAN.replace("\n", " 3fa8 #seen 2 times\n"),
        CLEAN.replace("0.5", "5e-1").replace("100", "1.0E+2").replace("-2.5", "-.25e1"),
        CLEAN.replace("11", "+011"),
        CLEAN.rstrip(),
        "\n" + CLEAN,
        "\ufeff" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff"),
    ],
)
def test_files_as_people_save_them(tmp_path, feed, text):
    (batch,) = data.create_feed(desc(feed, *SLOTS), write(tmp_path, text))
    assert plain(batch) == BATCH


@pytest.mark.parametrize("feed", [STREAM, MEMORY])
@pytest.mark.parametrize(
    ("line", "name", "complaint"),
    [
        ("3 7 8", "ids", "expected 3 value(s), found 2 before the end of the line"),
        ("1 7", "weights", "expected a count, found the end of the line"),
        ("0 1 0.5 1 1", "ids", "expected a count of at least 1, found 0"),
        ("-1 7 1 0.5 1 1", "ids", "expected a count, found '-1'"),
        ("1 7 0.5 1 1", "weights", "expected a count, found '0.5'"),
        ("99999999999999999999999 7", "ids", "expected a count, found '9999"),
        ("1 7x 1 0.5 1 1", "ids", "expected an integer id, found '7x'"),
        ("1 1.5 1 0.5 1 1", "ids", "expected an integer id, found '1.5'"),
        ("1 1.2E+19 1 0.5 1 1", "ids", "expected an integer id, found '1.2E+19'"),
        ("1 - 1 0.5 1 1", "ids", "expected an integer id, found '-'"),
        (f"1 {2**64} 1 0.5 1 1", "ids", f"expected an id from -2^63 to 2^64-1, found '{2**64}'"),
        (f"1 {-(2**63) - 1} 1 0.5 1 1", "ids", "expected an id from -2^63 to 2^64-1"),
        ("1 7 1 0,5 1 1", "weights", "expected a number, found '0,5'"),
        ("1 7 1 0e 1 1", "weights", "expected a number, found '0e'"),
        ("1 7 1 . 1 1", "weights", "expected a number, found '.'"),
        ("1 7 1 1_0 1 1", "weights", "expected a number, found '1_0'"),
        ("1 7 1 1e39 1 1", "weights", "expected a number that fits float32, found '1e39'"),
        ("1 7 1 0.5 2 1 1", "label", "expected a count of 1, found 2"),
    ],
)
def test_a_bad_line_names_its_file_line_and_slot(tmp_path, feed, line, name, complaint):
    path = write(tmp_path, f"{CLEAN}\r\n{line}\n{CLEAN}")
    with pytest.raises(FormatError) as error:
        list(data.create_feed(desc(feed, *SLOTS), path))
    assert f"{path}, line 4, slot {name!r}: {complaint}" in str(error.value)


@pytest.mark.parametrize("feed", [STREAM, MEMORY])
@pytest.mark.parametrize("rest", ["1 21 1 0.5 1 0", "-.5", "note 7", "\ufeff1 21", "1 7 # note"])
def test_numbers_after_the_last_slot_must_be_declared_unused(tmp_path, feed, rest):
    path = write(tmp_path, f"{CLEAN.rstrip()} {rest}\n")
    with pytest.raises(FormatError) as error:
        list(data.create_feed(desc(feed, *SLOTS), path))
    expected = f"{path}, line 2: expected the end of the line after slot 'label', found {rest!r}"
    assert expected in str(error.value)
    (batch,) = data.create_feed(desc(feed, *SLOTS), path, allow_trailing_slots=True)
    assert plain(batch) == BATCH


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [4, 7, 18, 19, 40])
def test_lines_are_counted_across_blocks(tmp_path, monkeypatch, ending, block):
    monkeypatch.setattr(sources, "BLOCK_BYTES", block)
    path = write(tmp_path, (CLEAN * 5 + "1 x").replace("\n", ending))
    with pytest.raises(FormatError, match="line 11, slot 'ids'"):
        list(data.create_feed(desc(STREAM, *SLOTS), path))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 1 << 20)
    path = write(tmp_path, gzip.compress(b"1" * (3 << 20)), "part.gz")
    with pytest.raises(FormatError, match=r"part\.gz: a line is longer than 1 MiB"):
        list(data.create_feed(desc(STREAM, *SLOTS), path))


def test_utf16_is_named(tmp_path):
    with pytest.raises(FormatError, match=r"line 1.*UTF-16"):
        list(data.create_feed(desc(STREAM, *SLOTS), write(tmp_path, CLEAN.encode("utf-16"))))


def test_ids_keep_all_their_bits(tmp_path):
    ids = [0, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, -5, -(2**63)]
    path = write(tmp_path, f"{len(ids)} {' '.join(map(str, ids))}")
    (batch,) = data.create_feed(desc(STREAM, slot("ids")), path)
    assert batch["ids"].values.dtype == np.int64
    assert batch["ids"].values.view(np.uint64).ravel().tolist() == [i % 2**64 for i in ids]


def test_floats_are_those_of_strtof(tmp_path):
    if not (library := ctypes.util.find_library("c")):
        pytest.skip("there is no C library to compare with")
    strtof = ctypes.CDLL(library).strtof
    strtof.restype = ctypes.c_float
    random = np.random.default_rng(0)
    singles = random.integers(0, 0x7F7FFFFF, 2000, np.uint32).view(np.float32)
    tokens = ["nan", "-Inf", "infinity", "-0.0", "1e-999", "0e999", "16777217", "3.4028235e38"]
    tokens += ["0." + "0" * 90 + "1e91", "1" + "0" * 90 + "e-90", "1e-45", "7e-46"]
    with decimal.localcontext(prec=200):
        for single in singles:
            above = np.nextafter(single, np.float32(np.inf))
            halfway = decimal.Decimal((float(single) + float(above)) / 2)
            nudge = halfway.scaleb(-30)
            tokens += map(str, [single, -float(single), halfway, halfway + nudge, halfway - nudge])
            tokens.append(f"{halfway:.{random.integers(0, 20)}e}".replace("3.5e+38", "1"))
    path = write(tmp_path, f"{len(tokens)} {' '.join(tokens)}")
    (batch,) = data.create_feed(desc(STREAM, slot("x", "float")), path)
    expected = np.float32([strtof(token.encode(), None) for token in tokens])
    np.testing.assert_array_equal(
        batch["x"].values.ravel().view(np.uint32), expected.view(np.uint32)
    )


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([-1, 2, 3], [(2, 2, 3), (1, 2, 3)]),
        ([2, 6], [(2, 6), (1, 6)]),
        ([], [(2, 6), (1, 6)]),
        ([-1, -1, 2], [(2, 3, 2), (1, 3, 2)]),
    ],
)
def test_dense_shapes(tmp_path, shape, expected):
    path = write(tmp_path, "6 0 1 2 3 4 5\n" * 3)
    batches = list(data.create_feed(desc(STREAM, slot("x", shape=shape), batch_size=2), path))
    assert [batch["x"].shape for batch in batches] == expected
    assert column(batches, "x") == [[0, 1, 2, 3, 4, 5]] * 3


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [([], "line 2, slot 'x': expected a count of 1, found 3"), ([-1, -1], "from 1 to 3 values")],
)
def test_dense_instances_must_be_alike(tmp_path, shape, complaint):
    with pytest.raises(FormatError, match=complaint):
        list(
            data.create_feed(desc(STREAM, slot("x", shape=shape)), write(tmp_path, "1 1\n3 1 2 3"))
        )
