"""A decoder with one hypothesis for each sequence, and the helpers that choose its next input."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.layers import control_flow, nn, tensor
from fluidjax.fluid.layers.builder import frozen
from fluidjax.fluid.layers.rnn.cells import RNNCell
from fluidjax.fluid.layers.rnn.decoding import Decoder
from fluidjax.fluid.layers.utils import map_structure

__all__ = [
    "BasicDecoder", "DecodeHelper", "GreedyEmbeddingHelper", "SampleEmbeddingHelper",
    "TrainingHelper",
]  # fmt: skip


class DecodeHelper:
    """How a `BasicDecoder` gets from one step's outputs to the next one's inputs."""

    def initialize(self) -> tuple[Any, Variable]:
        """The first inputs, and which sequences have already ended."""
        raise NotImplementedError(f"{type(self).__name__} must define `initialize`")

    def sample(self, time: Variable, outputs: Any, states: Any) -> Variable:
        """The ids chosen at this step: by default, the likeliest."""
        return tensor.argmax(outputs, axis=-1)

    def next_inputs(
        self, time: Variable, outputs: Any, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        """Which sequences end here, and the next inputs and states."""
        raise NotImplementedError(f"{type(self).__name__} must define `next_inputs`")


class TrainingHelper(DecodeHelper):
    """Feeds the true sequences, whatever the decoder chose."""

    def __init__(self, inputs: Any, sequence_length: Variable, time_major: bool = False) -> None:
        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major
        self._axis = 0 if time_major else 1

        # The last step asks for an input too.
        def one_step_longer(x: Variable) -> Variable:
            sides = range(2 * len(x.shape))
            return nn.pad(x, [int(side == 2 * self._axis + 1) for side in sides])

        self._padded = map_structure(one_step_longer, inputs)

    def initialize(self) -> tuple[Any, Variable]:
        lengths = self.sequence_length
        empty = control_flow.equal(lengths, tensor.fill_constant([1], lengths.dtype, 0))
        return map_structure(lambda x: x[0] if self.time_major else x[:, 0], self.inputs), empty

    def next_inputs(
        self, time: Variable, outputs: Any, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        time, lengths = (
            x if x.dtype == VarType.INT32 else tensor.cast(x, "int32")
            for x in (time, self.sequence_length)
        )
        following, axes = time + 1, [self._axis]

        def item(x: Variable) -> Variable:
            return nn.squeeze(nn.slice(x, axes, [following], [following + 1]), axes)

        ends = control_flow.less_equal(lengths, following)
        return ends, map_structure(item, self._padded), states


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds the embedding of the likeliest id, until that is `end_token`."""

    def __init__(
        self, embedding_fn: Callable[[Variable], Any], start_tokens: Variable, end_token: int
    ) -> None:
        self.embedding_fn, self.start_tokens = embedding_fn, start_tokens
        self.end_token = tensor.fill_constant([1], "int64", end_token)

    def initialize(self) -> tuple[Any, Variable]:
        starts = self.start_tokens
        nobody = tensor.fill_constant_batch_size_like(starts, [-1], "bool", False, force_cpu=True)
        return self.embedding_fn(starts), nobody

    def next_inputs(
        self, time: Variable, outputs: Any, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        return control_flow.equal(sample_ids, self.end_token), self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds the embedding of an id drawn from the softmax of the outputs."""

    def __init__(
        self,
        embedding_fn: Callable[[Variable], Any],
        start_tokens: Variable,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.seed, self.softmax_temperature = seed, None
        if softmax_temperature is not None:
            self.softmax_temperature = tensor.fill_constant([1], "float32", softmax_temperature)

    def sample(self, time: Variable, outputs: Any, states: Any) -> Variable:
        if self.softmax_temperature is not None:
            outputs = outputs / self.softmax_temperature
        chances = frozen(nn.softmax(outputs))
        return nn.sampling_id(chances, seed=self.seed or 0, dtype=self.start_tokens.dtype)


class BasicDecoder(Decoder):
    """Runs a cell, and lets a helper choose what it reads next."""

    class OutputWrapper(NamedTuple):
        cell_outputs: Any
        sample_ids: Variable

    def __init__(
        self, cell: RNNCell, helper: DecodeHelper, output_fn: Callable[[Any], Any] | None = None
    ) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        inputs, ended = self.helper.initialize()
        return inputs, initial_cell_states, ended

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = self.output_fn(outputs) if self.output_fn else outputs
        seen = {"time": time, "outputs": outputs, "states": states}
        ids = frozen(self.helper.sample(**seen))
        ends, inputs, states = self.helper.next_inputs(**seen, sample_ids=ids)
        return self.OutputWrapper(outputs, ids), states, inputs, ends
