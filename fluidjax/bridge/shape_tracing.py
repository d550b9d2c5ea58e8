"""Finding an op's output shapes by tracing it, with symbols for the dimensions that vary.

Where a symbol will not do, because the op divides or compares that size, it is traced at trial
sizes. An output dimension that differs between them varies too.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.bridge.attributes import override_value, static_attributes
from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.errors import OpError, UnsupportedError
from fluidjax.ops import checks
from fluidjax.ops.calling import NeedsExactRows, call
from fluidjax.ops.registry import OpDef, definitions, is_built_in
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import Tagged

# The size of each unknown: an axis, in whichever inputs it varies, or the number of sequences.
# A slot, a position in it and an axis single out one dimension.
Unknowns: TypeAlias = dict[Any, Any]
_SEQUENCES = -1
_SCOPE = jax.export.SymbolicScope()

# What an op raises when its inputs do not suit it.
SHAPE_ERRORS = (ValueError, TypeError, IndexError, OpError)

# Every number up to 8 divides these, as ops that split an axis need.
_TRIAL_SIZES = (840, 1680, 8)
_ATTEMPTS = 200
_MAX_RANK = 9
_ANSWERS_KEPT = 4096


_answers: dict[str, OutputSpecs] = {}


def trace_shapes(signature: OpSignature) -> OutputSpecs:
    """The specs of the outputs; none if the op cannot be traced."""
    tensors = all(spec.shape and spec.kind in ("dense", "sparse") for spec in signature.specs)
    if not tensors:
        return {}
    key = repr(signature)
    if key not in _answers:
        if len(_answers) >= _ANSWERS_KEPT:
            _answers.clear()
        try:
            _answers[key] = _with_any_lod(signature, definitions()[signature.type])
        except (NeedsExactRows, UnsupportedError, *NOT_KNOWN):
            _answers[key] = {}
    return _answers[key]


def _with_any_lod(signature: OpSignature, definition: OpDef) -> OutputSpecs:
    """Fluid loses track of LoD levels, and scripts leave them out, so there may be more."""
    ragged = zip(definition.inputs, definition.input_types, strict=True)
    slots = [slot.name for slot, types in ragged if Ragged in types and slot.name in signature]
    singly = ({slot: level} for level in (1, 2) for slot in slots)
    complaints: list[ValueError] = []
    for levels in {}, *singly, dict.fromkeys(slots, 1):
        raised = {
            slot: [x.with_lod(max(x.lod_level, levels.get(slot, 0))) for x in specs]
            for slot, specs in signature.inputs.items()
        }
        try:
            return _at_any_size(dataclasses.replace(signature, inputs=raised), definition)
        except ValueError as error:
            if not levels and "LoD" not in str(error):
                raise
            complaints.append(error)
    raise complaints[-1]


def _at_any_size(signature: OpSignature, definition: OpDef) -> OutputSpecs:
    unknowns = {axis for spec in signature.specs for axis, dim in enumerate(spec.shape) if dim < 0}
    if any(Ragged in types for types in definition.input_types):
        unknowns.add(_SEQUENCES)
    overridden = any(s.name in signature for slots in definition.overrides.values() for s in slots)
    failures: list[str] = []

    def attempt(trial: int, pinned: Unknowns) -> OutputSpecs | None:
        sizes = dict.fromkeys(unknowns, _TRIAL_SIZES[trial]) | pinned
        try:
            return _trace(signature, definition, sizes, trial + 1)
        except NOT_KNOWN:
            raise
        except SHAPE_ERRORS as error:
            failures.append(str(error))
            return None

    symbols = {unknown: _symbol(unknown) for unknown in unknowns}
    # Whatever an op does with a symbol that it takes for a number, the trial sizes decide.
    if unknowns:
        with contextlib.suppress(Exception):
            values = range(1, 2 + overridden)
            return _merged([_trace(signature, definition, symbols, value) for value in values])
    for pinned in itertools.islice(_assumptions(signature, sorted(unknowns), failures), _ATTEMPTS):
        if (first := attempt(0, pinned)) is None:
            continue
        if not unknowns and not overridden:
            return first
        # A size that had to be pinned may only have to be a multiple of something.
        doubled = {unknown: 2 * size for unknown, size in pinned.items()}
        second = (pinned and attempt(1, doubled)) or attempt(1, pinned)
        # Or it may be tied in one input, and free in another.
        freed = (attempt(1, pinned | {dim: _TRIAL_SIZES[1]}) for dim in _varying(signature, pinned))
        # A size that is capped looks fixed at both large trials.
        others = filter(None, [*freed, attempt(2, pinned)])
        return {} if second is None else _merged([first, second, *others])
    attempt(1, {})
    complaint, again = (
        re.sub(rf"\b{size}\b", "-1", failures[at])
        for at, size in zip((0, -1), _TRIAL_SIZES, strict=False)
    )
    # Another size may yet suit the op if its complaint changes with the size, or if it is a user's.
    if unknowns and (complaint != again or not is_built_in(definition)):
        return {}
    raise ValueError(complaint)


@functools.cache
def _symbol(unknown: int) -> Any:
    """One for all ops, so that they share the traces that JAX keeps of its own functions."""
    return jax.export.symbolic_shape(f"size{unknown + 1}", scope=_SCOPE)[0]


def _stated_numbers(signature: OpSignature) -> set[int]:
    numbers = {1, *(dim for spec in signature.specs for dim in spec.shape)}
    for value in signature.attrs.values():
        items = value if isinstance(value, list) else [value]
        if len(items) <= _MAX_RANK and all(type(item) is int for item in items):
            numbers |= {*items, sum(items)}
    return {number for number in numbers if 0 < number < 2**20}


def _assumptions(
    signature: OpSignature, unknowns: Sequence[int], failures: Sequence[str]
) -> Iterator[Unknowns]:
    """Sizes that unknowns may be tied to by other dimensions, attributes or the op's complaint."""
    yield {}
    candidates = sorted(_stated_numbers(signature), reverse=True)
    yield from ({unknown: size} for unknown in unknowns for size in candidates)
    for spec in signature.specs:
        yield {axis: dim for axis, dim in enumerate(spec.shape) if dim > 0 and axis in unknowns}
    yield from (dict.fromkeys(unknowns, size) for size in candidates)
    quoted = {int(number) for number in re.findall(r"\b[1-9]\d{0,2}\b", failures[0])}
    yield from (dict.fromkeys(unknowns, size) for size in sorted(quoted.difference(candidates)))
    for pair in itertools.combinations(unknowns, 2):
        for sizes in itertools.product(candidates, repeat=2):
            yield dict(zip(pair, sizes, strict=True))


def _varying(signature: OpSignature, axes: Unknowns) -> Iterator[tuple[str, int, int]]:
    for slot, specs in signature.inputs.items():
        for index, spec in enumerate(specs):
            yield from ((slot, index, a) for a, d in enumerate(spec.shape) if d < 0 and a in axes)


def _merged(trials: Sequence[OutputSpecs]) -> OutputSpecs:
    def merge(*specs: Spec) -> Spec:
        columns = zip(*(spec.shape for spec in specs), strict=True)
        shape = (n if isinstance(n, int) and set(rest) <= {n} else -1 for n, *rest in columns)
        return dataclasses.replace(specs[0], shape=tuple(shape))

    return dict(jax.tree.map(merge, *trials))


def _trace(signature: OpSignature, definition: OpDef, sizes: Unknowns, value: int) -> OutputSpecs:
    """Trace the op once. `value` is what the tensors that replace attributes hold."""
    attributes = _attributes(signature, definition, value)

    def run(known_offsets: bool) -> list[Any]:
        arguments = []
        for slot, types in zip(definition.inputs, definition.input_types, strict=True):
            specs = signature.inputs.get(slot.name, ())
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
        if (source := definition.lod.get(slot.name, "")) in signature:
            specs = [spec and spec.with_lod(signature[source].lod_level) for spec in specs]
        answer[slot.name] = specs if slot.many else specs[0]
    return answer


def _sized(spec: Spec, position: tuple[str, int], sizes: Unknowns) -> Spec:
    dims = enumerate(spec.shape)
    shape: list[Any] = [sizes.get((*position, i), sizes[i]) if n < 0 else n for i, n in dims]
    return dataclasses.replace(spec, shape=tuple(shape))


def _stand_in(spec: Spec, sizes: Unknowns, types: tuple[Any, ...], known_offsets: bool) -> Any:
    shape, values = spec.shape, jnp.zeros(spec.shape, spec.dtype)
    if spec.kind == "sparse":
        return SparseRows(jnp.zeros(shape[0], int), values, shape[0])
    takes_dense = Array in types or np.ndarray in types or Any in types
    levels = max(spec.lod_level, not takes_dense) if Ragged in types else 0
    if not levels:
        return values
    count = sizes[_SEQUENCES]
    ends = (np if known_offsets else jnp).arange(count + 1)
    offsets = [x.astype(np.int32) for x in (*[ends] * (levels - 1), ends * shape[0] // count)]
    return Ragged(values, tuple(offsets), (*[count] * (levels - 1), shape[0]))


def _spec(result: Any) -> Spec | None:
    match result:
        case jax.ShapeDtypeStruct():
            return Spec(result.shape or (1,), result.dtype)
        case Ragged(values, offsets):
            return Spec(values.shape, values.dtype, len(offsets))
        case SparseRows(_, values, height):
            return Spec((height, *values.shape[1:]), values.dtype, kind="sparse")
        case Tagged(value):
            return _spec(value)
    return None


def _attributes(signature: OpSignature, definition: OpDef, value: int) -> dict[str, Any]:
    attributes = static_attributes(definition, signature.attrs)
    for name, slots in definition.overrides.items():
        slot = next((slot for slot in slots if slot.name in signature), None)
        if slot is None:
            continue
        specs, stated = signature.inputs[slot.name], attributes.get(name)
        items = [value] * sum(abs(math.prod(spec.shape)) for spec in specs)
        if slot.many and isinstance(stated, tuple) and len(stated) == len(items):
            # Layers state the constants of such a list in the attribute too.
            items = [value if item == -1 else item for item in stated]
        attributes[name] = override_value(definition, name, [np.array(items)], AssertionError)
    if "paddle_version" in definition.attributes:
        attributes["paddle_version"] = signature.paddle_version
    if "num_outputs" in definition.attributes:
        attributes["num_outputs"] = signature.output_counts.get(definition.outputs[0].name, 0)
    return attributes
