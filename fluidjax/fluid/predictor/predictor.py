"""The predictor."""

from collections.abc import Sequence
from typing import Any, Self

from fluidjax.errors import FeedError
from fluidjax.fluid.predictor.config import AnalysisConfig, NativeConfig
from fluidjax.fluid.predictor.tensors import PaddleTensor, ZeroCopyTensor
from fluidjax.formats.files import PathLike
from fluidjax.formats.models import write_model
from fluidjax.ir import Program
from fluidjax.runtime.model import Model
from fluidjax.runtime.tensor import LoDTensor


class PaddlePredictor:
    """Runs a saved model, on lists of `PaddleTensor`s or through handles."""

    def __init__(self, config: AnalysisConfig | NativeConfig) -> None:
        config = config._as_analysis() if isinstance(config, NativeConfig) else config
        saved, self._by_name = config._read(), config.specify_input_name()
        self._model = Model(
            Program(saved.desc),
            saved.params,
            device=config._place(),
            threads=config._threads(),
            precision=config._precision(),
        )
        self._make_handles()

    def _make_handles(self) -> None:
        self._inputs = {name: ZeroCopyTensor(name) for name in self._model.feed_names}
        self._outputs = {name: ZeroCopyTensor(name) for name in self._model.fetch_names}

    def clone(self) -> Self:
        """A predictor for another thread, with the same weights and compiled code."""
        twin = object.__new__(type(self))
        twin._model, twin._by_name = self._model, self._by_name
        twin._make_handles()
        return twin

    def get_input_names(self) -> list[str]:
        return list(self._model.feed_names)

    def get_output_names(self) -> list[str]:
        return list(self._model.fetch_names)

    def get_input_tensor(self, name: str) -> ZeroCopyTensor:
        return _handle("input", self._inputs, name)

    def get_output_tensor(self, name: str) -> ZeroCopyTensor:
        return _handle("output", self._outputs, name)

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        declared = self._model.program.global_block().vars
        return {name: list(declared[name].shape) for name in self._inputs}

    def get_serialized_program(self) -> bytes:
        return bytes(self._model.program.to_proto().SerializeToString())

    def SaveOptimModel(self, dir: PathLike) -> None:
        """Save the model as the files `model` and `params`. It is optimised whenever it loads."""
        desc, params = self._model.program.to_proto(), self._model.params
        write_model(dir, desc, params, model_filename="model", params_filename="params")

    def zero_copy_run(self) -> bool:
        """Run on what the input handles hold, and fill the output handles."""
        self._results({name: handle._filled() for name, handle in self._inputs.items()})
        return True

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:
        """The outputs. Inputs go by position, unless the config says to use their names."""
        names = [x.name for x in inputs] if self._by_name else self._positions(inputs)
        feed = {}
        for name, x in zip(names, inputs, strict=True):
            _handle("input", self._inputs, name)
            if name in feed:
                raise FeedError(f"the input {name!r} is given twice")
            feed[name] = LoDTensor.holding(x.as_ndarray())
            feed[name].set_lod(x.lod)
        return [PaddleTensor(x.data, name, x.lod()) for name, x in self._results(feed)]

    def _positions(self, inputs: Sequence[Any]) -> list[str]:
        if len(inputs) != len(names := self.get_input_names()):
            raise FeedError(f"the model's inputs are {names}, but {len(inputs)} were given")
        for name, x in zip(names, inputs, strict=True):
            if x.name != name and x.name in names:
                raise FeedError(
                    f"the tensor named {x.name!r} stands in the place of {name!r}. Give them in "
                    f"the order {names}, or call switch_specify_input_names(True) on the config"
                )
        return names

    def _results(self, feed: dict[str, Any]) -> list[tuple[str, LoDTensor]]:
        """Fills the output handles too: PaddleOCR reads them after either kind of run."""
        results = self._model.run(feed, return_numpy=False)
        named = list(zip(self._model.fetch_names, results, strict=True))
        for name, result in named:
            self._outputs[name]._tensor = result
        return named


def _handle(what: str, handles: dict[str, ZeroCopyTensor], name: str) -> ZeroCopyTensor:
    if name not in handles:
        raise FeedError(f"the model has no {what} {name!r}, only {list(handles)}")
    return handles[name]


def create_paddle_predictor(config: AnalysisConfig | NativeConfig) -> PaddlePredictor:
    """Load the model that `config` names."""
    return PaddlePredictor(config)
