"""Answering to the name `paddle`. The facade is imported only when that is asked for."""

import importlib


def install_as_paddle() -> None:
    """Make `import paddle` and `import paddle.fluid` give fluidjax's Fluid 1.8, in this process.

    Raises:
        FluidError: If the real Paddle has already been imported.
    """
    importlib.import_module("fluidjax.fluid.toplevel.finder").install()
