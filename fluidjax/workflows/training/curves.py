"""A picture of a run's loss, accuracy and AUC against its steps."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Points = Sequence[tuple[float, float]]

_SIZE, _ZOOM = (1000, 420), 2  # drawn large and then reduced, which smooths the lines
_LEFT, _TOP, _WIDTH, _HEIGHT, _PITCH = 70, 70, 400, 290, 500
_INK, _GRID = "#333333", "#e4e4e4"
_COLOURS = {"training": "#8a8a8a", "validation": "#1f6fc4", "accuracy": "#1f6fc4", "AUC": "#d9730d"}
_MOST_POINTS = 200


def draw_curves(
    file: BinaryIO, log: Iterable[bytes], results: Sequence[Mapping[str, Any]], best: int
) -> None:
    """`log` is the lines of the steps, and `best` the step to mark."""

    def series(key: str) -> Points:
        return [(result["step"], result[key]) for result in results if result[key] is not None]

    last = results[-1]["step"]
    panels = {"Loss": {"training": _averaged(log, last), "validation": series("loss")}}
    if series("accuracy"):
        panels["On the validation data"] = {
            "accuracy": series("accuracy"),
            "AUC": series("roc_auc"),
        }
    size = _SIZE[0] * len(panels) // 2, _SIZE[1]
    image = Image.new("RGB", (size[0] * _ZOOM, size[1] * _ZOOM), "white")
    for number, (title, lines) in enumerate(panels.items()):
        _Panel(image, _LEFT + number * _PITCH).plot(title, lines, last, best)
    image.reduce(_ZOOM).save(file, "PNG")


def _averaged(log: Iterable[bytes], steps: int) -> Points:
    points = min(max(steps // 10, 20), steps, _MOST_POINTS)
    sums = np.zeros((points, 3))
    for record in map(json.loads, log):
        if record["step"] <= steps:
            sums[(record["step"] - 1) * points // steps] += record["step"], record["loss"], 1
    return [(step / count, loss / count) for step, loss, count in sums if count]


def _ticks(low: float, high: float, smallest: float = 0) -> np.ndarray:
    """About five round numbers that reach from below `low` to above `high`."""
    rough = max((high - low) / 5 or abs(high) / 100 or 1, smallest)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    last = math.ceil(high / step - 1e-9)
    return np.arange(min(math.floor(low / step + 1e-9), last - 1), last + 1) * step  # type: ignore[no-any-return]


class _Panel:
    def __init__(self, image: Image.Image, left: int) -> None:
        self._draw, self._left = ImageDraw.Draw(image), left
        self._font = ImageFont.load_default(14 * _ZOOM)

    def plot(self, title: str, lines: Mapping[str, Points], last: int, best: int) -> None:
        lines = {name: [p for p in points if math.isfinite(p[1])] for name, points in lines.items()}
        values = [y for points in lines.values() for _, y in points] or [0]
        steps, levels = _ticks(0, last, 1), _ticks(min(values), max(values))

        def place(x: float, y: float) -> tuple[float, float]:
            height = (y - levels[0]) / (levels[-1] - levels[0])
            return self._left + _WIDTH * x / last, _TOP + _HEIGHT * (1 - height)

        for level in levels:
            self._line([place(0, level), place(last, level)], _GRID)
            self._text(self._left - 8, place(0, level)[1], f"{level:.4g}", "rm")
        for step in steps[steps <= last]:
            self._text(place(step, 0)[0], _TOP + _HEIGHT + 8, f"{step:,.0f}", "mt")
        self._text(self._left + _WIDTH / 2, _TOP + _HEIGHT + 30, "step", "mt")
        self._text(self._left, 20, title, "lm")
        self._line([place(best, levels[0]), place(best, levels[-1])], _INK)
        self._text(place(best, 0)[0], _TOP - 4, "best", "mb")
        for number, (name, points) in enumerate(filter(lambda line: line[1], lines.items())):
            left, colour = self._left + 110 * number, _COLOURS[name]
            self._line([(left, 42), (left + 18, 42)], colour, 2)
            self._text(left + 24, 42, name, "lm")
            self._line([place(*point) for point in points], colour, 2)
            for x, y in (place(*point) for point in points if len(points) <= 30):
                self._draw.ellipse([_ZOOM * z for z in (x - 3, y - 3, x + 3, y + 3)], colour)

    def _line(self, points: Points, colour: str, width: int = 1) -> None:
        zoomed = [(x * _ZOOM, y * _ZOOM) for x, y in points]
        self._draw.line(zoomed, colour, width * _ZOOM, "curve")

    def _text(self, x: float, y: float, text: str, anchor: str) -> None:
        self._draw.text((x * _ZOOM, y * _ZOOM), text, _INK, self._font, anchor)
