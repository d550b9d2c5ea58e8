"""The parsers' inner loops, compiled by Numba and run without the GIL.

Both scanners turn each field of each instance into 64-bit words (an id, a float32's bits, a byte of
text) and a count of them. They only find faults; `text` and `binary` put them into words.
Import this module late: Numba is slow to load.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]
Ints = NDArray[np.int64]

ID, FLOAT, TEXT, LOGKEY = range(4)
ANY_WIDTH, FIRST_WIDTH = 0, -1
NO_FAULT, SURPLUS = -1, -2

TAB, LF, CR, SPACE, HASH, PLUS, MINUS, POINT, ZERO, LOWER_A, LOWER_E = b"\t\n\r #+-.0ae"
LOWER_CASE = 0x20
TEN, MAX_ID, MAX_NEGATED_ID = np.uint64(10), np.uint64(2**64 - 1), np.uint64(2**63)
POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(-80, 41)])


def kernel(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(nogil=True, cache=True)(function))
    except RuntimeError:  # There is no folder to cache in.
        return cast(Function, numba.njit(nogil=True)(function))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True)(function))


@inlined
def byte_at(data: Bytes, at: int) -> int:
    # An unsigned index spares the test for a negative one.
    return int(np.int64(data[np.uint64(at)]))


@inlined
def is_space(byte: int) -> bool:
    return byte == SPACE or TAB <= byte <= CR


@inlined
def is_digit(byte: int) -> bool:
    return 0 <= byte - ZERO <= 9


@inlined
def is_line_end(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inlined
def skip_blanks(text: Bytes, at: int) -> int:
    while is_space(byte_at(text, at)) and not is_line_end(byte_at(text, at)):
        at += 1
    return at


@inlined
def token_end(text: Bytes, at: int) -> int:
    while not is_space(byte_at(text, at)):
        at += 1
    return at


@inlined
def read_sign(text: Bytes, at: int) -> tuple[bool, int]:
    byte = byte_at(text, at)
    return byte == MINUS, at + ((byte == MINUS) | (byte == PLUS))


@inlined
def read_id(text: Bytes, at: int) -> tuple[np.uint64, int, bool]:
    """An integer's bits, where it ends, and whether it is well formed and in range."""
    negative, start = read_sign(text, at)
    value, at = np.uint64(0), start
    while is_digit(byte_at(text, at)):
        digit = byte_at(text, at) - ZERO
        if value >= MAX_ID // TEN and (value > MAX_ID // TEN or digit > 5):
            return MAX_ID, token_end(text, at), False
        value = value * TEN + np.uint64(digit)
        at += 1
    if at == start or not is_space(byte_at(text, at)) or (negative and value > MAX_NEGATED_ID):
        return MAX_ID, token_end(text, at), False
    return (~value + np.uint64(1) if negative else value), at, True


@inlined
def read_float(text: Bytes, at: int) -> tuple[np.float32, int, bool]:
    """A decimal number, where it ends, and whether it is sure to be the nearest float32."""
    negative, at = read_sign(text, at)
    mantissa = exponent = digits = 0
    in_fraction = False
    while True:
        byte = byte_at(text, at)
        if is_digit(byte):
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + (byte - ZERO)
                exponent -= in_fraction
            else:
                exponent += not in_fraction
        elif byte == POINT and not in_fraction:
            in_fraction = True
        else:
            break
        at += 1
    if digits and byte | LOWER_CASE == LOWER_E:
        shrinks, at = read_sign(text, at + 1)
        power = digits = 0
        while is_digit(byte_at(text, at)):
            power = min(power * 10 + byte_at(text, at) - ZERO, 10**12)
            digits, at = digits + 1, at + 1
        exponent += -power if shrinks else power
    if not digits or not is_space(byte_at(text, at)):
        return np.float32(np.nan), token_end(text, at), False
    value = mantissa * POWERS_OF_TEN[min(max(exponent, -80), 40) + 80]
    # The product is off by a few last bits, which matters only halfway between two float32s.
    exact = exponent == 0 and mantissa < 2**53
    sure = exact or np.float32(value * (1 - 1e-15)) == np.float32(value * (1 + 1e-15))
    return np.float32(-value if negative else value), at, sure and value < 3.4e38


@inlined
def has_number(text: Bytes, at: int) -> bool:
    """Whether the rest of the line holds a number, other than in a comment."""
    at = skip_blanks(text, at)
    while not is_line_end(byte_at(text, at)) and byte_at(text, at) != HASH:
        value, at, _ = read_float(text, at)
        if not np.isnan(value):
            return True
        at = skip_blanks(text, at)
    return False


@inlined
def read_hex(text: Bytes, start: int, end: int) -> tuple[np.uint64, bool]:
    value, valid = np.uint64(0), True
    for at in range(start, end):
        digit = byte_at(text, at) - ZERO
        if not 0 <= digit <= 9:
            digit = (byte_at(text, at) | LOWER_CASE) - LOWER_A + 10
            valid &= 10 <= digit <= 15
        value = value << np.uint64(4) | np.uint64(digit & 15)
    return value, valid


@kernel
def scan_text(
    text: Bytes,
    kinds: Ints,
    widths: Ints,
    drops_zeros: NDArray[np.bool_],
    allows_surplus: bool,
    words: Words,
    counts: Ints,
) -> tuple[int, int, int, int, list[tuple[int, int, int, int]]]:
    """Scan `text`, which must end with a line break, into `words` and `counts`.

    Returns the numbers of instances and of lines; the faulty field or `SURPLUS`, if any, and where
    it starts; and the tokens left for the caller to settle, as (line, field, position, word).
    """
    at = lines = rows = used = 0
    doubts = [(0, 0, 0, 0) for _ in range(0)]
    while at < len(text):
        lines += 1
        if text[at] == 0xEF and text[at + 1] == 0xBB and text[at + 2] == 0xBF:
            at += 3
        at = skip_blanks(text, at)
        if not is_line_end(byte_at(text, at)):
            for field in range(len(kinds)):
                kind, drop, origin, first = kinds[field], drops_zeros[field], at, used
                bits, at, valid = read_id(text, skip_blanks(text, at))
                count = int(np.int64(bits))
                if widths[field] == FIRST_WIDTH and count > 0:
                    widths[field] = count
                if not valid or count < 1 or widths[field] not in (ANY_WIDTH, count):
                    return rows, lines, field, origin, doubts
                for _ in range(count):
                    start = skip_blanks(text, at)
                    if is_line_end(byte_at(text, start)):
                        return rows, lines, field, origin, doubts
                    if kind == ID:
                        bits, at, sure = read_id(text, start)
                        is_zero = bits == 0
                    elif kind == FLOAT:
                        value, at, sure = read_float(text, start)
                        bits = np.uint64(np.float32(value).view(np.uint32))
                        is_zero = abs(np.float64(value)) < 1e-6
                    elif kind == TEXT:
                        at = token_end(text, start)
                        for position in range(start, at):
                            words[used] = text[position]
                            used += 1
                        continue
                    else:
                        at = token_end(text, start)
                        if at - start != 32:
                            return rows, lines, field, origin, doubts
                        for low, high in ((11, 14), (14, 16), (16, 32)):
                            words[used], valid = read_hex(text, start + low, start + high)
                            used += 1
                            if not valid:
                                return rows, lines, field, origin, doubts
                        continue
                    if not (drop and is_zero):
                        if not sure:
                            doubts.append((lines, field, start, used))
                        words[used] = bits
                        used += 1
                if used == first:
                    words[used] = 0
                    used += 1
                counts[rows, field] = used - first
            if not allows_surplus and has_number(text, at):
                return rows, lines, SURPLUS, at, doubts
            rows += 1
            while not is_line_end(byte_at(text, at)):
                at += 1
        at += 2 if text[at] == CR and at + 1 < len(text) and text[at + 1] == LF else 1
    return rows, lines, NO_FAULT, at, doubts


@inlined
def read_little_endian(data: Bytes, at: int, size: int) -> np.uint64:
    value = np.uint64(0)
    for place in range(size):
        value |= np.uint64(byte_at(data, at + place)) << np.uint64(8 * place)
    return value


@kernel
def measure_binary(
    data: Bytes, at: int, sizes: Ints, extents: Ints, counts: Ints
) -> tuple[int, int, int]:
    """Count the values of up to `len(counts)` instances, leaving their extents aside.

    Returns the number of whole instances, the faulty field if any, and where the scan stopped.
    """
    for row in range(len(counts)):
        if at == len(data):
            return row, NO_FAULT, at
        for field in range(len(sizes)):
            if at + 2 > len(data):
                return row, field, at
            count = int(np.int64(read_little_endian(data, at, 2))) - extents[field]
            end = at + 2 + 8 * extents[field] + sizes[field] * count
            if count < 1 or end > len(data):
                return row, field, at
            counts[row, field], at = count, end
    return len(counts), NO_FAULT, at


@kernel
def scan_binary(
    data: Bytes, at: int, sizes: Ints, extents: Ints, counts: Ints, words: Words, shapes: Words
) -> None:
    """Copy out the instances that `measure_binary` counted, and their extents."""
    used = 0
    for row in range(len(counts)):
        column = 0
        for field in range(len(sizes)):
            at += 2
            for _ in range(extents[field]):
                shapes[row, column] = read_little_endian(data, at, 8)
                at, column = at + 8, column + 1
            for _ in range(counts[row, field]):
                if sizes[field] == 8:
                    words[used] = read_little_endian(data, at, 8)
                else:
                    words[used] = read_little_endian(data, at, 4)
                at, used = at + sizes[field], used + 1


@kernel
def by_field(words: Words, counts: Ints, offsets: Ints, ends: Ints, regrouped: Words) -> None:
    """Regroup `words` from instance order to field order, and fill in each field's offsets.

    `ends` comes in holding where each field starts in `regrouped`.
    """
    used = 0
    for row in range(len(counts)):
        for field in range(len(ends)):
            count, end = counts[row, field], ends[field]
            if count == 1:  # By far the commonest, and too short for a vectorised loop.
                regrouped[end] = words[used]
            else:
                for step in range(count):
                    regrouped[end + step] = words[used + step]
            used, ends[field] = used + count, end + count
            offsets[field, row + 1] = offsets[field, row] + count
