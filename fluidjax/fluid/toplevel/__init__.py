"""What `import paddle` gives after `fluidjax.install_as_paddle()`."""

# ruff: noqa: F401
from fluidjax import fluid
from fluidjax.fluid import missing, regularizer
from fluidjax.fluid import reader_decorators as reader
from fluidjax.fluid.reader_decorators import batch
from fluidjax.fluid.toplevel import compat, dataset, inference, version
from fluidjax.fluid.toplevel.version import full_version as __version__

__git_commit__ = version.commit
__getattr__ = missing.explainer(__name__, "paddle")


def enable_static() -> None:
    """Nothing to do. Fluid scripts that were patched for Paddle 2 begin with this."""
