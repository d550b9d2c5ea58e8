"""The passes that serve speed, chosen for a platform."""

from fluidjax.bridge.computation import Computation
from fluidjax.runtime.options import Options


def optimize(computation: Computation, platform: str, options: Options) -> None:
    """Rewrite the computation's graph in place. Its feeds, state and targets stay."""
