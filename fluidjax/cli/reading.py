"""The options for photos and tables, which `run`, `train` and `evaluate` share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fluidjax.workflows.inputs.options import FOR_IMAGES, given
from fluidjax.workflows.inputs.presets import PRESETS
from fluidjax.workflows.inputs.resizing import OPENCV


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.strip("[]() ").split(",")))


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


# The type or the parser of each, what stands for its value, and its help.
_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "--labels": (Path, "FILE", "The names of the classes, one on each line."),
    "--preset": (str, "|".join(PRESETS), "The preprocessing that goes by this name."),
    "--config": (
        Path,
        "FILE",
        "An infer_cfg.yml, deploy.yaml or inference.yml that lies elsewhere.",
    ),
    "--size": (str, "SIZE", "224, 320x240 (width first), max:960, max:960/32 or keep."),
    "--resize-short": (int, "N", "Scale the shorter side to this, and then crop to the size."),
    "--interpolation": (str, "NAME", f"OpenCV's {', '.join(OPENCV)}. By default linear."),
    "--mean": (_numbers, "M[,M,M]", "What is subtracted from each channel."),
    "--std": (_numbers, "S[,S,S]", "What each channel is then divided by."),
    "--rescale": (bool, None, "Whether pixels are divided by 255 first, as they are by default."),
    "--channels": (str, "rgb|bgr|gray", "The channels that the model takes."),
    "--columns": (_names, "A,B,...", "The columns that the model takes, in its order."),
    "--ignore": (_names, "A,B,...", "Columns that are not inputs, such as ids."),
    "--header": (bool, None, "Whether the first row names the columns, if that is unclear."),
    "--delimiter": (str, "CHAR", "What separates cells, if that is unclear."),
    "--decimal": (str, ".|,", "The decimal mark, if that is unclear."),
    "--encoding": (str, "NAME", "The text encoding, if not UTF-8."),
}


def _name(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _parameter(flag: str) -> inspect.Parameter:
    (kind, metavar, help), name = _OPTIONS[flag], _name(flag)
    panel = None if name == "labels" else "Images" if name in FOR_IMAGES else "Tables"
    parser = None if isinstance(kind, type) else kind
    flags = [] if kind is bool else [flag]  # Typer adds the negative
    option = typer.Option(*flags, metavar=metavar, help=help, parser=parser, rich_help_panel=panel)
    annotation = Annotated[(object if parser else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer these options in place of a command's `reading`, which gets those that were given."""

    @functools.wraps(command)
    def collecting(**arguments: Any) -> None:
        reading = given({name: arguments.pop(name) for name in map(_name, _OPTIONS)})
        command(**arguments, reading=reading)

    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.name != "reading"]
    collecting.__signature__ = signature.replace(parameters=[*own, *map(_parameter, _OPTIONS)])  # type: ignore[attr-defined]
    return collecting
