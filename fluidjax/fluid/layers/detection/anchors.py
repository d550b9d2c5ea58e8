"""Boxes laid out over a feature map, and SSD's head that predicts from them."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layers import nn, tensor
from fluidjax.fluid.layers.builder import Layer, frozen

__all__ = ["anchor_generator", "density_prior_box", "multi_box_head", "prior_box"]

_VARIANCE = (0.1, 0.1, 0.2, 0.2)


def _floats(name: str, values: Any, count: int | None = None) -> list[float]:
    if values is None or count not in (None, len(listed(values))):
        raise ValueError(f"{name} must be {count or 'one or more'} numbers, not {values!r}")
    return [float(value) for value in listed(values)]


def _priors(type: str, parameters: dict[str, Any], **arguments: Any) -> tuple[Variable, ...]:
    width, height = _floats("steps", parameters["steps"], 2)
    arguments |= {"step_w": width, "step_h": height, "variances": parameters["variance"]}
    return Layer(type, parameters["name"]).ops_from("Boxes! Variances!", parameters, **arguments)


def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Sequence[float] = _VARIANCE,
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, ...]:
    """SSD's boxes and their variances, each [height, width, boxes, 4]."""
    largest = _floats("max_sizes", max_sizes or [0])
    min_sizes, max_sizes = _floats("min_sizes", min_sizes), largest if largest[0] > 0 else None
    return _priors("prior_box", locals(), aspect_ratios=_floats("aspect_ratios", aspect_ratios))


def density_prior_box(
    input: Variable,
    image: Variable,
    densities: Any = None,
    fixed_sizes: Any = None,
    fixed_ratios: Any = None,
    variance: Sequence[float] = _VARIANCE,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """As `prior_box`, with a grid of boxes of each size in every cell."""
    fixed_sizes = _floats("fixed_sizes", fixed_sizes)
    densities = [int(density) for density in _floats("densities", densities, len(fixed_sizes))]
    fixed_ratios = _floats("fixed_ratios", fixed_ratios)
    return _priors("density_prior_box", locals())


def anchor_generator(
    input: Variable,
    anchor_sizes: Any = None,
    aspect_ratios: Any = None,
    variance: Sequence[float] = _VARIANCE,
    stride: Any = None,
    offset: float = 0.5,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Faster R-CNN's anchors in pixels and their variances, each [height, width, anchors, 4]."""
    anchor_sizes, stride = _floats("anchor_sizes", anchor_sizes), _floats("stride", stride, 2)
    aspect_ratios = _floats("aspect_ratios", aspect_ratios)
    layer = Layer("anchor_generator", name)
    return layer.ops_from("Anchors! Variances!", locals(), variances=variance)


def _size_ladder(base: float, lowest: Any, highest: Any, maps: int) -> tuple[list[float], ...]:
    """SSD's sizes: a tenth of `base` for the first map, then even percentages of it."""
    if maps < 3 or lowest is None or highest is None:
        raise ValueError("give min_sizes and max_sizes or, for 3 inputs or more, the two ratios")
    gap = (highest - lowest) // (maps - 2)
    rungs = [(10, 20), *((percent, percent + gap) for percent in range(lowest, highest + 1, gap))]
    return tuple([base * percent / 100 for percent in side] for side in zip(*rungs, strict=True))


def multi_box_head(
    inputs: Sequence[Variable],
    image: Variable,
    base_size: int,
    num_classes: int,
    aspect_ratios: Any,
    min_ratio: int | None = None,
    max_ratio: int | None = None,
    min_sizes: Any = None,
    max_sizes: Any = None,
    steps: Any = None,
    step_w: Any = None,
    step_h: Any = None,
    offset: float = 0.5,
    variance: Sequence[float] = _VARIANCE,
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, ...]:
    """SSD's predicted offsets and class scores, and its priors and variances, from several maps."""
    if not isinstance(inputs, list | tuple):
        raise ValueError("multi_box_head takes a list of feature maps")
    if min_sizes is None and max_sizes is None:
        sizes = _size_ladder(base_size, min_ratio, max_ratio, len(inputs))
        min_sizes, max_sizes = (side[: len(inputs)] for side in sizes)

    def per_map(what: str, values: Any, default: Any) -> Any:
        if values and len(listed(values)) != len(inputs):
            raise ValueError(f"{what} needs an entry for each of {len(inputs)} inputs: {values}")
        return values or [default] * len(inputs)

    def predictions(x: Variable, channels: int) -> Variable:
        scores = nn.conv2d(x, channels, kernel_size, stride, pad)
        return nn.flatten(nn.transpose(scores, [0, 2, 3, 1]), axis=1)

    heads = []
    for x, smallest, largest, ratios, *step in zip(
        inputs,
        per_map("min_sizes", min_sizes, None),
        per_map("max_sizes", max_sizes, None),
        per_map("aspect_ratios", aspect_ratios, []),
        per_map("step_w", steps or step_w, 0.0),
        per_map("step_h", steps or step_h, 0.0),
        strict=True,
    ):
        options = variance, flip, clip, step, offset, None, min_max_aspect_ratios_order
        priors = prior_box(x, image, smallest, largest, ratios, *options)
        count = priors[0].shape[2]
        heads.append((predictions(x, count * 4), predictions(x, count * num_classes), *priors))
    if len(heads) == 1:
        return heads[0]
    flat = [[nn.flatten(x, axis=3) for x in head[2:]] for head in heads]
    boxes, variances = (frozen(tensor.concat(parts)) for parts in zip(*flat, strict=True))
    offsets, scores = (
        nn.reshape(tensor.concat([head[index] for head in heads], axis=1), [0, -1, width])
        for index, width in enumerate([4, num_classes])
    )
    return offsets, scores, boxes, variances
