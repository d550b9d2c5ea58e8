"""Running ops as a sequence of segments, which is refined whenever a trace has to stop."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment
from fluidjax.bridge.partition import Segment, host_reason, partition
from fluidjax.bridge.step import Outcome
from fluidjax.ir import OpNode, VarNode

# For each input that may be overwritten, the output that takes its place.
Donations: TypeAlias = Mapping[VarNode, VarNode]


class Runnable(Protocol):
    """A segment made ready to run."""

    segment: Segment
    donated: Donations

    def run(self, env: Environment, context: Context, transaction: "Transaction") -> Outcome:
        """Add the outputs to `env`. After a failed check, those of `donated` are the old values."""


class Transaction:
    """What the segments of a run tell the owner of its state. This one has no state to mind."""

    def launch(self, runnable: Runnable, env: Environment, context: Context) -> Outcome:
        return runnable.run(env, context, self)

    def before_xla(self) -> None:
        """Compiled code is about to read the state."""

    def before_overwriting(self) -> None:
        """The state's buffers are about to change."""


class Plan:
    """Computes `targets` from `ops`.

    Args:
        donated: Only the last segment overwrites these, so that a failure before it loses nothing.
        on_host: Ops to keep out of XLA besides those that need it, with the reason.
        can_cut: Whether the plan may be cut at an op. If not, the `Cut` is the caller's.
    """

    def __init__(
        self,
        ops: Sequence[OpNode],
        targets: Sequence[VarNode],
        make_runnable: Callable[[Segment, Donations], Runnable],
        donated: Donations | None = None,
        on_host: Mapping[OpNode, str] | None = None,
        can_cut: Callable[[OpNode], bool] = lambda op: True,
    ) -> None:
        self._targets, self._make_runnable, self._can_cut = targets, make_runnable, can_cut
        self._donated = donated or {}
        needs_host = {op: reason for op in ops if (reason := host_reason(op))}
        self._on_host = {**(on_host or {}), **needs_host}
        self._pinned: dict[VarNode, str] = {}
        self._lock = threading.Lock()
        self.runnables = self._partition(ops)

    def _partition(self, ops: Sequence[OpNode]) -> list[Runnable]:
        segments = partition(ops, self._targets, self._on_host, self._pinned)
        return [
            self._make_runnable(s, self._donated if s is segments[-1] else {}) for s in segments
        ]

    def run(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        """Add the targets to `env`. The last segment may still be running: throw its outcome."""
        runnables, index, outcome = self.runnables, 0, Outcome()
        while index < len(runnables):
            outcome.throw()
            try:
                outcome = transaction.launch(runnables[index], env, context)
                index += 1
            except Cut as cut:
                if runnables[index].segment.on_host or not self._can_cut(cut.op):
                    raise
                runnables = self._refine(runnables, index, cut)
        return outcome

    def _refine(self, runnables: list[Runnable], index: int, cut: Cut) -> list[Runnable]:
        with self._lock:
            rest = [op for runnable in runnables[index:] for op in runnable.segment.ops]
            if wanted := [n for n in cut.wanted if n not in runnables[index].segment.pinned]:
                self._pinned |= {n: f"{cut.op.type}: {cut.reason} ({n.name})" for n in wanted}
            else:
                self._on_host |= {op: cut.reason for op in rest if cut.op in (op, op.forward)}
            self.runnables = runnables[:index] + self._partition(rest)
            return self.runnables
