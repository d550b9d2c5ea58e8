"""Programs: the ProgramDesc message, checked so that later layers can trust its structure."""

import copy
import functools
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from fluidjax.errors import FormatError
from fluidjax.formats import limits
from fluidjax.formats.early import respell
from fluidjax.formats.files import HEAD_BYTES, Content, identify, opened
from fluidjax.formats.framework_pb2 import BlockDesc, OpDesc, ProgramDesc
from fluidjax.formats.optimized.expansion import expand
from fluidjax.formats.pir.syntax import check_size
from fluidjax.formats.pir.translation import translate

_BLOCK, _BLOCKS = 8, 10  # attribute types
_LITE_KERNEL = "__@kernel_type_attr@__"  # on every op that paddle_lite_opt writes as protobuf


def parse_program(data: bytes, source: str = "the program") -> ProgramDesc:
    """Parse a serialized program of any Paddle from 0.12 on. Errors call it `source`."""
    content = _checked_content(data, source)
    try:
        desc = translate(data, source) if content is Content.PIR else ProgramDesc.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if content is Content.UNKNOWN:
            raise FormatError(
                f"{source} does not begin or parse as a Paddle program. "
                "If it should be one, copy or download it again"
            ) from error
        raise FormatError(
            f"{source} is truncated or damaged: it does not parse as a program. "
            "Copy or download it again"
        ) from error
    if problem := next(_problems(desc), None):
        raise FormatError(f"{source} is not a valid program: {problem}")
    respell(desc, source)
    if any(attr.name == _LITE_KERNEL for op in desc.blocks[0].ops[:1] for attr in op.attrs):
        raise FormatError(f"{source} {Content.LITE.value}")
    expand(desc, source)
    return desc


def read_program(path: Path) -> ProgramDesc:
    with opened(path) as file:
        if _checked_content(file.read(HEAD_BYTES), str(path)) is Content.PIR:
            check_size(path.stat().st_size, str(path))
        if path.stat().st_size > limits.PROGRAM_BYTES:
            raise FormatError(f"{path} is larger than 2 GiB, which no program can be")
        file.seek(0)
        return parse_program(file.read(), str(path))


def serialize_program(desc: ProgramDesc) -> bytes:
    """The bytes of a program's file. Tracebacks are left out: they hold their author's paths."""
    desc = copy.deepcopy(desc)
    for op in (op for block in desc.blocks for op in block.ops):
        for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:
            op.attrs.remove(attr)
    return desc.SerializeToString()


def _checked_content(data: bytes, source: str) -> Content:
    content = identify(data)
    if content in (Content.TENSORS, Content.PICKLE):
        raise FormatError(
            f"{source} is not a program: it {content.value}. "
            "Were the program and the parameters swapped?"
        )
    if content not in (Content.PROGRAM, Content.PIR, Content.UNKNOWN):
        raise FormatError(f"{source} {content.value}")
    return content


def _problems(desc: ProgramDesc) -> Iterator[str]:
    """What is wrong with `desc`. Each check relies on those before it."""
    if not desc.blocks:
        yield "it has no blocks"
    for index, block in enumerate(desc.blocks):
        yield from _block_problems(block, index, len(desc.blocks))
    # Paddle 2's gradient merge makes a branch its own forward block, which adds nothing.
    inherits = [{b.parent_idx, *({b.forward_block_idx} - {b.idx})} - {-1} for b in desc.blocks]
    inherits[0] = set()  # the earliest versions gave block 0 itself as its parent
    yield from _nesting_problems(inherits, "is its own ancestor")
    runs = [[index for op in block.ops for index in _sub_blocks(op)] for block in desc.blocks]
    yield from _nesting_problems([set(run) for run in runs], "contains itself")
    if _expanded_size(runs) > limits.BLOCK_RUNS:
        yield f"its ops share blocks, which expand to over {limits.BLOCK_RUNS:,}"


def _block_problems(block: BlockDesc, index: int, count: int) -> Iterator[str]:
    if not block.HasField("idx") or block.idx != index:
        yield f"block {index} is not numbered {index}"
    if block.parent_idx not in (range(count) if index else (-1, 0)):
        yield f"block {index} cannot have block {block.parent_idx} as its parent"
    if not -1 <= block.forward_block_idx < count:
        yield f"block {index} is the gradient of block {block.forward_block_idx}, which is missing"
    for var in block.vars:
        # Where a string is not UTF-8, protobuf hands out its bytes.
        if not isinstance(var.name, str):
            yield f"the variable name {var.name!r} is not UTF-8"
        if not var.type.HasField("type"):
            yield f"variable {var.name!r} has no type"
    for position, op in enumerate(block.ops):
        if not op.type:
            yield f"op {position} of block {index} has no type"
        for name in _names(op):
            if not isinstance(name, str):
                yield f"the name {name!r} in op {position} of block {index} is not UTF-8"
        for sub_block in _sub_blocks(op):
            if not 0 <= sub_block < count:
                yield f"op {op.type!r} of block {index} runs block {sub_block}, which is missing"


def _names(op: OpDesc) -> Iterator[object]:
    yield op.type
    for slot in (*op.inputs, *op.outputs):
        yield slot.parameter
        yield from slot.arguments
    for attr in op.attrs:
        yield from (attr.name, attr.var_name, *attr.vars_name)


def _sub_blocks(op: OpDesc) -> Iterator[int]:
    for attr in op.attrs:
        if attr.type == _BLOCK:
            yield attr.block_idx
        elif attr.type == _BLOCKS:
            yield from attr.blocks_idx


def _nesting_problems(links: list[set[int]], cyclic: str) -> Iterator[str]:
    """Follow `links` from every block at once; whatever still leads on at the limit is at fault."""
    reached = set(range(len(links)))
    for _ in range(limits.BLOCK_NESTING + 1):
        previous, reached = reached, {target for block in reached for target in links[block]}
        if not reached:
            return
        if reached == previous:  # only a cycle keeps the set from shrinking
            came_from = {target: block for block in reached for target in links[block]}
            block = min(reached)
            for _ in reached:
                block = came_from[block]
            yield f"block {block} {cyclic}"
    yield f"its blocks nest more than {limits.BLOCK_NESTING} deep"


def _expanded_size(runs: list[list[int]]) -> int:
    """Count blocks as a trace would visit them: 60 that each run the next twice make 2**60."""

    @functools.cache
    def size(block: int) -> int:
        return 1 + sum(map(size, runs[block]))

    return size(0)
