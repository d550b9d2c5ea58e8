"""How often a program uses each op, and each pair of ops."""

import collections

from fluidjax import ir

__all__ = ["op_freq_statistic"]


def op_freq_statistic(program: ir.Program) -> tuple[list[tuple[str, int]], ...]:
    """Counts of types, and of "writer->reader" for each value handed on, the commonest first."""
    ops = ir.Graph(program.global_block()).ops
    pairs = (f"{n.producer.type}->{op.type}" for op in ops for n in op.reads() if n.producer)
    return tuple(collections.Counter(x).most_common() for x in ([op.type for op in ops], pairs))
