"""The curves that the Paddle book draws while it trains."""

import importlib
import os

from fluidjax.formats.files import PathLike


class Ploter:
    """One curve for each title. It needs matplotlib, unless `DISABLE_PLOT` is "True"."""

    def __init__(self, *titles: str) -> None:
        self._points: dict[str, list[tuple[float, float]]] = {title: [] for title in titles}

    def append(self, title: str, step: float, value: float) -> None:
        if title not in self._points:
            raise ValueError(f"there is no curve {title!r}, only {list(self._points)}")
        self._points[title].append((step, value))

    def reset(self) -> None:
        self._points = {title: [] for title in self._points}

    def plot(self, path: PathLike | None = None) -> None:
        """Save the picture, or without a path show it in the notebook, in place of the last."""
        if os.environ.get("DISABLE_PLOT") == "True":
            return
        pyplot = importlib.import_module("matplotlib.pyplot")
        figure, axes = pyplot.subplots()
        for title, points in self._points.items():
            if points:
                axes.plot(*zip(*points, strict=True), label=title)
                axes.legend(loc="upper left")
        if path is None:
            notebook = importlib.import_module("IPython.display")
            notebook.clear_output(wait=True)
            notebook.display(figure)
        else:
            figure.savefig(path)
        pyplot.close(figure)
