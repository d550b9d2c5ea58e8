"""Beam search: over padded tensors with a decoder, and over LoD tensors with two ops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.varbase import tensor_array_of
from fluidjax.fluid.layers import control_flow, nn, tensor
from fluidjax.fluid.layers.builder import Layer, frozen
from fluidjax.fluid.layers.rnn.cells import RNNCell
from fluidjax.fluid.layers.rnn.decoding import Decoder
from fluidjax.fluid.layers.utils import flatten, map_structure

__all__ = ["BeamSearchDecoder", "beam_search", "beam_search_decode"]


def beam_search(
    pre_ids: Variable,
    pre_scores: Variable,
    ids: Variable | None,
    scores: Variable,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> tuple[Variable, ...]:
    """One step: the best continuations' ids and scores, and if asked for, what each continues."""
    layer = Layer("beam_search", name)
    outputs = "selected_ids selected_scores parent_idx:int32"
    results = layer.ops_from(outputs, locals(), selected_scores=layer.temporary(pre_scores.dtype))
    return results if return_parent_idx else results[:2]


def beam_search_decode(
    ids: Variable, scores: Variable, beam_size: int, end_id: int, name: str | None = None
) -> tuple[Variable, ...]:
    """Whole sentences and their scores, from arrays of what `beam_search` chose at each step."""
    layer, type = Layer("beam_search_decode", name), "beam_search_decode"
    if mode.tracer:
        ids, scores = map(tensor_array_of, (ids, scores))
    outputs = f"SentenceIds SentenceScores:{scores.numpy_dtype}"
    return layer.ops(type, outputs, Ids=ids, Scores=scores, beam_size=beam_size, end_id=end_id)


def _repeated(x: Variable, axis: int, times: int) -> Variable:
    """`x` with a new axis, along which it repeats."""
    x = nn.unsqueeze(x, [axis])
    return nn.expand(x, [times if index == axis else 1 for index in range(len(x.shape))])


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences. Its result is ids, as [batch, time, beam].

    The methods with an underscore are Fluid's too, since scripts override them.
    """

    kinf = 1e9

    class OutputWrapper(NamedTuple):
        scores: Variable
        predicted_ids: Variable
        parent_ids: Variable

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Variable
        finished: Variable
        lengths: Variable

    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Variable], Any] | None = None,
        output_fn: Callable[[Any], Variable] | None = None,
    ) -> None:
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Each row of `x` repeated for every beam, as a cell's extra inputs must be."""
        last = len(x.shape) - 1
        # With the two axes at the end, a reshape can merge them without knowing the others.
        x = nn.transpose(_repeated(x, 1, beam_size), [*range(2, last + 2), 0, 1])
        return nn.transpose(nn.reshape(x, [0] * last + [-1]), [last, *range(last)])

    def _expand_to_beam_size(self, x: Variable) -> Variable:
        return _repeated(x, 1, self.beam_size)

    def _merge_batch_beams(self, x: Variable) -> Variable:
        return nn.reshape(x, [-1, *x.shape[2:]])

    def _split_batch_beams(self, x: Variable) -> Variable:
        return nn.reshape(x, [-1, self.beam_size, *x.shape[1:]])

    def _gather(self, x: Variable, indices: Variable, batch_size: Variable) -> Variable:
        """`x[b, indices[b, k]]`."""
        if batch_size.dtype != indices.dtype:
            batch_size = tensor.cast(batch_size, indices.dtype)
        rows = _repeated(tensor.range(0, frozen(batch_size), 1, indices.dtype), 1, self.beam_size)
        return nn.gather_nd(x, frozen(nn.stack([rows, indices], axis=2)))

    def _mask_probs(self, probs: Variable, finished: Variable) -> Variable:
        """Let a finished beam go on only with the end token, at no cost."""
        done = tensor.cast(finished, probs.dtype)
        forced = nn.elementwise_mul(_repeated(done, 2, self.vocab_size), self.noend_mask_tensor)
        return forced - nn.elementwise_mul(probs, done - 1, axis=0)

    def _only(self, index: int, *shape: int) -> Variable:
        """Log probabilities that rule out all but one choice."""
        chosen = np.arange(shape[-1]).reshape(shape) == index % shape[-1]
        return tensor.assign(np.where(chosen, 0, -self.kinf).astype(np.float32))

    def _embedded(self, ids: Variable) -> Any:
        return self.embedding_fn(ids) if self.embedding_fn else ids

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        example, beams = flatten(initial_cell_states)[0], self.beam_size
        self.batch_size = nn.shape(example)[0]
        self.start_token_tensor = tensor.fill_constant([1], "int64", self.start_token)
        self.end_token_tensor = tensor.fill_constant([1], "int64", self.end_token)
        cell_states = map_structure(self._expand_to_beam_size, initial_cell_states)
        ids = _repeated(nn.expand(self.start_token_tensor, [self.batch_size]), 1, beams)
        # The beams start alike, so only one of them may be continued.
        scores = nn.expand(self._only(0, 1, beams), [self.batch_size, 1])
        nobody = tensor.fill_constant_batch_size_like(example, [-1, beams], "bool", 0, 0, 0, True)
        state = self.StateWrapper(cell_states, scores, nobody, tensor.zeros_like(ids))
        return self._embedded(ids), state, nobody

    def _beam_search_step(
        self, time: Variable, logits: Variable, next_cell_states: Any, beam_state: StateWrapper
    ) -> tuple[OutputWrapper, StateWrapper]:
        self.vocab_size = logits.shape[-1]
        self.vocab_size_tensor = tensor.fill_constant([1], "int64", self.vocab_size)
        self.noend_mask_tensor = self._only(self.end_token, self.vocab_size)
        gains = self._mask_probs(nn.log(nn.softmax(logits)), beam_state.finished)
        totals = nn.elementwise_add(gains, beam_state.log_probs, axis=0)

        all_choices = [-1, self.beam_size * self.vocab_size]
        scores, best = nn.topk(nn.reshape(totals, all_choices), self.beam_size)
        parents = nn.elementwise_floordiv(best, self.vocab_size_tensor)
        ids = nn.elementwise_mod(best, self.vocab_size_tensor)
        log_probs = self._gather(nn.reshape(totals, all_choices), best, self.batch_size)

        cell_states, done, lengths = map_structure(
            lambda x: self._gather(x, parents, self.batch_size),
            [next_cell_states, beam_state.finished, beam_state.lengths],
        )
        lengths += tensor.cast(nn.logical_not(done), lengths.dtype)
        done = nn.logical_or(done, control_flow.equal(ids, self.end_token_tensor))
        state = self.StateWrapper(cell_states, log_probs, done, lengths)
        return self.OutputWrapper(scores, ids, parents), state

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        merged = map_structure(self._merge_batch_beams, [inputs, states.cell_states])
        results = self.cell(*merged, **kwargs)
        outputs, cell_states = map_structure(self._split_batch_beams, results)
        logits = self.output_fn(outputs) if self.output_fn else outputs
        chosen, states = self._beam_search_step(time, logits, cell_states, states)
        return chosen, states, self._embedded(frozen(chosen.predicted_ids)), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        return nn.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states
