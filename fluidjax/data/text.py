"""The text form of slot files: one instance a line, each slot a count and then its values."""

from __future__ import annotations

import decimal
import math
import re
import warnings
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fluidjax.data.background import closing
from fluidjax.data.desc import Slot
from fluidjax.data.instances import LOGKEY, Instances
from fluidjax.errors import FormatError

IdOverflow = Literal["raise", "saturate"]

_INTEGER = re.compile(rb"[+-]?\d+")
_DECIMAL = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NOT_FINITE = re.compile(rb"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_TOKEN, _REST_OF_LINE = re.compile(rb"\S*"), re.compile(rb"[^\r\n]*")
_SURPLUS_ADVICE = (
    "Is a line break lost, or a slot missing from the desc? If these are unused slots, say so with "
    "allow_trailing_slots=True, a dataset's set_allow_trailing_slots(True), or "
    "--allow-trailing-slots on the command line"
)


class _Field(NamedTuple):
    label: str
    kind: int
    width: int
    drops_zeros: bool
    column: tuple[str, Any] | None


class TextParser:
    """Parses lines of `slots`, each line perhaps starting with `prefixes` (columns' names).

    With `drop_zeros`, a sparse slot loses its zeros, and holds a single 0 if nothing is left.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        batch_size: int,
        prefixes: Sequence[str] = (),
        *,
        drop_zeros: bool = False,
        id_overflow: IdOverflow = "raise",
        allow_trailing_slots: bool = False,
    ) -> None:
        from fluidjax.data import kernels

        self._saturates = id_overflow == "saturate"
        self._allows_surplus = bool(allow_trailing_slots)
        self._words_per_byte = 1.0 if prefixes else 0.5
        self._fields = []
        for name in prefixes:
            kind, dtype = (
                (kernels.LOGKEY, np.uint64) if name == LOGKEY else (kernels.TEXT, np.uint8)
            )
            self._fields.append(_Field(f"the {name[1:]}", kind, 1, False, (name, dtype)))
        for slot in slots:
            unknown = kernels.FIRST_WIDTH if slot.is_dense and not slot.shape else kernels.ANY_WIDTH
            self._fields.append(
                _Field(
                    f"slot {slot.name!r}",
                    kernels.FLOAT if slot.is_float else kernels.ID,
                    slot.width(batch_size) or unknown,
                    drop_zeros and not slot.is_dense,
                    (slot.name, slot.dtype) if slot.is_used else None,
                )
            )

    def empty(self) -> Instances:
        columns = dict(field.column for field in self._fields if field.column)
        offsets = np.zeros((len(columns), 1), np.int64)
        return Instances({name: np.zeros(0, dtype) for name, dtype in columns.items()}, offsets)

    def parse(self, blocks: Iterable[bytes], source: str) -> Generator[Instances, None, None]:
        """Parse the blocks of one file. Each must end with a line break."""
        from fluidjax.data import kernels

        _, kinds, widths, drops_zeros, columns = zip(*self._fields, strict=True)
        layout = np.array(kinds, np.int64), np.array(widths, np.int64), np.array(drops_zeros)
        lines_before, warned = 0, False
        with closing(blocks) as blocks:
            for block in blocks:
                if not block.endswith((b"\n", b"\r")):
                    raise ValueError("the scanner needs a line break to stop at")
                # A value takes two bytes at least, and a field four.
                words = np.empty(int(len(block) * self._words_per_byte) + 1, np.uint64)
                counts = np.empty((len(block) // (4 * len(kinds)) + 1, len(kinds)), np.int64)
                text = np.frombuffer(block, np.uint8)
                rows, lines, fault, at, doubts = kernels.scan_text(
                    text, *layout, self._allows_surplus, words, counts
                )
                for line, field, start, word in doubts:
                    token = _match(_TOKEN, block, start)
                    where = f"{source}, line {lines_before + line}, {self._fields[field].label}"
                    if kinds[field] == kernels.FLOAT:
                        words[word] = _exact_float(token, where).view(np.uint32)
                    else:
                        self._refuse_id(token, where, warned)
                        warned = True
                if fault == kernels.SURPLUS:
                    raise FormatError(
                        f"{source}, line {lines_before + lines}: expected the end of the line "
                        f"after {self._fields[-1].label}, found "
                        f"{_show(_match(_REST_OF_LINE, block, at).strip())}. {_SURPLUS_ADVICE}"
                    )
                if fault != kernels.NO_FAULT:
                    where = f"{source}, line {lines_before + lines}, {self._fields[fault].label}"
                    tokens = _match(_REST_OF_LINE, block, at).split()
                    raise FormatError(f"{where}: {_describe_fault(tokens, layout[1][fault])}")
                lines_before += lines
                yield Instances.from_words(words, counts[:rows], columns)

    def _refuse_id(self, token: bytes, where: str, warned: bool) -> None:
        if not _INTEGER.fullmatch(token):
            raise FormatError(f"{where}: expected an integer id, found {_show(token)}")
        fault = f"{where}: expected an id from -2^63 to 2^64-1, found {_show(token)}"
        if not self._saturates or token.startswith(b"-"):
            raise FormatError(fault)
        if not warned:
            warnings.warn(f"{fault}; such ids are read as 2^64-1, as in Fluid", stacklevel=1)


def _match(pattern: re.Pattern[bytes], block: bytes, start: int) -> bytes:
    match = pattern.match(block, start)
    return match[0] if match else b""


def _show(token: bytes) -> str:
    shown = repr(token[:60].decode(errors="replace") + "..." * (len(token) > 60))
    return f"{shown} (is the file UTF-16, compressed or binary?)" if b"\0" in token else shown


def _describe_fault(tokens: Sequence[bytes], width: int) -> str:
    """What is wrong with the field that starts at `tokens`."""
    if not tokens:
        return "expected a count, found the end of the line"
    if not re.fullmatch(rb"\+?\d{1,18}", tokens[0]):
        return f"expected a count, found {_show(tokens[0])}"
    count = int(tokens[0])
    if count == 0:
        return "expected a count of at least 1, found 0; write an empty slot as '1 0'"
    if width > 0 and count != width:
        return f"expected a count of {width}, found {count}"
    if len(tokens) <= count:
        return f"expected {count} value(s), found {len(tokens) - 1} before the end of the line"
    return f"expected 32 characters, the last 21 hexadecimal, found {_show(tokens[1])}"


def _exact_float(token: bytes, where: str) -> np.float32:
    """The float32 nearest to a token that the scanner could not vouch for."""
    if _NOT_FINITE.fullmatch(token):
        return np.float32(float(token))
    if not _DECIMAL.fullmatch(token):
        raise FormatError(f"{where}: expected a number, found {_show(token)}")
    double = float(token)
    # Rounding twice is harmless if the first rounding is to an odd last bit.
    if math.isfinite(double) and not np.float64(double).view(np.uint64) & np.uint64(1):
        error = decimal.Decimal(token.decode()).compare(decimal.Decimal.from_float(double))
        double = math.nextafter(double, int(error) * math.inf) if error else double
    with np.errstate(over="ignore", under="ignore"):
        single = np.float32(double)
    if np.isinf(single):
        raise FormatError(f"{where}: expected a number that fits float32, found {_show(token)}")
    return single
