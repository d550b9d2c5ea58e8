"""A trace: the ops since a value was last read, and the computation that they amount to."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.numpy_program import Work
from fluidjax.bridge.random import KeySource
from fluidjax.ir import Graph, OpNode, Program, VarNode
from fluidjax.runtime.eager.ops import EagerOp, Gradient, slots_of
from fluidjax.runtime.eager.values import LOCK, Form, Value
from fluidjax.runtime.scope import ANYWHERE

# An op, then for each input its number or, where the trace first reads one from outside, its form.
Step: TypeAlias = tuple[Any, ...]


class Trace:
    """Values are numbered as they turn up, whether they come from outside or from a step.

    Attributes:
        values: Weak references, since a value that nobody holds at the end need not be computed.
        inputs: The values from outside, with their data while steps wait to read it.
        heirs: For each result that an op wrote in place, the input that it stands for.
        recurring: The inputs that an earlier trace has seen too, such as weights.
    """

    def __init__(self, end: Callable[[], None]) -> None:
        self._end: Callable[[], None] | None = end
        self.steps: list[Step] = []
        self.forms: list[Form] = []
        self.values: list[weakref.ref[Value]] = []
        self.inputs: dict[int, Any] = {}
        self.heirs: dict[int, int] = {}
        self.recurring: set[int] = set()

    def settle(self, number: int) -> None:
        if self._end is not None and number not in self.inputs:
            self._end()

    def close(self) -> None:
        """Let go of everything, as its values still point here."""
        vars(self).clear()
        self._end = None

    def live(self) -> dict[int, Value]:
        """The results that someone can still read."""
        held = ((number, ref()) for number, ref in enumerate(self.values))
        return {n: value for n, value in held if value is not None and n not in self.inputs}

    def donations(self, live: Collection[int]) -> dict[int, int]:
        """For each input that nobody holds any more, the result that may take its memory."""
        return {
            old: new
            for new, old in self.heirs.items()
            if new in live and self.values[old]() is None and self.forms[old] == self.forms[new]
        }

    def calls(self) -> Iterator[tuple[EagerOp | Gradient, list[int], range]]:
        """Each step's op, with the numbers of its inputs and of its outputs."""
        count = 0
        for op, *wiring in self.steps:
            inputs = []
            for source in wiring:
                inputs.append(source if type(source) is int else count)
                count += type(source) is not int
            yield op, inputs, range(count, count := count + len(op.outputs))

    def work(self) -> Work:
        made = [0, 0]
        for op, _, outputs in self.calls():
            is_product = (op if isinstance(op, EagerOp) else op.forward).definition.traits.product
            made[bool(is_product)] += sum(self.forms[n].size for n in outputs)
        return Work(len(self.steps), *made)

    def computation(self, live: Collection[int], donations: Mapping[int, int]) -> Computation:
        """The inputs are its state, and the `live` results its updates."""
        block = Program().global_block()
        graph, nodes = Graph(block), dict[int, VarNode]()
        forwards: dict[tuple[Any, ...], OpNode] = {}

        def declared(name: str, form: Form, version: int = 0) -> VarNode:
            return VarNode(name, version, block.add_var(name, form.shape, form.dtype))

        def add(op: EagerOp | Gradient, inputs: list[int], results: list[VarNode]) -> OpNode:
            slots = slots_of(op.inputs, [nodes[n] for n in inputs]), slots_of(op.outputs, results)
            graph.ops.append(OpNode(op.node.type, *slots, op.node.attrs, len(graph.ops)))
            return graph.ops[-1]

        for op, inputs, outputs in self.calls():
            nodes |= {n: declared(str(n), self.forms[n]) for n in inputs if n not in nodes}
            for index, n in enumerate(outputs):
                # An op can tell by the names that it works in place.
                source = nodes[inputs[op.overwrites[index]]] if index in op.overwrites else None
                nodes[n] = declared(source.name if source else str(n), self.forms[n], 1)
            results = [nodes[n] for n in outputs]
            if isinstance(op, EagerOp):
                forwards[op, *inputs] = add(op, inputs, results)
                continue
            primals = inputs[: len(op.forward.inputs)]
            if (op.forward, *primals) not in forwards:  # It ran in an earlier trace.
                unused = [VarNode(slot, 1) for slot, _ in op.forward.outputs]
                forwards[op.forward, *primals] = add(op.forward, primals, unused)
            add(op, inputs, results).forward = forwards[op.forward, *primals]
        state = {str(n): nodes[n] for n in self.inputs if n in nodes}
        updates = {name: nodes[n] for name, n in result_names(live, donations).items()}
        return Computation(graph, {}, [], state, updates)


def result_names(live: Collection[int], donations: Mapping[int, int]) -> dict[str, int]:
    """A result that takes an input's memory is an update of that input."""
    donors = {new: old for old, new in donations.items()}
    return {str(donors.get(number, number)): number for number in live}


class TraceState:
    """What an `Executable` runs a trace's computation on."""

    lock = LOCK

    def __init__(self, trace: Trace, results: Mapping[str, Value]) -> None:
        self._trace, self._results, self.is_written = trace, results, False

    def read(self, name: str, device: Any) -> Any:
        trace, number = self._trace, int(name)
        data = trace.inputs[number]
        if type(data) is np.ndarray and device is not ANYWHERE and number in trace.recurring:
            data = trace.inputs[number] = jax.device_put(data, device)
            if (value := trace.values[number]()) is not None:
                value.data = data
        return data

    def write(self, name: str, value: Any, device: Any) -> None:
        self.is_written = True
        self._results[name].data = value if isinstance(value, jax.Array) else Value.of(value).data

    def next_keys(self, program: Program) -> KeySource:
        """Unused, since each random op has its seeds among its inputs."""
        return KeySource.of(0)
