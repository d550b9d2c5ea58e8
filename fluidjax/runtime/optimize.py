"""The passes that serve speed, chosen for a target."""

from collections.abc import Collection

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import has_effects
from fluidjax.bridge.partition import host_reason
from fluidjax.ir.passes.finite import check_results
from fluidjax.ir.passes.fold import foldable_ops
from fluidjax.ir.passes.frozen_norms import split_frozen_norms
from fluidjax.ir.passes.fusion import fuse_layers
from fluidjax.ir.passes.layout import to_channels_last
from fluidjax.ir.passes.precision import to_bfloat16
from fluidjax.ir.passes.prune import needed_ops
from fluidjax.ir.passes.recompute import recompute
from fluidjax.native import machine
from fluidjax.runtime.constants import can_fold
from fluidjax.runtime.options import Options


def optimize(
    computation: Computation, target: str, options: Options, weights: Collection[str] = ()
) -> Computation:
    """The computation rewritten for a target: "cpu", "gpu", "portable", or "source" for people.

    The caller promises to compute whatever depends on `weights` alone only once.
    """
    computation = computation.copy()
    graph, constants = computation.graph, {computation.state[name] for name in weights}
    recompute(graph, lambda op: not has_effects(op) and not host_reason(op))
    if options.check_nan_inf:
        check_results(graph, computation.targets)
    to_bfloat16(graph, all_products=options.precision == "bfloat16")
    if options.optimize and target == "source":
        to_channels_last(graph, tuned=False)
    # XLA chooses its own layouts for a GPU.
    if options.optimize and target == "cpu":
        to_channels_last(graph)
        split_frozen_norms(graph, constants, computation.targets)
    graph.ops = needed_ops(graph.ops, computation.targets, keep=has_effects)
    if options.optimize and target == "cpu" and constants and machine.vectors():
        foldable, _ = foldable_ops(graph.ops, constants, can_fold(computation))
        constants.update(node for op in foldable for node in op.writes())
        fuse_layers(graph, constants, computation.targets)
        graph.ops = needed_ops(graph.ops, computation.targets, keep=has_effects)
    return computation
