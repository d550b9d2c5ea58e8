"""`paddle.dataset`: readers of the public datasets in Paddle's cache folder."""

from fluidjax.fluid import missing
from fluidjax.fluid.toplevel.dataset import (
    cifar,
    common,
    flowers,
    imdb,
    imikolov,
    mnist,
    uci_housing,
)

__all__ = ["cifar", "common", "flowers", "imdb", "imikolov", "mnist", "uci_housing"]
__getattr__ = missing.explainer(__name__, "paddle.dataset")
