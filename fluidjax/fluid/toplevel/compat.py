"""The helpers with which scripts ran on both Python 2 and 3."""

import math
import operator
from collections.abc import Callable
from typing import Any

long_type = int_type = int
floor_division = operator.floordiv
get_exception_message = str


def _converted(obj: Any, convert: Callable[[Any], Any], inplace: bool) -> Any:
    new: Any
    if isinstance(obj, dict):
        new = {convert(key): convert(value) for key, value in obj.items()}
    elif isinstance(obj, list | set):
        new = type(obj)(map(convert, obj))
    else:
        return convert(obj)
    if not inplace:
        return new
    obj.clear()
    (obj.extend if isinstance(obj, list) else obj.update)(new)
    return obj


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Bytes as text, also in a list, a set or a dict."""
    return _converted(obj, lambda x: x.decode(encoding) if isinstance(x, bytes) else x, inplace)


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Text as bytes, also in a list, a set or a dict."""
    return _converted(obj, lambda x: x.encode(encoding) if isinstance(x, str) else x, inplace)


def round(x: float, d: int = 0) -> float:
    """Round halves away from zero, as Python 2 did."""
    return math.copysign(math.floor(abs(x) * 10.0**d + 0.5), x) / 10.0**d
