"""What is known of a model beyond its program: from the files beside it, and from options."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats import companions
from fluidjax.ir import Program
from fluidjax.spelling import option
from fluidjax.workflows.inputs import presets, suites
from fluidjax.workflows.inputs.options import FOR_IMAGES, Reading, is_path, refuse
from fluidjax.workflows.inputs.preprocessing import Preprocessing

_VERSION = 1
_NO_PREPROCESSING = "the model does not say how its images were prepared, and that is never guessed"


@dataclasses.dataclass(frozen=True)
class Description:
    """How a model's inputs are prepared, and what its outputs mean.

    Attributes:
        problem: Why there is no `preprocessing`.
        labels: The names of the classes.
        labels_from: Their source, for errors. None if they are a preset's, which may not apply.
        columns: The names of a table's columns, in the order in which the model takes them.
        aliases: The names that Paddle Serving gives to feeds and fetches.
    """

    preprocessing: Preprocessing | None = None
    problem: str = _NO_PREPROCESSING
    labels: Sequence[str] | None = None
    labels_from: str | None = None
    columns: Sequence[str] | None = None
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    task: str | None = None
    top: int = 5
    threshold: float = 0.5

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def labels_for(self, classes: int) -> Sequence[str] | None:
        if self.labels is None or len(self.labels) == classes:
            return self.labels
        if self.labels_from is None:
            return None
        raise FluidError(
            f"{self.labels_from} names {len(self.labels)} classes, but the model has {classes}. "
            f"Give their names with {option('labels')}"
        )

    def to_files(self) -> dict[str, bytes]:
        saved = {
            "version": _VERSION,
            "labels": self.labels and list(self.labels),
            "preprocessing": self.preprocessing and self.preprocessing.to_json(),
            "columns": self.columns and list(self.columns),
        }
        return {companions.OURS: f"{json.dumps(saved, indent=2)}\n".encode()}


def describe(program: Program, options: Reading) -> Description:
    """Options win over the files beside the model."""
    files = program.companions
    if (config := options.get("config")) is not None:
        refuse(options, [name for name in FOR_IMAGES if name != "config"], "a config file")
        found = _from_config(str(config), companions.read_small(Path(config).expanduser()))
    else:
        name = next((name for name in companions.CONFIGS if name in files), None)
        found = _from_config(name, files[name]) if name else Description()
        if options.keys() & FOR_IMAGES:
            found = found.but(preprocessing=presets.from_options(options))
    if (given := options.get("labels")) is not None:
        found = found.but(labels=_given_labels(given), labels_from=option("labels"))
    elif found.labels is None:
        if name := next((name for name in companions.LABELS if name in files), None):
            found = found.but(labels=_parse_labels(name, files[name]), labels_from=name)
        elif preset := options.get("preset"):
            found = found.but(labels=presets.labels_of(preset), labels_from=None)
    serving = files.get(companions.SERVING, b"").decode(errors="replace")
    return found.but(aliases=dict(re.findall(r'\bname: "(.*)"\s+alias_name: "(.*)"', serving)))


@functools.lru_cache(maxsize=8)
def _from_config(name: str, data: bytes) -> Description:
    """A fault in the preprocessing is kept for later, since options may take its place."""
    is_ours, found = name.endswith(".json"), Description(labels_from=name)
    with _reading(name):
        config = _parse_ours(data) if is_ours else suites.parse(data)
        fields = {key: config.get(key) for key in ("labels", "columns")}
        found = found.but(**(fields if is_ours else suites.outputs(config)))
        for names in filter(None, [found.labels, found.columns]):
            if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
                raise ValueError("its labels or columns are not a list of names")
    try:
        with _reading(name):
            if not is_ours:
                return found.but(preprocessing=suites.preprocessing(config))
            steps = config.get("preprocessing")
            return found.but(preprocessing=steps and Preprocessing.from_json(steps))
    except FormatError as error:
        return found.but(problem=str(error))


def _parse_ours(data: bytes) -> Mapping[str, Any]:
    saved: Mapping[str, Any] = json.loads(data)
    if saved["version"] != _VERSION:
        raise ValueError(f"it has version {saved['version']}; upgrade fluidjax")
    return saved


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise FormatError(f"cannot use {name}: it lacks or misspells {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise FormatError(f"cannot use {name}: {error}") from None


def _given_labels(labels: Any) -> list[str]:
    if is_path(labels):
        return _parse_labels(str(labels), companions.read_small(Path(labels).expanduser()))
    return [str(label) for label in labels]


def _parse_labels(name: str, data: bytes) -> list[str]:
    """A name on each line. PaddleClas puts the class's number before it."""
    try:
        lines = [line.strip() for line in data.decode("utf-8-sig").rstrip().splitlines()]
    except UnicodeDecodeError as error:
        raise FormatError(f"{name} is not UTF-8 text: {error}") from None
    if not all(lines) or not lines:
        raise FormatError(f"line {[*lines, ''].index('') + 1} of {name} names no class")
    numbered = [re.fullmatch(r"(\d+)[\s:,]+(.+)", line) for line in lines]
    by_number = {int(match[1]): match[2] for match in numbered if match}
    if by_number.keys() == set(range(len(lines))):
        return [by_number[number] for number in range(len(lines))]
    return lines
