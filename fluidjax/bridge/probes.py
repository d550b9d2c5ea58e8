"""Finding an op's output shapes by tracing it, with trial sizes for the dimensions that vary.

The op is traced at two sizes. An output dimension that differs between them varies too.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array

from fluidjax.bridge.attributes import override_value, static_attributes
from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.errors import OpError, UnsupportedError
from fluidjax.ir import Operator
from fluidjax.ops import checks
from fluidjax.ops.calling import NeedsExactRows, call
from fluidjax.ops.registry import OpDef, definitions
from fluidjax.values import Ragged
from fluidjax.values.tagged import StrayLoD, Tagged

Shape: TypeAlias = tuple[int, ...]

# Every number up to 8 divides these, as ops that split an axis need.
_SIZES = (840, 1680)
_ANSWERS_KEPT = 4096


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a variable is declared to hold. An empty shape is one that nobody has stated."""

    shape: Shape
    dtype: Any
    lod_level: int = 0

    def with_shape(self, shape: Sequence[int]) -> Spec:
        return Spec(tuple(shape), self.dtype, self.lod_level)

    def with_lod(self, lod_level: int) -> Spec:
        return Spec(self.shape, self.dtype, lod_level)


Answer: TypeAlias = Mapping[str, Any]  # for an output slot, its Spec or a list of them


@dataclasses.dataclass(frozen=True)
class Query:
    """An op, with its inputs' specs for its inputs. `query["X"]` is the first in a slot."""

    type: str
    inputs: Mapping[str, Sequence[Spec]]
    attrs: Mapping[str, Any]
    output_counts: Mapping[str, int]
    paddle_version: int
    is_in_place: bool

    @classmethod
    def of(cls, op: Operator) -> Query:
        def spec(name: str) -> Spec:
            if (variable := op.block.find_var(name)) is None:
                return Spec((), None)
            return Spec(variable.shape, variable.numpy_dtype, variable.lod_level)

        return cls(
            op.type,
            {slot: [spec(name) for name in names] for slot, names in op.inputs.items() if names},
            {name: value for name, value in op.attrs.items() if not name.startswith("op_")},
            {slot: len(names) for slot, names in op.outputs.items()},
            op.block.program.paddle_version,
            set(op.output_arg_names) <= set(op.input_arg_names),
        )

    def __contains__(self, slot: str) -> bool:
        return slot in self.inputs

    def __getitem__(self, slot: str) -> Spec:
        return self.inputs[slot][0]

    @property
    def specs(self) -> list[Spec]:
        return [spec for specs in self.inputs.values() for spec in specs]

    @property
    def is_complete(self) -> bool:
        return all(spec.shape for spec in self.specs)


_answers: dict[str, Answer] = {}


def probe(query: Query) -> Answer:
    """The specs of the outputs; none if the op cannot be traced."""
    if not query.is_complete or query.type not in definitions():
        return {}
    key = repr(query)
    if key not in _answers:
        if len(_answers) >= _ANSWERS_KEPT:
            _answers.clear()
        try:
            _answers[key] = _probe(query, definitions()[query.type])
        except (NeedsExactRows, UnsupportedError, *NOT_KNOWN):
            _answers[key] = {}
    return _answers[key]


def _probe(query: Query, definition: OpDef) -> Answer:
    varies = any(-1 in spec.shape or spec.lod_level for spec in query.specs)
    overridden = any(s.name in query for slots in definition.overrides.values() for s in slots)
    try:
        first = _trace(query, definition, _filling(_SIZES[0]), 1)
        if not varies and not overridden:
            return first
        return _merged(first, _trace(query, definition, _filling(_SIZES[1]), 2))
    except NOT_KNOWN:
        raise
    except (ValueError, TypeError, IndexError, OpError) as error:
        # A varying dimension may have to match a fixed one, which only a run can check.
        for size, fill in _constrained_fillings(query) if varies else ():
            try:
                answer = _trace(query, definition, fill, 1)
            except (ValueError, TypeError, IndexError, OpError):
                continue
            return jax.tree.map(lambda spec, size=size: _forgetting(spec, size), answer)
        raise type(error)(_without_trial_sizes(str(error)) if varies else error) from None


def _without_trial_sizes(message: str) -> str:
    return re.sub(rf"\b({_SIZES[0]}|{_SIZES[1]})\b", "-1", message)


def _filling(size: int) -> Callable[[Shape], Shape]:
    return lambda shape: tuple(size if dim < 0 else dim for dim in shape)


def _constrained_fillings(query: Query) -> Iterator[tuple[int, Callable[[Shape], Shape]]]:
    shapes = [spec.shape for spec in query.specs]

    def like_the_others(shape: Shape) -> Shape:
        columns = zip(*(other for other in shapes if len(other) == len(shape)), strict=True)
        known = (max(column) for column in columns)
        return _filling(_SIZES[0])(
            tuple(k if d < 0 else d for d, k in zip(shape, known, strict=True))
        )

    yield _SIZES[0], like_the_others
    attributes = [v for v in jax.tree.leaves(dict(query.attrs))[:64] if type(v) is int]
    for size in sorted({1, *attributes, *(dim for shape in shapes for dim in shape)}, reverse=True):
        if 0 < size < 2**20:
            yield size, _filling(size)


def _forgetting(spec: Spec, size: int) -> Spec:
    """Make vary again the dimensions that may come from a trial `size`."""
    if size == 1:
        return spec
    return spec.with_shape([-1 if dim % size == 0 else dim for dim in spec.shape])


def _merged(first: Answer, second: Answer) -> Answer:
    def merge(a: Spec, b: Spec) -> Spec:
        return a.with_shape([m if m == n else -1 for m, n in zip(a.shape, b.shape, strict=True)])

    merged: Answer = jax.tree.map(merge, first, second)
    return merged


def _trace(query: Query, definition: OpDef, fill: Callable[[Shape], Shape], value: int) -> Answer:
    """Trace the op once. `value` is what the tensors that replace attributes hold."""
    attributes = _attributes(query, definition, value)

    def run(known_offsets: bool) -> list[Any]:
        arguments = []
        for slot, types in zip(definition.inputs, definition.input_types, strict=True):
            specs = query.inputs.get(slot.name, ())
            values = [_stand_in(spec, fill(spec.shape), types, known_offsets) for spec in specs]
            arguments.append(values if slot.many else next(iter(values), None))
        key = {"rng": jax.random.key(0)} if "rng" in definition.attributes else {}
        with checks.collect():
            return call(definition, arguments, attributes | key)

    with jax.enable_x64(True):
        try:
            results = jax.eval_shape(lambda: run(False))
        except (NeedsExactRows, *NOT_KNOWN):
            results = jax.eval_shape(lambda: run(True))
    answer = {}
    for slot, result in zip(definition.outputs, results, strict=True):
        source = definition.lod.get(slot.name, "")
        inherited = query[source].lod_level if source in query else None
        items = result if isinstance(result, list) else [result]
        specs = [_spec(item, inherited) for item in items]
        answer[slot.name] = specs if slot.many else specs[0]
    return answer


def _stand_in(spec: Spec, shape: Shape, types: tuple[Any, ...], known_offsets: bool) -> Any:
    values = jax.numpy.zeros(shape, spec.dtype)
    # Fluid loses track of LoD levels, so an input that must be ragged is taken to be.
    takes_dense = Array in types or np.ndarray in types or Any in types
    levels = max(spec.lod_level, not takes_dense) if Ragged in types else 0
    if not levels:
        return values
    # With one row to a sequence, inputs that have a row for each sequence fit as well.
    offsets: Any = (np if known_offsets else jax.numpy).arange(shape[0] + 1, dtype=np.int32)
    return Ragged(values, (offsets,) * levels, (shape[0],) * levels)


def _spec(result: Any, inherited: int | None) -> Spec | None:
    levels = 0
    if isinstance(result, Tagged):
        levels = len(result.owner.offsets) if isinstance(result, StrayLoD) else 0
        result = result.value
    elif isinstance(result, Ragged):
        levels, result = len(result.offsets), result.values
    if not isinstance(result, jax.ShapeDtypeStruct):
        return None
    return Spec(result.shape or (1,), result.dtype, levels if inherited is None else inherited)


def _attributes(query: Query, definition: OpDef, value: int) -> dict[str, Any]:
    attributes = static_attributes(definition, query.attrs)
    for name, slots in definition.overrides.items():
        slot = next((slot for slot in slots if slot.name in query), None)
        if slot is None:
            continue
        specs, stated = query.inputs[slot.name], attributes.get(name)
        items = [value] * sum(abs(math.prod(spec.shape)) for spec in specs)
        if slot.many and isinstance(stated, tuple) and len(stated) == len(items):
            # Layers state the constants of such a list in the attribute too.
            items = [value if item == -1 else item for item in stated]
        attributes[name] = override_value(definition, name, [np.array(items)], AssertionError)
    if "paddle_version" in definition.attributes:
        attributes["paddle_version"] = query.paddle_version
    if "num_outputs" in definition.attributes:
        attributes["num_outputs"] = query.output_counts.get(definition.outputs[0].name, 0)
    return attributes
