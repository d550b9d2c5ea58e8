"""Splitting ops into the largest runs that XLA can compile, with the host in between."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.interpreter import Environment, definition_of, has_effects
from fluidjax.bridge.known import SMALL
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import consumers, free_variables
from fluidjax.values.arrays import is_traced


@dataclasses.dataclass(frozen=True, eq=False)
class Segment:
    """Ops that run together.

    Attributes:
        pinned: The inputs that decide shapes, whose values are part of the cache key.
        reasons: Why the segment is apart from the one before, a line for each op or variable.
    """

    ops: Sequence[OpNode]
    on_host: bool
    inputs: Sequence[VarNode]
    outputs: Sequence[VarNode]
    pinned: Sequence[VarNode]
    reasons: Sequence[str]

    @functools.cached_property
    def waits(self) -> bool:
        """Whether it may wait for Python code, such as a reader, and needs no weight meanwhile."""
        weights = (n for n in self.inputs if n.variable and n.persistable and n.variable.holds_data)
        return self.on_host and any(map(has_effects, self.ops)) and not any(weights)


def host_reason(op: OpNode) -> str:
    """Why `op` is known, before any trace, to need the host; empty if it is not."""
    block = (op.forward or op).block
    for inner in block.ops if block else ():
        if reason := host_reason(inner):
            return f"in its block, {inner.type} cannot be compiled: {reason}"
    return definition_of(op).host


def partition(
    ops: Sequence[OpNode],
    targets: Iterable[VarNode],
    on_host: Mapping[OpNode, str],
    pinned: Mapping[VarNode, str],
) -> list[Segment]:
    """Segments that compute `targets`, given the ops that need the host and the values to pin."""
    groups = collections.defaultdict(list)
    for op, stage in _stages(ops, on_host, pinned).items():
        groups[stage].append(op)
    live, segments = set(targets), []
    for stage in sorted(groups, reverse=True):
        group, inputs = groups[stage], free_variables(groups[stage])
        outputs = list(dict.fromkeys(n for op in group for n in op.writes() if n in live))
        pins = [node for node in inputs if node in pinned and stage % 2 == 0]
        reasons = [f"{op.type}: {on_host[op]}" for op in group if op in on_host]
        reasons = list(dict.fromkeys([*reasons, *(pinned[node] for node in pins)]))
        segments.append(Segment(group, stage % 2 == 1, inputs, outputs, pins, reasons))
        live.update(inputs)
    return segments[::-1]


def _stages(
    ops: Sequence[OpNode], on_host: Collection[OpNode], pinned: Collection[VarNode]
) -> dict[OpNode, int]:
    """Put each op in the earliest stage that it can have. Even stages are XLA's."""
    stages: dict[OpNode, int] = {}
    last_effect = 0
    for op in ops:
        after = [stages[n.producer] + (n in pinned) for n in op.reads() if n.producer in stages]
        stage = max([last_effect if has_effects(op) else 0, *after])
        stages[op] = stage + (stage % 2 != (op in on_host))
        last_effect = stages[op] if has_effects(op) else last_effect
    if any(stages.values()):
        _postpone_unfed(stages, pinned)
    return stages


def _postpone_unfed(stages: dict[OpNode, int], pinned: Collection[VarNode]) -> None:
    """Move literals and schedules next to their first reader, which often saves a segment."""
    unfed: dict[OpNode, None] = {}
    for op, stage in stages.items():
        sources = (n.producer in unfed if n.producer else n.persistable for n in op.reads())
        if stage == 0 and all(sources) and not has_effects(op):
            unfed[op] = None
    readers, last = consumers(stages), max(stages.values())
    for op in reversed(unfed):
        needed = [stages[r] - (n in pinned) for n in op.writes() for r in readers.get(n, ())]
        stages[op] = min(needed, default=last) // 2 * 2


def values_to_pin(
    wanted: Sequence[VarNode], ops: Sequence[OpNode], env: Environment
) -> list[VarNode]:
    """Trace `wanted` back through integer arithmetic, so that one pin serves all it decides."""

    def is_small_integer(node: VarNode) -> bool:
        value: Any = env.get(node)
        integral = hasattr(value, "dtype") and not np.issubdtype(value.dtype, np.inexact)
        return integral and np.size(value) <= SMALL

    pins = dict.fromkeys(wanted)
    for op in reversed(ops):
        if not any(node in pins for node in op.writes()) or op.forward or op.block:
            continue
        unknown = [node for node in op.reads() if is_traced(env.get(node))]
        if unknown and definition_of(op).folds and all(map(is_small_integer, unknown)):
            pins = {node: None for node in pins if node.producer is not op} | dict.fromkeys(unknown)
    return list(pins)
