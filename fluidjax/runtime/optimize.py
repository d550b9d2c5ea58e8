"""The passes that serve speed, chosen for a platform."""

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import has_effects
from fluidjax.ir.passes.layout import to_channels_last
from fluidjax.ir.passes.prune import needed_ops
from fluidjax.runtime.options import Options


def optimize(computation: Computation, platform: str, options: Options) -> None:
    """Rewrite the computation's graph in place. Its feeds, state and targets stay."""
    graph = computation.graph
    # XLA chooses its own layouts for a GPU.
    if options.optimize and platform == "cpu":
        to_channels_last(graph)
        graph.ops = needed_ops(graph.ops, computation.targets, keep=has_effects)
