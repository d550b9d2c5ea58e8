"""The passes that serve speed, chosen for a platform."""

from collections.abc import Collection

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import has_effects
from fluidjax.ir import VarNode
from fluidjax.ir.passes.layout import to_channels_last
from fluidjax.ir.passes.precision import to_bfloat16
from fluidjax.ir.passes.precompute import precompute
from fluidjax.ir.passes.prune import needed_ops
from fluidjax.runtime.options import Options


def optimize(
    computation: Computation, platform: str, options: Options, constants: Collection[VarNode] = ()
) -> None:
    """Rewrite the computation's graph in place. Its feeds, state and targets stay.

    The caller promises to compute whatever depends on `constants` alone only once.
    """
    graph = computation.graph
    if options.precision == "bfloat16":
        to_bfloat16(graph)
    # XLA chooses its own layouts for a GPU.
    if options.optimize and platform == "cpu":
        to_channels_last(graph)
        precompute(graph, constants, computation.targets)
    graph.ops = needed_ops(graph.ops, computation.targets, keep=has_effects)
