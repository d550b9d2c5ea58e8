"""StaticRNN: a step that runs once for each slice of time-major tensors."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.layers.control_flow import blocks

__all__ = ["StaticRNN"]


class StaticRNN(blocks.Stepped):
    """A recurrence over the first axis. Write it in `with rnn.step():`, then call `rnn()`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.helper = Layer("static_rnn", name)
        self.seq_len: int | None = None
        self.inputs: list[Variable] = []
        self.outputs: list[Variable] = []
        self._initial: dict[str, Variable] = {}
        self._updated: dict[str, Variable] = {}

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        with blocks.loop_body() as body, self._building(body):
            yield
            if not self.inputs:
                raise ValueError(f"{self.helper.name} needs a step_input")
            if stale := self._initial.keys() - self._updated.keys():
                raise ValueError(f"update_memory was not called for {min(stale)!r}")
            states = [self._exported(self._updated[name]).name for name in self._initial]
        inputs, memories = [x.name for x in self.inputs], list(self._initial)
        reads, _ = blocks.interface(body, bound=inputs + memories)
        self.helper.append_op(
            "recurrent",
            {"inputs": inputs, "initial_states": [*self._initial.values()], "parameters": reads},
            {"outputs": self.outputs, "step_scopes": blocks.step_scopes(blocks.parent_of(body))},
            {
                "has_states": bool(states),
                "ex_states": memories,
                "states": states,
                "sub_block": body,
            },
        )

    def _exported(self, x: Variable) -> Variable:
        return self.helper.op("rnn_memory_helper", X=x, dtype=x.dtype)

    def step_input(self, x: Variable) -> Variable:
        """This step's slice of `x`."""
        self._outside("step_input")
        steps, *shape = x.shape
        if self.seq_len not in (None, -1, steps) and steps != -1:
            raise ValueError(f"{x.name!r} has {steps} steps, but another input has {self.seq_len}")
        self.seq_len = steps if self.seq_len is None else self.seq_len
        # The op finds a slice by the name of the whole.
        self.inputs.append(self.helper.create_variable(x.type, x.name, shape, x.dtype))
        return self.inputs[-1]

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """A state, which starts as `init`, or as a constant with the batch size of `batch_ref`."""
        outside, name = self._outside("memory"), self.helper.name
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("StaticRNN.memory needs init, or both shape and batch_ref")
            init = blocks.declare(outside, f"{name}@memory_boot", batch_ref.dtype, shape=shape)
            attrs = {"shape": shape, "dtype": init.dtype, "value": init_value}
            attrs |= {"input_dim_idx": ref_batch_dim_idx, "output_dim_idx": init_batch_dim_idx}
            type = "fill_constant_batch_size_like"
            outside.append_op(type, {"Input": batch_ref}, {"Out": init}, attrs)
        here = self.helper.main_program.current_block()
        previous = blocks.declare(here, f"{name}@mem", init.dtype, shape=init.shape)
        self._initial[previous.name] = init
        return previous

    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Say what a memory holds at the next step."""
        if mem.name not in self._initial:
            raise ValueError(f"{mem.name!r} is not a memory of {self.helper.name}")
        self._updated[mem.name] = var

    def step_output(self, o: Variable) -> None:
        """Collect `o` from every step."""
        outside, item = self._outside("step_output"), self._exported(o)
        shape = [-1 if self.seq_len is None else self.seq_len, *item.shape]
        self.outputs.append(outside.create_var(name=item.name, shape=shape, dtype=item.dtype))

    def output(self, *outputs: Variable) -> None:
        for x in outputs:
            self.step_output(x)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._finished and not self.outputs:
            raise ValueError(f"{self.helper.name} has no step_output")
        return self._results(self.outputs)
