"""Printing. Names from users' files stay text: never markup, and never terminal codes."""

import contextlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fluidjax.formats.strict_json import to_json

_REPORT_VERSION = 1

console = Console(markup=False, emoji=False, highlight=False)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)


def escaped(text: str, keep: str = "") -> str:
    """With control characters spelled out, but for those to `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def plain(value: object, style: str = "") -> Text:
    return Text(escaped(str(value), keep="\n"), style)


def say(message: object = "", style: str = "") -> None:
    """Print a line that is part of a command's result."""
    console.print(plain(message, style), soft_wrap=True)


def remark(message: object, style: str = "dim") -> None:
    """Print a line on standard error, which leaves standard output to the result."""
    errors.print(plain(message, style), soft_wrap=True)


def print_error(message: str) -> None:
    errors.print(Text("error: ", "bold red") + plain(message), soft_wrap=True)


def format_warning(message: Warning | str, *where: Any, **more: Any) -> str:
    return f"warning: {plain(message)}\n"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print rows under their headers. A long cell is folded rather than cut."""
    table = Table(box=None, header_style="dim", show_header=any(headers), padding=(0, 0, 0, 2))
    for header in headers:
        table.add_column(plain(header), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    if title:
        say(title, "bold")
    if console.is_terminal:
        console.print(table)
        return
    unbounded = Console(width=100_000)  # a pipe or a file has no width to keep to
    for line in unbounded.render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip())


def print_json(report: Mapping[str, Any]) -> None:
    print(to_json({"version": _REPORT_VERSION, **report}, indent=2))


def ops_printing_aside() -> contextlib.AbstractContextManager[Any]:
    """Send what `print` ops say to standard error, where it cannot spoil a command's result."""
    return contextlib.redirect_stdout(sys.stderr)


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:  # more would round to 1e+03
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} GB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
