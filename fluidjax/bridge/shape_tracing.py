"""Finding an op's output shapes by tracing it, with trial sizes for the dimensions that vary.

The op is traced at two sizes. An output dimension that differs between them varies too.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.bridge.attributes import override_value, static_attributes
from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.errors import OpError, UnsupportedError
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Operator
from fluidjax.ops import checks
from fluidjax.ops.calling import NeedsExactRows, call
from fluidjax.ops.registry import OpDef, definitions
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import Tagged

Shape: TypeAlias = tuple[int, ...]
# The size of each unknown: an axis, in whichever inputs it varies, or the number of sequences.
# A slot, a position in it and an axis single out one dimension.
Sizes: TypeAlias = dict[Any, int]
_SEQUENCES = -1

# What an op raises when its inputs do not suit it.
SHAPE_ERRORS = (ValueError, TypeError, IndexError, OpError)

# Every number up to 8 divides these, as ops that split an axis need.
_TRIAL_SIZES = (840, 1680)
_ATTEMPTS = 200
_MAX_RANK = 9
_ANSWERS_KEPT = 4096


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a variable is declared to hold. An empty shape is one that nobody has stated."""

    shape: Shape
    dtype: Any
    lod_level: int = 0
    kind: int = Kind.LOD_TENSOR

    def with_shape(self, shape: Sequence[int]) -> Spec:
        return Spec(tuple(shape), self.dtype, self.lod_level)

    def with_lod(self, lod_level: int) -> Spec:
        return dataclasses.replace(self, lod_level=lod_level)


OutputSpecs: TypeAlias = Mapping[str, Any]  # for an output slot, its Spec or a list of them


@dataclasses.dataclass(frozen=True)
class OpSignature:
    """An op, with its inputs' specs for its inputs. `query["X"]` is the first in a slot."""

    type: str
    inputs: Mapping[str, Sequence[Spec]]
    attrs: Mapping[str, Any]
    output_counts: Mapping[str, int]
    paddle_version: int
    is_in_place: bool

    @classmethod
    def of(cls, op: Operator) -> OpSignature:
        def spec(name: str) -> Spec:
            if (variable := op.block.find_var(name)) is None:
                return Spec((), None)
            return Spec(variable.shape, variable.numpy_dtype, variable.lod_level, variable.kind)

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


_answers: dict[str, OutputSpecs] = {}


def probe(query: OpSignature) -> OutputSpecs:
    """The specs of the outputs; none if the op cannot be traced."""
    tensors = all(spec.kind in (Kind.LOD_TENSOR, Kind.SELECTED_ROWS) for spec in query.specs)
    if not (tensors and query.is_complete and query.type in definitions()):
        return {}
    key = repr(query)
    if key not in _answers:
        if len(_answers) >= _ANSWERS_KEPT:
            _answers.clear()
        try:
            _answers[key] = _probe_with_any_lod(query, definitions()[query.type])
        except (NeedsExactRows, UnsupportedError, *NOT_KNOWN):
            _answers[key] = {}
    return _answers[key]


def _probe_with_any_lod(query: OpSignature, definition: OpDef) -> OutputSpecs:
    """Fluid loses track of LoD levels, and scripts leave them out, so there may be more."""
    ragged = zip(definition.inputs, definition.input_types, strict=True)
    slots = [slot.name for slot, types in ragged if Ragged in types and slot.name in query]
    singly = ({slot: level} for level in (1, 2) for slot in slots)
    complaints: list[ValueError] = []
    for levels in {}, *singly, dict.fromkeys(slots, 1):
        raised = {
            slot: [x.with_lod(max(x.lod_level, levels.get(slot, 0))) for x in specs]
            for slot, specs in query.inputs.items()
        }
        try:
            return _probe(dataclasses.replace(query, inputs=raised), definition)
        except ValueError as error:
            if not levels and "LoD" not in str(error):
                raise
            complaints.append(error)
    raise complaints[-1]


def _probe(query: OpSignature, definition: OpDef) -> OutputSpecs:
    unknowns = {axis for spec in query.specs for axis, dim in enumerate(spec.shape) if dim < 0}
    if any(Ragged in types for types in definition.input_types):
        unknowns.add(_SEQUENCES)
    overridden = any(s.name in query for slots in definition.overrides.values() for s in slots)
    failures = []

    def attempt(trial: int, pinned: Sizes) -> OutputSpecs | None:
        sizes = dict.fromkeys(unknowns, _TRIAL_SIZES[trial]) | pinned
        try:
            return _trace(query, definition, sizes, trial + 1)
        except NOT_KNOWN:
            raise
        except SHAPE_ERRORS as error:
            failures.append(error)
            return None

    for pinned in itertools.islice(_assumptions(query, sorted(unknowns)), _ATTEMPTS):
        if (first := attempt(0, pinned)) is None:
            continue
        if not unknowns and not overridden:
            return first
        # A size that had to be pinned may only have to be a multiple of something.
        doubled = {unknown: 2 * size for unknown, size in pinned.items()}
        second = (pinned and attempt(1, doubled)) or attempt(1, pinned)
        # Or it may be tied in one input, and free in another.
        freed = (attempt(1, pinned | {dim: _TRIAL_SIZES[1]}) for dim in _varying(query, pinned))
        others = [second, *filter(None, freed)]
        return {} if second is None else jax.tree.map(_merged, first, *others)
    message = re.sub(rf"\b{_TRIAL_SIZES[0]}\b", "-1", str(failures[0]))
    # A complaint about a number made from the trial size may be about that size alone.
    quoted = {int(number) for number in re.findall(r"\d+", message)} - _stated_numbers(query)
    if unknowns and any(
        n >= _TRIAL_SIZES[0] - 1 and (n + 1) % _TRIAL_SIZES[0] <= 2 for n in quoted
    ):
        return {}
    raise ValueError(message)


def _stated_numbers(query: OpSignature) -> set[int]:
    numbers = {1, *(dim for spec in query.specs for dim in spec.shape)}
    for value in query.attrs.values():
        items = value if isinstance(value, list) else [value]
        if len(items) <= _MAX_RANK and all(type(item) is int for item in items):
            numbers |= {*items, sum(items)}
    return {number for number in numbers if 0 < number < 2**20}


def _assumptions(query: OpSignature, unknowns: Sequence[int]) -> Iterator[Sizes]:
    """Sizes to which some unknowns may be tied by fixed dimensions or attributes, fewest first."""
    yield {}
    candidates = sorted(_stated_numbers(query), reverse=True)
    yield from ({unknown: size} for unknown in unknowns for size in candidates)
    for spec in query.specs:
        yield {axis: dim for axis, dim in enumerate(spec.shape) if dim > 0 and axis in unknowns}
    yield from (dict.fromkeys(unknowns, size) for size in candidates)
    for pair in itertools.combinations(unknowns, 2):
        for sizes in itertools.product(candidates, repeat=2):
            yield dict(zip(pair, sizes, strict=True))


def _varying(query: OpSignature, axes: Sizes) -> Iterator[tuple[str, int, int]]:
    for slot, specs in query.inputs.items():
        for index, spec in enumerate(specs):
            yield from ((slot, index, a) for a, d in enumerate(spec.shape) if d < 0 and a in axes)


def _merged(*specs: Spec) -> Spec:
    columns = zip(*(spec.shape for spec in specs), strict=True)
    shape = tuple(dims[0] if len(set(dims)) == 1 else -1 for dims in columns)
    return dataclasses.replace(specs[0], shape=shape)


def _trace(query: OpSignature, definition: OpDef, sizes: Sizes, value: int) -> OutputSpecs:
    """Trace the op once. `value` is what the tensors that replace attributes hold."""
    attributes = _attributes(query, definition, value)

    def run(known_offsets: bool) -> list[Any]:
        arguments = []
        for slot, types in zip(definition.inputs, definition.input_types, strict=True):
            specs = query.inputs.get(slot.name, ())
            values = [
                _stand_in(_sized(spec, (slot.name, index), sizes), sizes, types, known_offsets)
                for index, spec in enumerate(specs)
            ]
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
        specs = [_spec(item) for item in (result if isinstance(result, list) else [result])]
        if (source := definition.lod.get(slot.name, "")) in query:
            specs = [spec and spec.with_lod(query[source].lod_level) for spec in specs]
        answer[slot.name] = specs if slot.many else specs[0]
    return answer


def _sized(spec: Spec, position: tuple[str, int], sizes: Sizes) -> Spec:
    dims = enumerate(spec.shape)
    shape = [sizes.get((*position, axis), sizes[axis]) if dim < 0 else dim for axis, dim in dims]
    return dataclasses.replace(spec, shape=tuple(shape))


def _stand_in(spec: Spec, sizes: Sizes, types: tuple[Any, ...], known_offsets: bool) -> Any:
    shape, values = spec.shape, jnp.zeros(spec.shape, spec.dtype)
    if spec.kind == Kind.SELECTED_ROWS:
        return SparseRows(jnp.zeros(shape[0], int), values, shape[0])
    takes_dense = Array in types or np.ndarray in types or Any in types
    levels = max(spec.lod_level, not takes_dense) if Ragged in types else 0
    if not levels:
        return values
    count = sizes[_SEQUENCES]
    ends = np.arange(count + 1)
    offsets: list[Any] = [*[ends] * (levels - 1), ends * shape[0] // count]
    offsets = [(np if known_offsets else jnp).asarray(level, np.int32) for level in offsets]
    return Ragged(values, tuple(offsets), (*[count] * (levels - 1), shape[0]))


def _spec(result: Any) -> Spec | None:
    match result:
        case jax.ShapeDtypeStruct():
            return Spec(result.shape or (1,), result.dtype)
        case Ragged(values, offsets):
            return Spec(values.shape, values.dtype, len(offsets))
        case SparseRows(_, values, height):
            return Spec((height, *values.shape[1:]), values.dtype, kind=Kind.SELECTED_ROWS)
        case Tagged(value):
            return _spec(value)
    return None


def _attributes(query: OpSignature, definition: OpDef, value: int) -> dict[str, Any]:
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
