"""The older kind of metric, whose totals are variables of the program. Call `reset` first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import layers, metrics
from fluidjax.fluid.framework import Program, Variable
from fluidjax.fluid.io.variables import values_of
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.fluid.metric_states import DetectionMAP, state_variable, zero

__all__ = ["ChunkEvaluator", "DetectionMAP", "EditDistance"]


class Evaluator:
    """A metric whose totals the program adds to at each run.

    Attributes:
        metrics: The variables that describe one batch, for fetching.
        states: The running totals.
    """

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.helper = LayerHelper(name, **kwargs)
        if self.helper.main_program.current_block_idx:
            raise ValueError("an evaluator cannot be made inside a control-flow block")
        self.metrics: list[Variable] = []
        self.states: list[Variable] = []

    def _create_state(self, suffix: str, dtype: str, shape: Sequence[int] = (1,)) -> Variable:
        self.states.append(state_variable(self.helper, suffix, dtype, shape))
        return self.states[-1]

    def _accumulate(self, amounts: Sequence[Variable]) -> None:
        for state, amount in zip(self.states, amounts, strict=True):
            layers.sums([state, amount], out=state)

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        zero(self.states, executor, reset_program)

    def eval(self, executor: Any, eval_program: Program | None = None) -> tuple[np.ndarray, ...]:
        """The values over all batches since `reset`."""
        totals = (value.item() for value in values_of(self.states).values())
        return tuple(np.array([value], np.float32) for value in self._summarise(*totals))

    def _summarise(self, *totals: Any) -> Sequence[float]:
        raise NotImplementedError


class ChunkEvaluator(Evaluator):
    """Precision, recall and F1 of the chunks in tagged sequences."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        super().__init__("chunk_eval")
        self.num_infer_chunks = self._create_state("num_infer_chunks", "int64")
        self.num_label_chunks = self._create_state("num_label_chunks", "int64")
        self.num_correct_chunks = self._create_state("num_correct_chunks", "int64")
        results = layers.chunk_eval(
            input, label, chunk_scheme, num_chunk_types, excluded_chunk_types
        )
        self.metrics += results[:3]
        self._accumulate(results[3:])

    def _summarise(self, *totals: Any) -> Sequence[float]:
        metric = metrics.ChunkEvaluator()
        metric.update(*totals)
        return metric.eval()


class EditDistance(Evaluator):
    """The mean edit distance, and the share of sequences that have any."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        ignored_tokens: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("edit_distance", **kwargs)
        self.total_distance = self._create_state("total_distance", "float32")
        self.seq_num = self._create_state("seq_num", "int64")
        self.instance_error = self._create_state("instance_error", "int64")
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        exact = layers.equal(distances, layers.fill_constant([1], "float32", 0.0))
        wrong = layers.elementwise_sub(count, layers.reduce_sum(layers.cast(exact, "int64")))
        total = layers.reduce_sum(distances)
        self.metrics += [total, wrong]
        self._accumulate([total, count, wrong])

    def _summarise(self, *totals: Any) -> Sequence[float]:
        distance, count, wrong = totals
        if not count:
            raise ValueError("there is no edit distance before the first batch")
        return distance / count, wrong / count
