"""The tape: applying ops to tensors, and noting what their gradients will need."""

from __future__ import annotations

import itertools
import secrets
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fluidjax.bridge.op_kernels import Backward
from fluidjax.bridge.random import own_seed
from fluidjax.errors import OpError
from fluidjax.numpy_tier.rules.indexing import lender
from fluidjax.runtime.eager.ops import Compute, EagerOp
from fluidjax.runtime.eager.runner import Runner
from fluidjax.runtime.eager.values import LOCK, NOTHING, Tensor, Value
from fluidjax.runtime.options import Options
from fluidjax.runtime.ownership import InPlace

_call_numbers = itertools.count()


class Edge(NamedTuple):
    """An input that a gradient goes back to, as it was when the op read it."""

    input: int
    tensor: Tensor
    origin: tuple[Call, int] | None


class Call:
    """One recorded use of an op. Only its results point to it, so it lives as long as they do.

    Attributes:
        edges: None once a backward pass has freed the call.
        results: Kept only for a gradient op that may read them.
    """

    __slots__ = ("edges", "number", "op", "pullback", "results", "values")

    def __init__(
        self,
        op: EagerOp,
        values: list[Value],
        edges: list[Edge],
        results: Sequence[Value],
        pullback: Backward | None,
    ) -> None:
        self.number, self.op, self.values = next(_call_numbers), op, values
        self.edges: list[Edge] | None = edges
        self.results, self.pullback = results, pullback

    def free(self) -> None:
        self.edges, self.values, self.results, self.pullback = None, [], (), None


class Seeds:
    """What random ops draw from. An op with a seed of its own repeats until the next step."""

    def __init__(self) -> None:
        self._chosen, self._seed, self._draws = 0, secrets.randbits(32), itertools.count()
        self.step = 0

    def next(self, op: EagerOp, chosen: int) -> Any:
        if chosen != self._chosen:
            self._seed, self._draws = chosen or secrets.randbits(32), itertools.count()
            self._chosen = chosen
        own = own_seed(op.node.attrs, chosen)
        numbers = (self._seed, next(self._draws)) if own is None else (own, self.step)
        return np.array([number % 2**32 for number in numbers], np.int64)


class Tape:
    """Applies ops to tensors, on one device."""

    def __init__(self, device: Any, options: Options) -> None:
        self.runner, self.seeds = Runner(device, options), Seeds()

    def end_step(self) -> None:
        """Say that the weights have been updated, so that what follows may be a repeat."""
        self.seeds.step += 1
        self.runner.end_soon()

    def write(self, tensor: Tensor, value: Value) -> None:
        tensor.current = value

    def apply(self, op: EagerOp, arguments: Sequence[Tensor], record: bool, seed: int = 0) -> None:
        """Run an op on its arguments, and put the results in those that it writes.

        Args:
            seed: The seed that the user has chosen for all random ops, or 0.
        """
        with LOCK():
            if op.numbers and not op.derivative.rule:
                op = op.given({i: _numbers(op, arguments, i) for i in op.numbers})
            inputs = [arguments[index] for index in op.reads]
            tables = _tables(op, inputs) if op.may_scatter else None
            values = [tensor.current for tensor in inputs]
            if NOTHING in values and not op.starts_empty:
                raise _no_value(op, values.index(NOTHING))
            if op.draws:
                values.append(Value.of(self.seeds.next(op, seed)))
            edges = _edges(op, inputs) if record else None
            derivative = op.derivative if edges else None
            wrt = tuple([edge[0] for edge in edges]) if edges and not op.derivative.rule else ()
            compute = _lending(op.compute(), tables) if tables and not edges else op.compute(wrt)
            results, pullback = self.runner.run(op, values, compute)
            if edges and derivative:
                call = Call(op, values, edges, results if derivative.rule else (), pullback)
            for output, value in enumerate(results):
                if value is NOTHING:
                    continue
                tensor = arguments[op.writes[output]]
                tensor.current, tensor.origin = value, None
                flows = derivative and output in derivative.outputs and value.form.is_float
                if flows and not (tensor.is_weight or (tensor.chose and tensor.stops)):
                    tensor.origin, tensor.stops = (call, output), False


def _no_value(op: EagerOp, index: int) -> OpError:
    slot, name = op.inputs[index][0], op.arguments[op.reads[index]]
    return OpError(f"{op.node.type} cannot read its {slot}: {name} has no value yet")


def _numbers(op: EagerOp, arguments: Sequence[Tensor], index: int) -> Any:
    if (value := arguments[op.reads[index]].current) is NOTHING:
        raise _no_value(op, index)
    return value.read()


def _edges(op: EagerOp, inputs: Sequence[Tensor]) -> list[Edge]:
    return [
        Edge(index, tensor, tensor.origin)
        for index, tensor in enumerate(inputs)
        if not tensor.stops and tensor.current.form.is_float and index in op.derivative.inputs
    ]


def _tables(op: EagerOp, inputs: Sequence[Tensor]) -> list[int]:
    """Beside a sparse gradient, the inputs to be replaced whose memory nobody else can see."""
    if all(tensor.current.form.rows is None for tensor in inputs):
        return []
    return [index for index in op.overwrites.values() if _is_sole_owner(inputs[index])]


def _is_sole_owner(tensor: Tensor) -> bool:
    # Each count includes the argument. Every view of an array refers to the owner of its memory.
    count = sys.getrefcount
    if type(tensor.current.data) is not np.ndarray or count(tensor.current) > 2:
        return False
    if count(tensor.current.data) > 2:
        return False
    if tensor.current.data.base is None:
        return True
    alone = count(tensor.current.data.base) == 2
    base = tensor.current.data.base
    return alone and type(base) is np.ndarray and base.flags.owndata and base.flags.writeable


def _lending(compute: Compute, tables: Sequence[int]) -> Compute:
    """Let the op scatter into the tables where they lie, so that their size costs nothing."""

    def run(data: list[Any]) -> tuple[list[Any], Backward | None]:
        in_place = InPlace(lambda: None)

        def offer(x: np.ndarray, places: np.ndarray) -> np.ndarray | None:
            if not any(data[index] is x for index in tables):
                return None
            x.setflags(write=True)
            try:
                return in_place.lend(x.view(), places)
            finally:
                x.setflags(write=False)

        token = lender.set(offer)
        try:
            return compute(data)
        except BaseException:
            in_place.undo()
            raise
        finally:
            lender.reset(token)

    return run
