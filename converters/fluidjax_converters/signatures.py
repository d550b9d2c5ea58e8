"""The ways to spell a model's open dimensions for `jax.export`, from the most general down."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from fluidjax_converters.samples import Shapes, shape_of
from fluidjax_converters.sources import Feed, Source

# A network that halves an image needs its sides to be at least one of these, and if it doubles
# them again, to be a multiple of one.
_SIDES = (1, 2, 4, 8, 16, 32, 64)
# Which open sizes are one symbol, besides the batch.
_NONE, _SAME_AXIS, _ALL = range(3)

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Signature:
    """
    Attributes:
        dims: For each feed, a number or a symbolic expression per axis.
        sequences: For each feed, the number of entries at each level of its LoD.
    """

    dims: Mapping[str, Sequence[str]]
    sequences: Mapping[str, Sequence[str]]
    constraints: Sequence[str]

    def specs(self, source: Source) -> dict[str, Any]:
        scope = jax.export.SymbolicScope(self.constraints)

        def spec(dims: Sequence[str], dtype: Any) -> Any:
            shape = jax.export.symbolic_shape(", ".join(dims), scope=scope)
            dtype = jax.dtypes.canonicalize_dtype(dtype)
            return jax.ShapeDtypeStruct(shape, dtype)

        specs = {}
        for name, dims in self.dims.items():
            values = spec(dims, source.expected[name].dtype)
            offsets = [spec([f"{count} + 1"], np.int32) for count in self.sequences[name]]
            specs[name] = (values, *offsets) if offsets else values
        return specs


def candidates(source: Source, shapes: Shapes, sample: Feed) -> Iterator[list[Signature]]:
    """Ladders of signatures that accept `sample`. Each rung only adds constraints to the last."""
    seen: list[Signature] = []

    def ladder(*rungs: Signature | None) -> Iterator[list[Signature]]:
        new = []
        for rung in rungs:
            if rung is not None and rung not in seen:
                seen.append(rung)
                new.append(rung)
        yield from [new] if new else ()

    def spell(sharing: int, fixed: Shapes, multiple: int = 1, least: int = 1) -> Signature | None:
        return _signature(source, sample, sharing, fixed, multiple, least)

    yield from ladder(spell(_NONE, {}))
    for multiple in _SIDES:
        yield from ladder(*(spell(_SAME_AXIS, {}, multiple, n) for n in _SIDES if n >= multiple))
    yield from ladder(*(spell(_ALL, {}, 1, least) for least in _SIDES))
    but_the_batch = {name: (-1, *shape[1:]) for name, shape in shapes.items()}
    for fixed in (but_the_batch, shapes):
        for sharing in (_NONE, _SAME_AXIS):
            yield from ladder(spell(sharing, fixed))


def most_general(
    ladders: Iterable[list[Signature]], attempt: Callable[[Signature], Result | None]
) -> Result | None:
    """What `attempt` gives for the first signature that it can. Most ladders cost it one try."""
    for *rungs, strictest in ladders:
        if fallback := attempt(strictest):
            return next(filter(None, map(attempt, rungs)), fallback)
    return None


def _levels(source: Source, name: str, sample: Feed) -> int:
    if name in sample:
        return len(getattr(sample[name], "offsets", ()))
    variable = source.computation.feeds[name].variable
    return variable.lod_level if variable else 0


def _signature(
    source: Source, sample: Feed, sharing: int, fixed: Shapes, multiple: int, least: int
) -> Signature | None:
    """None if the sample would not suit it."""
    dims, sequences, constraints = {}, {}, dict[str, None]()
    values: dict[str, int] = {}
    for index, (name, expected) in enumerate(source.expected.items()):
        levels, actual = _levels(source, name, sample), shape_of(sample.get(name, 0))
        suffix = f"_{index}" if sharing == _NONE and len(source.expected) > 1 else ""
        dims[name] = spelt = list[str]()
        for axis, declared in enumerate(expected.shape):
            size = declared if declared >= 0 or name not in fixed else fixed[name][axis]
            if declared >= 0 and actual:
                size = actual[axis]
            if size >= 0:
                spelt.append(str(size))
                continue
            if axis == 0:
                # Boxes or candidates need not be as many as the images.
                known = values.get("batch")
                apart = levels or (actual and known not in (None, actual[0]))
                symbol = f"rows{suffix if levels else f'_{index}'}" if apart else "batch"
                spelt.append(symbol)
            else:
                symbol = "size" if sharing == _ALL else f"size{axis}{suffix}"
                spelt.append(f"{multiple}*{symbol}" if multiple > 1 else symbol)
                if least > multiple:
                    constraints[f"{symbol} >= {least // multiple}"] = None
                if actual and (actual[axis] % multiple or actual[axis] < least):
                    return None
            if actual and values.setdefault(symbol, actual[axis]) != actual[axis]:
                return None
        count = sample[name].sizes[0] if levels and name in sample else None
        outer = (
            "batch"
            if count is None or values.setdefault("batch", count) == count
            else f"sequences_{index}"
        )
        sequences[name] = [outer, *(f"level{n}{suffix}" for n in range(1, levels))][:levels]
    return Signature(dims, sequences, list(constraints))
