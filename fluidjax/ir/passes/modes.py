"""What fine-tuning needs to know of an inference program."""

from collections.abc import Mapping
from typing import Any

from fluidjax.ir import Graph, Program
from fluidjax.ops.registry import PADDLE_2
from fluidjax.values.arrays import is_inexact

_BATCH_NORMS = ("batch_norm", "sync_batch_norm", "inplace_abn")
# Quantisers have a training mode too, but their calibrated scales stay as they were saved.
_DROPOUTS = ("dropout", "dropout_nd", "rrelu", "cudnn_lstm", "rnn")

# Inputs that ops measure, rather than learn by descent.
_NORMALISERS = "Mean", "Variance", "BatchSize", "BatchSum", "BatchSquareSum", "U", "V"
_QUANTISERS = "InScale", "InScales", "InAccum", "InState", "Scales", "ZeroPoint"
_STATISTICS = frozenset({*_NORMALISERS, *_QUANTISERS, "Centers"})


def for_training(program: Program) -> Program:
    """A copy in which dropout drops, and batch norm measures the batch."""
    program = program.copy()
    for op in (op for block in program.blocks for op in block.ops):
        if op.type in _DROPOUTS + _BATCH_NORMS:
            op.set_attr("is_test", False)
        if op.type in _BATCH_NORMS:
            running = {"MeanOut": op.inputs["Mean"], "VarianceOut": op.inputs["Variance"]}
            op.set_slots(outputs={**op.outputs, **running})
            if program.paddle_version >= PADDLE_2:
                # There `eval()` sets this too. In Fluid it means that the layer was frozen.
                op.set_attr("use_global_stats", False)
    return program


def trainable_names(graph: Graph, params: Mapping[str, Any]) -> list[str]:
    """The floating-point parameters that the graph reads, less statistics and buffers."""
    read, measured = set[str](), set[str]()
    for op in graph.walk():
        measured.update(node.name for node in op.writes())
        for slot, nodes in op.inputs.items():
            is_scale = slot == "Scale" and "quantize" in op.type
            group = measured if slot in _STATISTICS or is_scale else read
            group.update(node.name for node in nodes if node)
    # Only Paddle 2 marks its parameters.
    marked = {v.name for v in graph.block.program.list_vars() if v.proto.is_parameter}
    learnt = (read - measured) & (marked or read)
    return [name for name, value in params.items() if name in learnt and is_inexact(value)]
