"""Preprocessing from a preset's name, and from the options that spell it out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.spelling import option
from fluidjax.workflows.inputs.options import Reading
from fluidjax.workflows.inputs.preprocessing import (
    Crop,
    Fit,
    Normalize,
    Preprocessing,
    Resize,
    Step,
)
from fluidjax.workflows.inputs.suites import IMAGENET_MEAN, IMAGENET_STD

PRESETS: dict[str, Reading] = {
    "imagenet": Reading(
        size=224, resize_short=256, mean=IMAGENET_MEAN, std=IMAGENET_STD, channels="rgb"
    ),
    "blazeface": Reading(
        size="max:640", mean=(104, 117, 123), std=127.502231, rescale=False, channels="bgr"
    ),
    "cifar": Reading(size=32, interpolation="area", mean=0, std=1, channels="rgb"),
    "mnist": Reading(size=28, interpolation="area", mean=0.5, std=0.5, channels="gray"),
}
_CIFAR = "airplane automobile bird cat deer dog frog horse ship truck".split()
REQUIRED = "size mean std channels".split()


def labels_of(preset: str) -> Sequence[str] | None:
    """The classes of the data set that a preset is named for."""
    if preset == "imagenet":
        return re.split(
            r",\s+", Path(__file__).with_name("imagenet.txt").read_text("ascii").strip()
        )
    return {"blazeface": ["background", "face"], "cifar": _CIFAR}.get(preset)


def from_options(options: Reading) -> Preprocessing:
    """The preset's, if one is named, with the other options in place of its parts."""
    preset = options.get("preset")
    if preset is not None and preset not in PRESETS:
        raise FluidError(f"{option('preset', preset)} is none of {', '.join(PRESETS)}")
    chosen: dict[str, Any] = {**PRESETS.get(preset or "", {}), **options}
    if missing := [option(name) for name in REQUIRED if name not in chosen]:
        raise FluidError(f"preprocessing is never guessed, so give {' and '.join(missing)} too")
    if "size" in options and "resize_short" not in options:
        chosen.pop("resize_short", None)
    try:
        return Preprocessing(chosen["channels"].lower(), [*_sizing(chosen), _normalizing(chosen)])
    except ValueError as error:
        raise FluidError(f"the preprocessing cannot be done: {error}") from None


def _sizing(chosen: dict[str, Any]) -> list[Step]:
    size, short = chosen["size"], chosen.get("resize_short")
    method = chosen.get("interpolation", "linear")
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size).lower()
    if fixed := re.fullmatch(r"(\d+)(?:x(\d+))?", text):
        width, height = int(fixed[1]), int(fixed[2] or fixed[1])
        if short is None:
            return [Resize(height, width, method)]
        return [Fit(short, short, method=method), Crop(height, width)]
    if not (free := re.fullmatch(r"keep|max:(\d+)(?:/(\d+))?", text)):
        raise ValueError(f"the size {size!r} is not like 224, 320x240, max:960, max:960/32 or keep")
    most, multiple = int(free[1]) if free[1] else None, int(free[2] or 1)
    return [Fit(short or 0, short, max_long=most, method=method, multiple=multiple, closest=True)]


def _normalizing(chosen: dict[str, Any]) -> Step:
    mean, std = (np.array(chosen[name], float, ndmin=1).tolist() for name in "mean std".split())
    rescale = chosen.get("rescale", True)
    if rescale and max(mean + std) > 1:
        raise ValueError(
            f"pixels are divided by 255 first, which a mean or std of {max(mean + std):g} does not "
            f"suit. For pixels from 0 to 255, add {option('rescale', False)}"
        )
    return Normalize(mean, std, 1 / 255 if rescale else 1)
