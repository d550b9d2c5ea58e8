"""Programs that read for themselves: each device takes a batch of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from fluidjax.bridge.computation import Computation
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Graph, Program, VarNode
from fluidjax.ops.readers import EOFException
from fluidjax.parallel.device_batches import DeviceBatch
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.options import Options
from fluidjax.runtime.scope import Scope


@dataclasses.dataclass(frozen=True)
class Reading:
    """The `read` ops of a program, run ahead of the rest."""

    names: list[str]
    executable: Executable
    drop_last: bool

    @classmethod
    def of(cls, program: Program, device: Any, options: Options) -> Reading | None:
        reads = [op for op in program.global_block().ops if "Reader" in op.inputs]
        if not reads:
            return None
        names = [name for op in reads for name in op.outputs["Out"]]
        executable = Executable(Computation.of_model(program, (), names), device, options)
        return cls(names, executable, all(op.attrs.get("drop_last", True) for op in reads))

    def next_feeds(self, scope: Scope, shares: Sequence[DeviceBatch]) -> list[DeviceBatch]:
        """`shares`, each with a batch added. At the end of a pass there may be fewer."""
        feeds: list[DeviceBatch] = []
        try:
            for share in shares:
                batch = self.executable.run(scope, {})
                feeds.append(share | dict(zip(self.names, batch, strict=True)))
        except EOFException:
            if self.drop_last or not feeds:
                raise
        return feeds


def without_readers(graph: Graph) -> Graph:
    """Make feeds of what `read` ops give, so that the rest can be compiled as one."""

    def is_reader(node: VarNode) -> bool:
        return node.variable is not None and node.variable.kind == Kind.READER

    if not any("Reader" in op.inputs for op in graph.ops):
        return graph
    for op in [op for op in graph.ops if "Reader" in op.inputs or any(map(is_reader, op.writes()))]:
        graph.ops.remove(op)
        for node in op.writes():
            node.producer, graph.initial[node.name] = None, node
    return graph
