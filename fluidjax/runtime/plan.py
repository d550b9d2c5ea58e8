"""Running ops as a sequence of segments, which is refined whenever a trace has to stop."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment
from fluidjax.bridge.partition import Segment, host_reason, partition
from fluidjax.ir import OpNode, VarNode
from fluidjax.runtime.segments import HostSegment, RecompileWarner, Target, XlaSegment

Runnable = HostSegment | XlaSegment


class Plan:
    """Computes `targets` from `ops`.

    Args:
        donated: For each input that may be overwritten, the target that takes its place. Only the
            last segment overwrites anything, so that a failure before it loses nothing.
        on_host: Ops to keep out of XLA besides those that need it, with the reason.
    """

    def __init__(
        self,
        ops: Sequence[OpNode],
        targets: Sequence[VarNode],
        target: Target,
        donated: Mapping[VarNode, VarNode] | None = None,
        *,
        on_host: Mapping[OpNode, str] | None = None,
        parent: Plan | None = None,
    ) -> None:
        self._targets, self._target, self._donated = targets, target, donated or {}
        self._churn: RecompileWarner = parent._churn if parent else RecompileWarner()
        self._on_host = {op: reason for op in ops if (reason := host_reason(op))}
        self._on_host |= on_host or {}
        if parent is not None:
            growing = (op for op in ops if any(node.is_array for node in op.reads()))
            self._on_host = dict.fromkeys(growing, "its tensor array grows") | self._on_host
        self._pinned: dict[VarNode, str] = {}
        self._blocks: dict[tuple[VarNode, ...], Plan] = {}
        self._lock = threading.Lock()
        self._steps = self._partition(ops)

    @property
    def segments(self) -> list[Segment]:
        """The segments as they stand. A run may find that one has to be split."""
        return [step.segment for step in self._steps]

    def _partition(self, ops: Sequence[OpNode]) -> list[Runnable]:
        segments = partition(ops, self._targets, self._on_host, self._pinned)
        return [
            HostSegment(s, self._target, self._churn)
            if s.on_host
            else XlaSegment(
                s, self._target, self._churn, self._donated if s is segments[-1] else {}
            )
            for s in segments
        ]

    def run(
        self,
        env: Environment,
        context: Context,
        overwritten: Callable[[Mapping[VarNode, VarNode]], None] | None = None,
    ) -> None:
        """Add the targets to `env`.

        `overwritten` is told of the inputs that were given up before any failure is raised. Their
        replacements then hold the old values.
        """
        steps, index = self._steps, 0
        while index < len(steps):
            step = steps[index]
            if isinstance(step, HostSegment):
                step.run(env, dataclasses.replace(context, run_block=self._run_block))
            else:
                try:
                    raise_if_failed = step.run(env, context)
                except Cut as cut:
                    steps = self._refine(steps, index, cut)
                    continue
                if overwritten and step.donated:
                    overwritten(step.donated)
                if raise_if_failed:
                    raise_if_failed()
            index += 1

    def _refine(self, steps: list[Runnable], index: int, cut: Cut) -> list[Runnable]:
        with self._lock:
            pinned_here = steps[index].segment.pinned
            if wanted := [node for node in cut.wanted if node not in pinned_here]:
                for node in wanted:
                    self._pinned[node] = f"{cut.op.type}: {cut.reason} ({node.name})"
            else:
                self._on_host[cut.op] = cut.reason
            rest = [op for step in steps[index:] for op in step.segment.ops]
            if not wanted:
                self._on_host |= {op: cut.reason for op in rest if op.forward is cut.op}
            self._steps = steps[:index] + self._partition(rest)
            return self._steps

    def _run_block(
        self, ops: Sequence[OpNode], targets: Sequence[VarNode], env: Environment, context: Context
    ) -> None:
        key = tuple(targets)
        if key not in self._blocks:
            weights = {
                node for op in ops for node in op.reads() if node.persistable and not node.producer
            }
            target = dataclasses.replace(self._target, stable=weights)
            self._blocks.setdefault(key, Plan(ops, targets, target, parent=self))
        self._blocks[key].run(env, dataclasses.replace(context, on_host=False))
