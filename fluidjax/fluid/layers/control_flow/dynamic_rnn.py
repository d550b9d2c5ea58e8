"""DynamicRNN: a step that runs once for each item of ragged sequences."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from fluidjax.fluid.framework import Block, Variable
from fluidjax.fluid.layers.builder import Layer, frozen
from fluidjax.fluid.layers.control_flow import arrays, blocks
from fluidjax.fluid.layers.control_flow.arrays import ARRAY, TABLE, array_read, array_write
from fluidjax.fluid.layers.control_flow.conditions import increment, less_than
from fluidjax.fluid.layers.control_flow.loops import While
from fluidjax.fluid.layers.tensor import fill_constant

__all__ = ["DynamicRNN"]


def _emit(type: str, out: Variable, attrs: Any = None, /, **inputs: Variable) -> Variable:
    """Compute `out` in its own block, which is the one outside the loop."""
    out.block.append_op(type, inputs, {"Out": out}, attrs)
    return out


class DynamicRNN(blocks.Stepped):
    """A recurrence over LoD sequences. Write it in `with rnn.block():`, then call `rnn()`.

    Inside, the sequences are sorted longest first, and those that have ended are left out.
    """

    step_idx: Variable
    max_seq_len: Variable

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.helper = Layer("dynamic_rnn", name)
        self.cond = self.helper.temporary("bool")
        self.lod_rank_table: Variable | None = None
        self.outputs: list[Variable] = []
        self._loop = While(self.cond)
        self._input_arrays: list[Variable] = []
        self._output_arrays: list[Variable] = []
        self._histories: dict[str, Variable] = {}
        self._updates: list[tuple[Variable, Variable]] = []

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self.step_idx = fill_constant([1], "int64", 0, force_cpu=True)
        self.step_idx.stop_gradient = False
        with self._loop.block() as body, self._building(body):
            yield
            table = self._table("the end of the block")
            increment(self.step_idx)
            for value, history in self._updates:
                array_write(value, self.step_idx, history)
            less_than(self.step_idx, self.max_seq_len, force_cpu=True, cond=self.cond)
        self.outputs = [arrays.array_to_lod_tensor(x, table) for x in self._output_arrays]

    def _table(self, what: str) -> Variable:
        if self.lod_rank_table is None:
            raise ValueError(f"DynamicRNN.step_input must come before {what}")
        return self.lod_rank_table

    def _rank(self, outside: Block, x: Variable, level: int) -> Variable:
        """Sort the sequences of the first input, which say how many steps there are."""
        table = frozen(blocks.declare(outside, "lod_rank_table", type=TABLE))
        _emit("lod_rank_table", table, {"level": level}, X=x)
        self.max_seq_len = blocks.declare(outside, "dynamic_rnn_max_seq_len", "int64")
        _emit("max_sequence_len", self.max_seq_len, RankTable=table)
        on_cpu = {"force_cpu": True}
        _emit("less_than", frozen(self.cond), on_cpu, X=self.step_idx, Y=self.max_seq_len)
        return table

    def _sorted(self, method: str, x: Variable, name: str) -> Variable:
        out = blocks.declare(self._outside(method), f"dynamic_rnn_{name}_reordered", x.dtype)
        return _emit("reorder_lod_tensor_by_rank", out, X=x, RankTable=self._table(method))

    def step_input(self, x: Variable, level: int = 0) -> Variable:
        """This step's item of each sequence of `x`."""
        outside = self._outside("step_input")
        self.lod_rank_table = self.lod_rank_table or self._rank(outside, x, level)
        steps = blocks.declare(outside, "dynamic_rnn_input_array", x.dtype, type=ARRAY)
        _emit("lod_tensor_to_array", steps, X=x, RankTable=self.lod_rank_table)
        self._input_arrays.append(steps)
        return array_read(steps, self.step_idx)

    def static_input(self, x: Variable) -> Variable:
        """The whole entries of `x` for the sequences that are still running."""
        x = self._sorted("static_input", x, "static_input")
        return arrays.shrink_memory(x, self.step_idx, self._table("static_input"))

    @functools.cached_property
    def zero_idx(self) -> Variable:
        zero = blocks.declare(self._outside("memory"), "zero_idx", "int64")
        attrs = {"shape": [1], "dtype": zero.dtype, "value": 0.0, "force_cpu": True}
        return _emit("fill_constant", zero, attrs)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> Variable:
        """A state, which starts as `init` or as a constant. `need_reorder` sorts `init` too."""
        outside, table, zero = self._outside("memory"), self._table("memory"), self.zero_idx
        if init is None:
            if shape is None:
                raise ValueError("DynamicRNN.memory needs init or shape")
            init, steps = blocks.declare(outside, "mem_init", dtype), self._input_arrays[0]
            first = _emit(
                "read_from_array", blocks.declare(outside, "in0", steps.dtype), X=steps, I=zero
            )
            attrs = {"shape": [-1, *shape], "value": float(value), "dtype": init.dtype}
            _emit("fill_constant_batch_size_like", init, attrs, Input=first)
        elif need_reorder:
            init = self._sorted("memory", init, "mem_init")
        history = blocks.declare(outside, "dynamic_rnn_mem_array", init.dtype, type=ARRAY)
        _emit("write_to_array", history, X=init, I=zero)
        state = arrays.shrink_memory(array_read(history, self.step_idx), self.step_idx, table)
        self._histories[state.name] = history
        return state

    def update_memory(self, ex_mem: Variable, new_mem: Variable) -> None:
        """Say what a memory holds at the next step."""
        self._outside("update_memory")
        if ex_mem.name not in self._histories:
            raise ValueError(f"{ex_mem.name!r} is not a memory of {self.helper.name}")
        self._updates.append((new_mem, self._histories[ex_mem.name]))

    def output(self, *outputs: Variable) -> None:
        """Collect these from every step, as sequences like the input's."""
        outside = self._outside("output")
        for x in outputs:
            prefix = f"{self.helper.name}_output_array_{x.name}"
            steps = blocks.declare(outside, prefix, x.dtype, type=ARRAY)
            self._output_arrays.append(array_write(x, self.step_idx, steps))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._results(self.outputs)
