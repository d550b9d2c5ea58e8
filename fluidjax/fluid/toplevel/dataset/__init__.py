"""`paddle.dataset`: readers of the public datasets in Paddle's cache folder."""

from fluidjax.fluid import missing
from fluidjax.fluid.toplevel.dataset import (
    cifar,
    common,
    conll05,
    flowers,
    image,
    imdb,
    imikolov,
    mnist,
    movielens,
    uci_housing,
    wmt14,
    wmt16,
)

__all__ = [
    "cifar",
    "common",
    "conll05",
    "flowers",
    "image",
    "imdb",
    "imikolov",
    "mnist",
    "movielens",
    "uci_housing",
    "wmt14",
    "wmt16",
]
__getattr__ = missing.explainer(__name__, "paddle.dataset")
