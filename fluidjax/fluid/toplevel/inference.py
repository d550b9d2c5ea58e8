"""`paddle.inference`: the predictor as Paddle 2 spells it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid.framework.environment import version
from fluidjax.fluid.predictor import AnalysisConfig as Config
from fluidjax.fluid.predictor import PaddleDType as DataType
from fluidjax.fluid.predictor import PaddlePredictor
from fluidjax.fluid.predictor import ZeroCopyTensor as Tensor
from fluidjax.fluid.predictor.config import Precision as PrecisionType

__all__ = [
    "Config", "DataType", "PrecisionType", "Predictor", "PredictorPool", "Tensor",
    "create_predictor", "get_num_bytes_of_data_type", "get_version",
]  # fmt: skip


class Predictor(PaddlePredictor):
    """Runs a saved model through handles."""

    get_input_handle = PaddlePredictor.get_input_tensor
    get_output_handle = PaddlePredictor.get_output_tensor

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Run on what the handles hold; or on a list of arrays, and return the outputs."""
        if inputs is None:
            return self.zero_copy_run()
        feed = dict(zip(self._positions(inputs), inputs, strict=True))
        return [result.data for _, result in self._results(feed)]

    def clear_intermediate_tensor(self) -> None:
        """Nothing to do: a run keeps none."""

    try_shrink_memory = clear_intermediate_tensor


class PredictorPool:
    """A predictor for each of `size` threads."""

    def __init__(self, config: Config, size: int = 1) -> None:
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

    retrive = retrieve  # Paddle's spelling up to 2.6.


def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names."""
    return Predictor(config)


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return np.dtype(dtype.name.lower()).itemsize


def get_version() -> str:
    return f"version: {version()}\n"
