"""Reading and checking a DataFeedDesc."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from fluidjax.errors import FormatError
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike, shown


@dataclasses.dataclass(frozen=True)
class Slot:
    """One counted run of values in each instance. A dense slot's `shape` is that of a batch."""

    name: str
    is_float: bool
    is_dense: bool
    is_used: bool
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        """Ids are handed over as int64, with the bits of the uint64."""
        return np.dtype(np.float32 if self.is_float else np.int64)

    def width(self, batch_size: int) -> int | None:
        """How many values each instance must have, if the shape says so."""
        if not self.is_dense or not self.shape or -1 in self.shape[1:]:
            return None
        if self.shape[0] == -1:
            return math.prod(self.shape[1:])
        width, left_over = divmod(math.prod(self.shape), batch_size)
        if left_over:
            raise FormatError(
                f"the dense slot {self.name!r} has the shape {list(self.shape)}, which "
                f"{batch_size} instances cannot fill; start it with -1, for the batch"
            )
        return width


def parse_desc(text: str, source: str = "the desc") -> DataFeedDesc:
    """Parse a desc in protobuf's text format."""
    try:
        return text_format.Parse(text.removeprefix("\ufeff"), DataFeedDesc())
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise FormatError(f"{source} is not a DataFeedDesc: {error}") from None


def read_desc(path: PathLike) -> DataFeedDesc:
    """Read a desc file. Its `pipe_command` is kept, so check it before making a feed of it."""
    try:
        text = Path(path).read_text(encoding="utf-8")
    except OSError as error:
        raise FormatError(f"{shown(path)}: cannot read the desc: {error.strerror}") from None
    except UnicodeError as error:
        raise FormatError(f"{path}: the desc is not UTF-8 text: {error}") from None
    return parse_desc(text, str(path))


def pipe_command_of(desc: DataFeedDesc) -> str | None:
    """The desc's pipe command, unless it would leave the file as it is."""
    return None if desc.pipe_command.strip() in ("", "cat") else desc.pipe_command


def slots_of(desc: DataFeedDesc) -> tuple[Slot, ...]:
    """The desc's slots, checked."""
    slots: dict[str, Slot] = {}
    for number, slot in enumerate(desc.multi_slot_desc.slots, 1):
        if not slot.name:
            raise FormatError(f"slot {number} of the desc has no name")
        if slot.name in slots:
            raise FormatError(f"the desc has two slots named {slot.name!r}")
        if slot.type not in ("float", "uint64"):
            raise FormatError(
                f"the slot {slot.name!r} has the type {slot.type!r}; expected 'float' or 'uint64'"
            )
        shape = tuple(slot.shape) if slot.is_dense and slot.is_used else ()
        if any(size < 1 and size != -1 for size in shape):
            raise FormatError(f"the slot {slot.name!r} cannot have the shape {list(shape)}")
        if len(shape) > 32 or abs(math.prod(shape)) >= 2**31:
            raise FormatError(f"the shape {list(shape)} of the slot {slot.name!r} is too large")
        is_dense = slot.is_dense and slot.is_used
        slots[slot.name] = Slot(slot.name, slot.type == "float", is_dense, slot.is_used, shape)
    if not any(slot.is_used for slot in slots.values()):
        raise FormatError("the desc uses no slot: set is_used on at least one")
    return tuple(slots.values())
