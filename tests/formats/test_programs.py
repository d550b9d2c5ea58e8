import pickle

import pytest

from fluidjax.errors import FormatError
from fluidjax.formats.framework_pb2 import ProgramDesc
from fluidjax.formats.programs import parse_program
from tests.formats.support import FIXTURES, LFS_POINTER

PROGRAM = (FIXTURES / "separate/__model__").read_bytes()


def blocks(parents, runs=()):
    desc = ProgramDesc()
    for index, parent in enumerate(parents):
        desc.blocks.add(idx=index, parent_idx=parent)
    for outer, inner in runs:
        desc.blocks[outer].ops.add(type="while").attrs.add(name="b", type=8, block_idx=inner)
    return desc.SerializeToString()


@pytest.mark.parametrize(
    ("path", "version"), [("separate/__model__", 1008005), ("pdmodel/model_v1.2.pdmodel", 2006002)]
)
def test_a_program_is_written_back_byte_for_byte(path, version):
    data = (FIXTURES / path).read_bytes()
    desc = parse_program(data)
    assert desc.version.version == version
    assert desc.SerializeToString() == data


def test_blocks_may_nest_up_to_the_limit():
    chain = blocks(range(-1, 64), [(index, index + 1) for index in range(64)])
    assert len(parse_program(chain).blocks) == 65


EARLY = {"program_desc_str": PROGRAM, "feed_var_names": ["x"], "fetch_var_names": ["y"]}
REFUSED = {
    "is empty": b"",
    "git lfs pull": LFS_POINTER,
    "Paddle 0.11": pickle.dumps(EARLY, 2),
    "Paddle 0.12 or later": pickle.dumps(EARLY, 0),
    "web page": b"<!DOCTYPE html><html>Not found</html>",
    "holds tensors.*swapped": (FIXTURES / "combined/__params__").read_bytes(),
    "is a pickle.*swapped": (FIXTURES / "pickles/state.pdparams").read_bytes(),
    "truncated or damaged": PROGRAM[:1000],
    "no blocks": ProgramDesc(version={"version": 1}).SerializeToString(),
    "UTF-8|damaged": PROGRAM.replace(b"w10", b"w\xff0"),
    "block 1 is not numbered 1": blocks([-1]) + blocks([-1]),
    "block 1 cannot have block 5": blocks([-1, 5]),
    "block [12] is its own ancestor": blocks([-1, 2, 1]),
    "runs block 3, which is missing": blocks([-1], [(0, 3)]),
    "block 0 contains itself": blocks([-1], [(0, 0)]),
    "block [23] contains itself": blocks([-1, 0, 0, 0], [(0, 2), (2, 3), (3, 2), (3, 1)]),
    "nest more than 64": blocks(range(-1, 65)),
    "share blocks": blocks(range(-1, 60), 2 * [(index, index + 1) for index in range(60)]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_error_names_the_source_and_the_cause(cause):
    with pytest.raises(FormatError, match=f"^my.pdmodel .*({cause})"):
        parse_program(REFUSED[cause], "my.pdmodel")
