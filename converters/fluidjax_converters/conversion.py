"""One conversion: read the source, export it, check the output, and put it in place."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Difference:
    name: str
    error: float
    passed: bool


@dataclasses.dataclass(frozen=True)
class Conversion:
    to: str
    output: Path
    files: Sequence[Path]
    differences: Sequence[Difference]
    notes: Sequence[str]


def convert(
    source: str | os.PathLike[str],
    to: str,
    output: str | os.PathLike[str],
    *,
    fetches: Sequence[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    check: bool = True,
    force: bool = False,
) -> Conversion:
    raise NotImplementedError
