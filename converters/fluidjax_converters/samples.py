"""Inputs on which to compare a model with its conversion."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError, FluidError
from fluidjax.ir import Program, Variable
from fluidjax.values import Ragged
from fluidjax_converters.comparison import Value
from fluidjax_converters.sources import Feed, Source

Shapes = Mapping[str, Sequence[int]]

# Sizes to try for the open dimensions of images, and of other inputs.
_SIZES = ((64, 8), (32, 4), (224, 32))
_SEQUENCE_LENGTHS = (5, 3, 7, 4)


def run_sample(
    source: Source, given: Feed, shapes: Shapes, batch: int = 2
) -> tuple[dict[str, Any], list[Value]]:
    """A feed that the source accepts, completed with generated inputs, and its results."""
    given = source.converted(given)
    check_shapes(source, shapes)
    source.ragged_feeds |= {name for name, value in given.items() if isinstance(value, Ragged)}
    if given.keys() == source.expected.keys():
        return given, source.run(given)
    known = [
        x.sizes[0] if isinstance(x, Ragged) else len(x)
        for x in given.values()
        if np.ndim(getattr(x, "values", x))
    ]
    known += [s[0] for n, s in shapes.items() if s and s[0] > 0 and n not in source.ragged_feeds]
    errors: dict[str, FluidError] = {}
    for sizes in _SIZES:
        rng = np.random.default_rng(0)
        feed = {
            name: _generate(source, name, shapes.get(name), [*known, batch][0], sizes, rng)
            for name in source.expected
            if name not in given
        }
        described = ", ".join(
            f"{name} {list(getattr(x, 'values', x).shape)}" for name, x in feed.items()
        )
        if described not in errors:
            try:
                return feed | given, source.run(feed | given)
            except FluidError as error:
                errors[described] = error
    described, first = next(iter(errors.items()))
    raise FeedError(
        f"the source does not run on generated inputs ({described}): {first}\n"
        "Give real ones with --input, or their sizes with --input-shape"
    )


def check_shapes(source: Source, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        if name not in source.expected:
            raise FeedError(f"the inputs are {list(source.expected)}, and not {name!r}")
        declared = source.expected[name].shape
        if declared and len(shape) != len(declared):
            raise FeedError(f"{name!r} has the shape {list(declared)}, unlike {list(shape)}")


def _generate(
    source: Source,
    name: str,
    shape: Sequence[int] | None,
    batch: int,
    sizes: tuple[int, int],
    rng: np.random.Generator,
) -> Any:
    variable = source.computation.feeds[name].variable
    assert variable is not None
    shape = list(variable.shape if shape is None else shape)
    size = sizes[0] if len(shape) >= 4 else sizes[1]
    levels = variable.lod_level or int(name in source.ragged_feeds and shape[-1:] == [1])
    lengths = [[1 + index % 2 for index in range(batch)] for _ in range(levels > 1)]
    while len(lengths) < levels:
        lengths.append(
            np.resize(_SEQUENCE_LENGTHS, sum(lengths[-1]) if lengths else batch).tolist()
        )
    if lengths and shape and shape[0] >= 0:
        lengths = [*([1] for _ in lengths[1:]), [shape[0]]]
    rows = sum(lengths[-1]) if lengths else batch
    shape = [n if n >= 0 else size if axis else rows for axis, n in enumerate(shape)]
    values = _values(source.program, variable, shape, sizes[0], rng)
    return Ragged.from_lengths(values, lengths) if lengths else values


def _values(
    program: Program, variable: Variable, shape: Sequence[int], side: int, rng: np.random.Generator
) -> np.ndarray:
    """Random values, within whatever the ops that read the variable are known to need."""
    dtype = variable.numpy_dtype or np.dtype(np.float32)
    ops = [op for block in program.blocks for op in block.ops]
    readers = [(op, s) for op in ops for s, names in op.inputs.items() if variable.name in names]
    if any(slot in ("ImInfo", "ImShape", "ImgSize") for _, slot in readers):
        return np.broadcast_to(np.array([side, side, 1][: shape[-1]], dtype), shape).copy()
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind not in "iu":
        return rng.random(shape).astype(dtype)
    tables = (
        op.block.find_var(op.inputs["W"][0])
        for op, s in readers
        if s == "Ids" and op.inputs.get("W")
    )
    heights = [table.shape[0] for table in tables if table and table.shape and table.shape[0] > 0]
    # 1 will do as a label, a length or a size.
    return (rng.integers(0, min(heights), shape) if heights else np.ones(shape)).astype(dtype)
