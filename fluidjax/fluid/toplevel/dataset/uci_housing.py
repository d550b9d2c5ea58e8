"""Boston house prices. A sample is 13 features, centred and divided by their range, and a price."""

from pathlib import Path

import numpy as np

from fluidjax.fluid.data_feeder import Reader
from fluidjax.fluid.toplevel.dataset import common

__all__ = ["test", "train"]

URL = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data"
MD5 = "d4accdce7a25600298819f8e28e8d593"
feature_names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT".split()


def _part(index: int) -> Reader:
    path = common.download(URL, "uci_housing", MD5)
    with common.parsing(path):
        numbers = Path(path).read_text("utf-8-sig").split()
        table = np.array(numbers, np.float64).reshape(-1, len(feature_names) + 1)
        features = table[:, :-1]
        features[:] = (features - features.mean(0)) / np.ptp(features, axis=0)
    rows = np.split(table, [int(len(table) * 0.8)])[index]
    return lambda: ((row[:-1], row[-1:]) for row in rows)


def train() -> Reader:
    """The first four fifths."""
    return _part(0)


def test() -> Reader:
    """The last fifth."""
    return _part(1)
