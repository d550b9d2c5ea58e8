"""Answers as lines of CSV or of JSON."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TextIO

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats.strict_json import to_json
from fluidjax.workflows.answers.readers import Record, shortest

_VERSION = 1
_CORNERS = ("left", "top", "right", "bottom")
# A spreadsheet would run these as formulas, in quotes too. A signed number is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?![-+][\d.,]+([eE][-+]?\d+)?\Z)[-+=@\uff0b\uff0d\uff1d\uff20]")


def write_json_lines(records: Iterable[Record], file: TextIO) -> None:
    for record in records:
        file.write(to_json({"version": _VERSION, **_plain(record)}) + "\n")


def _plain(record: Record) -> Record:
    """Masks are left to the pictures."""
    plain = {key: value for key, value in record.items() if key != "mask"}
    if "boxes" in plain:
        plain["boxes"] = list(map(_plain, plain["boxes"]))
    if "outputs" in plain:
        plain["outputs"] = {name: _lists(value) for name, value in plain["outputs"].items()}
    return plain


def _lists(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_lists, value))
    return shortest(value) if isinstance(value, np.ndarray) else value


def write_csv(records: Iterable[Record], file: TextIO, *, with_errors: bool) -> None:
    """A row for each input, or for each of its boxes or areas. All text is in quotes."""
    rows, failed = (row for record in records for row in _rows(record)), []
    # Only an input that was read shows the columns.
    while (first := next(rows, None)) is not None and "error" in first:
        failed.append(first)
    sample = [] if first is None else [first]
    header = dict.fromkeys([*(sample or failed)[0], *["error"] * with_errors])
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_as_text, header))
    for row in itertools.chain(failed, sample, rows):
        if not row.keys() <= header.keys():
            extra = next(name for name in row if name not in header)
            raise FluidError(f"only some inputs have {extra!r}, so write a .jsonl, not a table")
        writer.writerow([_as_text(x) if isinstance(x, str) else x for x in map(row.get, header)])


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _rows(record: Record) -> Iterator[Record]:
    key = {name: record[name] for name in ("file", "image", "row") if name in record}
    for answer in _answers(record):
        copied = {
            f"input_{name}" if name in key or name in answer or name == "error" else name: cell
            for name, cell in record.get("columns", {}).items()
        }
        yield key | copied | answer


def _answers(record: Record) -> Iterator[Record]:
    if "error" in record:
        yield {"error": record["error"]}
    elif "boxes" in record:
        nothing = {"class": None, "label": None, "score": None, "box": [None] * 4}
        for box in record["boxes"] or [nothing]:
            corners = dict(zip(_CORNERS, box["box"], strict=True))
            yield {name: box[name] for name in ("class", "label", "score")} | corners
    elif "areas" in record:
        yield from record["areas"]
    else:
        ranked = {
            name if rank == 1 else f"{name}_{rank}": value
            for rank, entry in enumerate(record.get("classes", ()), 1)
            for name, value in entry.items()
        }
        yield ranked | dict(_cells(record.get("outputs", {})))


def _cells(outputs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in outputs.items():
        if isinstance(value, np.ndarray) and value.ndim == 1:
            yield from ((f"{name}_{at}", number) for at, number in enumerate(shortest(value)))
        else:
            yield name, to_json(_lists(value)) if isinstance(value, np.ndarray | list) else value
