"""`fluidjax ops`: the operators that run, and those that are refused."""

import dataclasses
import difflib
import fnmatch
from typing import Annotated

import typer

from fluidjax.cli import catalogue, options, output
from fluidjax.errors import FluidError


def ops(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATTERN]...", help="Types to show, as in `conv2d` or `'seq*'`."),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a Markdown page.")] = False,
    as_json: options.Json = False,
) -> None:
    """List each op: whether it has a gradient, where it runs, and its limits."""
    entries, refused = catalogue.supported(), catalogue.refused()
    if patterns:
        types = [*(entry.type for entry in entries), *refused]
        chosen = {type for pattern in patterns for type in _matching(pattern, types)}
        entries = [entry for entry in entries if entry.type in chosen]
        refused = {type: reason for type, reason in refused.items() if type in chosen}
    if as_json:
        output.print_json({"supported": list(map(dataclasses.asdict, entries)), "refused": refused})
    elif markdown:
        print(catalogue.markdown(entries, refused), end="")
    else:
        if entries:
            headers = ["op", "gradient", "runs in", "notes"]
            output.print_table(headers, map(_row, entries), f"Supported: {len(entries)}")
        if refused:
            output.print_table(["op", "reason"], refused.items(), f"Refused: {len(refused)}")


def _matching(pattern: str, types: list[str]) -> list[str]:
    """A gradient op stands or falls with its forward op."""
    if matches := fnmatch.filter(types, pattern.removesuffix("_grad")):
        return matches
    close = difflib.get_close_matches(pattern, types)
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    raise FluidError(f"no op matches {pattern!r}.{hint}")


def _row(entry: catalogue.Entry) -> list[str]:
    why = f"On the host as {entry.host_reason}. " if entry.host_reason else ""
    place = "host" if entry.host_reason else "XLA"
    return [entry.type, "yes" if entry.gradient else "no", place, why + entry.limits]
