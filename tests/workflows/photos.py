"""Small image models, and images for them, written into the working directory."""

from pathlib import Path

import numpy as np
from PIL import Image

from fluidjax import fluid
from fluidjax.formats.models import write_model
from tests.cli.networks import building

PLAIN = {"mean": 0, "std": 1, "channels": "rgb"}
PLAIN_FLAGS = ["--mean", 0, "--std", 1, "--channels", "rgb"]
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def save_model(build, path="model", feeds=None, params=None, files=None):
    """`build` takes the inputs, which are an RGB image unless `feeds` gives their shapes."""
    feeds = feeds or {"image": [None, 3, None, None]}
    with building() as (main, _):
        outputs = build(*(fluid.data(name, shape) for name, shape in feeds.items()))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    main.set_interface(list(feeds), [output.name for output in outputs])
    write_model(path, main.to_proto(), params or {})
    for name, text in (files or {}).items():
        Path(path, name).write_text(text, "utf-8")
    return path


def by_colour(image):
    """A classifier: the softmax of each channel's mean."""
    return fluid.layers.softmax(fluid.layers.reduce_mean(image, [2, 3]))


def save_image(path, colour, size=(8, 6), mode="RGB", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).convert(mode).save(path, **options)
    return str(path)


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)
