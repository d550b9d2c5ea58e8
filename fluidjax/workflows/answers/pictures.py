"""Photos with their answers drawn on them."""

import colorsys
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fluidjax.errors import FluidError
from fluidjax.workflows.answers.readers import Record
from fluidjax.workflows.inputs.images import decode
from fluidjax.workflows.inputs.options import is_path

Colour = tuple[int, int, int]

_OPACITY = 0.5
_SMALLEST_SIDE = 256  # a thumbnail is enlarged, or its caption would hide it
_AREAS_NAMED = 8


def file_names(sources: Sequence[Any], folder: Path) -> list[Path]:
    """A name in `folder` for the picture of each image, below the folder that they all share."""
    paths = [Path(os.path.abspath(source)) for source in sources if is_path(source)]
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""
    homes = {os.path.realpath(parent) for parent in {path.parent for path in paths}}
    target = Path(os.path.realpath(folder))
    if any(Path(home).is_relative_to(target) for home in homes):
        raise FluidError(f"{folder} holds the images, which their pictures could replace")
    names = (
        Path(os.path.abspath(source)).relative_to(shared) if is_path(source) else Path(f"{number}")
        for number, source in enumerate(sources, 1)
    )
    kept = (".jpg", ".jpeg", ".png")
    return [name if name.suffix.lower() in kept else Path(f"{name}.png") for name in names]


def save(record: Record, source: Any, path: Path) -> None:
    """Write the picture, and beside it any mask, with a class for each pixel."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draw(record, source).save(path, quality=92, compress_level=3)
    if "mask" in record:
        _as_image(record["mask"]).save(f"{path}.mask.png")


def draw(record: Record, source: Any) -> Image.Image:
    pixels, boxes = decode(source).copy(), record.get("boxes", [])
    areas = [area for area in record.get("areas", ()) if area["class"]]  # 0 is the background
    for area in areas:
        _tint(pixels, record["mask"] == area["class"], colour_of(area["class"]))
    for box in (box for box in boxes if "mask" in box):
        _tint(pixels, box["mask"], colour_of(box["class"]))
    zoom = -(-_SMALLEST_SIDE // max(pixels.shape[:2]))
    image = Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1) if zoom > 1 else pixels)
    pen = _Pen(image)
    for box in reversed(boxes):  # the best ends on top
        pen.box([zoom * corner for corner in box["box"]], box)
    for line, entry in enumerate([*record.get("classes", ())[:3], *areas[:_AREAS_NAMED]]):
        pen.caption(0, line * pen.line_height, entry)
    return image


class _Pen:
    def __init__(self, image: Image.Image) -> None:
        self._draw, self._width = ImageDraw.Draw(image), image.width
        size = max(12, round(max(image.size) / 40))
        self._font, self._margin = ImageFont.load_default(size), max(2, size // 7)
        self.line_height = round(size * 1.3)

    def box(self, corners: Sequence[float], entry: Record) -> None:
        (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
        colour = colour_of(entry["class"])
        self._draw.rectangle((left, top, right, bottom), outline=colour, width=self._margin)
        self.caption(left, max(top - self.line_height, 0), entry)

    def caption(self, left: float, top: float, entry: Record) -> None:
        label = entry["label"] or ""
        # Pillow's own font has little beyond ASCII.
        name = label[:40] if label and label.isascii() and label.isprintable() else None
        amount = f"{entry['score']:.2f}" if "score" in entry else f"{entry['fraction']:.1%}"
        text = f"{name or 'class ' + str(entry['class'])} {amount}"
        width = self._font.getlength(text) + 2 * self._margin
        left = max(min(left, self._width - width), 0)
        area = left, top, left + width, top + self.line_height
        self._draw.rectangle(area, colour_of(entry["class"]))
        self._draw.text((left + self._margin, top), text, "black", self._font)


def colour_of(number: int) -> Colour:
    """Light colours, with hues that the golden ratio keeps apart."""
    red, green, blue = colorsys.hsv_to_rgb((number * 0.618 + 0.72) % 1, 0.7, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


def _tint(pixels: np.ndarray, where: np.ndarray, colour: Colour) -> None:
    pixels[where] = pixels[where] * (1 - _OPACITY) + np.array(colour) * _OPACITY


def _as_image(mask: np.ndarray) -> Image.Image:
    """With a palette, as PaddleSeg's annotations have. -1 becomes the largest value."""
    if mask.max() >= 255:
        return Image.fromarray(mask.astype(np.uint16))
    image = Image.fromarray(mask.astype(np.uint8))
    colours = [(0, 0, 0), *map(colour_of, range(1, 255)), (255, 255, 255)]
    image.putpalette([level for colour in colours for level in colour])
    return image
