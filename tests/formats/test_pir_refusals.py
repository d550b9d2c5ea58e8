"""JSON that is not a sound program is refused by name."""

import json

import pytest

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.models import read_model
from fluidjax.formats.programs import parse_program
from tests.formats.support import FIXTURES, LFS_POINTER

REAL = (FIXTURES / "pir/inference.json").read_bytes()
HEADER = b'{"base_code":{"magic":"pir","version":4},"program":'


def tensor(*dims):
    return {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(dims), "NCHW", [], 0]}


def op(kind, operands=(), results=(), blocks=None, **attributes):
    return {
        "#": kind,
        "A": [{"N": name, "AT": value} for name, value in attributes.items()],
        "I": [{"%": number} for number in operands],
        "O": [{"%": number, "TT": tensor(2)} for number in results],
        "regions": [region(*ops) for ops in blocks or ()],
    }


def region(*ops):
    return {"blocks": [{"args": [], "ops": list(ops)}]}


def data(name="x", number=1):
    return op("1.data", [], [number], name={"#": "0.a_str", "D": name})


def program(*ops):
    return HEADER + json.dumps({"regions": [region(*ops)]}).encode() + b"}"


def nested(depth):
    ops = []
    for _ in range(depth):
        ops = [op("1.if", [1], blocks=[ops, []])]
    return program(data(), *ops)


REFUSED = {
    "is truncated or damaged: it does not parse as JSON": REAL[:-1],
    "does not parse as JSON .*utf-8": REAL.replace(b"linear_1", b"\xff"),
    "version 5 of Paddle 3's format": REAL.replace(b'"version":4', b'"version":5'),
    "version 0 of Paddle 3's format": REAL.replace(b'"version":4', b'"version":0'),
    "lacks the header": REAL.replace(b'"pir"', b'"fir"'),
    "JSON nests too deep": HEADER + b"[" * 1_000_000,
    "blocks nest more than 64 deep": nested(65),
    "one outermost region": HEADER + b"[]}",
    "op is malformed": program({"#": "relu"}),
    "shape is malformed": REAL.replace(b"[-1,4]", b'[-1,"4"]'),
    "attribute is malformed": REAL.replace(b'"0.a_bool","D":false', b'"0.a_bool","D":"no"'),
    "pd_op.relu.* no earlier op makes the value 7": program(op("1.relu", [7], [1])),
    "no earlier op makes the value 2": program(
        data(), op("1.if", [1], blocks=[[op("1.relu", [1], [2])], []]), op("1.relu", [2], [3])
    ),
    "two values with the number 1": program(data(), op("1.relu", [1], [1])),
    "two variables named 'x'": program(data(), data(number=2)),
    "pd_op.data' has no name": program(op("1.data", [], [1])),
    "in 'pd_op.if'": program(data(), op("1.if", [1], [2], blocks=[[], []])),
    "in 'pd_op.cast'.*dtype": program(data(), op("1.cast", [1], [2])),
    "expands to over 256 MiB": program(
        data("x" * 100_000), op("0.combine", [1] * 3000, [2]), op("1.add_n", [2], [3])
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_error_names_the_source_and_the_cause(cause):
    with pytest.raises(FormatError, match=f"^my.json .*{cause}"):
        parse_program(REFUSED[cause], "my.json")


def test_blocks_may_nest_up_to_the_limit():
    assert len(parse_program(nested(64)).blocks) == 1 + 2 * 64


def test_a_program_cut_short_anywhere_is_refused():
    for length in range(0, len(REAL), 37):
        with pytest.raises(FormatError, match=r"(?i)copy or download it again"):
            parse_program(REAL[:length])


def test_size_is_checked_before_parsing(tmp_path):
    with (tmp_path / "m.json").open("wb") as file:
        file.write(HEADER)
        file.truncate(limits.PIR_BYTES + 1)
    with pytest.raises(FormatError, match=r"m\.json is over 256 MiB"):
        read_model(tmp_path)
    with pytest.raises(FormatError, match="over 20,000,000 commas"):
        parse_program(HEADER + b"[" + b"[]," * 10_000_000)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"m.json": REAL}, r"no parameters beside it.*m\.pdiparams"),
        ({"m.json": b"", "m.pdiparams": b""}, r"m\.json is empty"),
        ({"m.json": LFS_POINTER, "m.pdiparams": LFS_POINTER}, r"m\.json is a Git LFS pointer"),
        ({"m.json": REAL, "m.pdiparams": REAL}, r"m\.pdiparams holds a program.*swapped"),
    ],
)
def test_a_broken_pair_of_files_is_named(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(FormatError, match=cause):
        read_model(tmp_path)
