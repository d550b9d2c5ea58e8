"""The options that say how photos and tables are read, which several workflows take."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from fluidjax.errors import FluidError
from fluidjax.formats.files import PathLike
from fluidjax.spelling import option


class ImageOptions(TypedDict, total=False):
    """Each is the option of its name in docs/predicting.md."""

    preset: str | None
    config: PathLike | None
    size: int | str | tuple[int, int] | None
    resize_short: int | None
    interpolation: str | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    rescale: bool | None
    channels: str | None


class TableOptions(TypedDict, total=False):
    """Likewise."""

    columns: Sequence[str] | None
    ignore: Sequence[str] | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None


class Reading(ImageOptions, TableOptions, total=False):
    """Those for images, those for tables, and the names of the classes."""

    labels: PathLike | Sequence[str] | None


FOR_IMAGES, FOR_TABLES = tuple(ImageOptions.__annotations__), tuple(TableOptions.__annotations__)


def given(options: Mapping[str, Any]) -> Reading:
    """Those that have a value."""
    if unknown := options.keys() - Reading.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return cast(Reading, {name: value for name, value in options.items() if value is not None})


def refuse(options: Reading, names: Sequence[str], data: str) -> None:
    """An option that would do nothing is a misunderstanding."""
    if unused := [name for name in names if name in options]:
        raise FluidError(f"{option(unused[0])} has no use for {data}")


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
