"""Going back along the tape."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.op_kernels import Backward
from fluidjax.errors import FluidError, UnsupportedError
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.program import GRAD
from fluidjax.runtime.eager.higher_order import as_op
from fluidjax.runtime.eager.ops import EagerOp
from fluidjax.runtime.eager.tape import Call, Edge, Tape
from fluidjax.runtime.eager.values import LOCK, NOTHING, Tensor, Value, zeros


class FreedGraphError(FluidError):
    """A backward pass has come to ops that an earlier one has freed."""


def backward(tape: Tape, root: Tensor, retain_graph: bool) -> None:
    """Replace the `cotangent` of each tensor that `root` depends on, and its own."""
    with LOCK():
        if root.origin is None:
            return
        calls = _calls_behind([root], ())
        if freed := next((call for call in calls if call.edges is None), None):
            raise _freed(freed)
        form = root.current.form
        seed = _ones_like(root) if not root.stops else Tensor(Value.of(form.made_of(zeros)))
        sweep = _Sweep(tape, record=False, leaves_gradients=True)
        sweep.add(root, root.origin, seed)
        sweep.run(calls, retain_graph)
        # As in Fluid, an old loss then counts as a constant.
        root.origin = root.origin if retain_graph else None


def gradients(
    tape: Tape,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor | None],
    *,
    blocked: Collection[Tensor],
    retain_graph: bool,
    create_graph: bool,
) -> list[Tensor | None]:
    """The gradient of the outputs for each input, or None where there is no way between them."""
    with LOCK():
        wanted = [tensor.origin or tensor for tensor in inputs]
        earliest = min(tensor.origin[0].number if tensor.origin else -1 for tensor in inputs)
        stops, keys, between = set(blocked), set(wanted), dict[Call, list[Edge]]()
        for call, edges in reversed(_calls_behind(outputs, stops).items()):
            if call.edges is None and call.number > earliest:
                raise _freed(call)
            if useful := [
                edge
                for edge in edges
                if (edge.origin or edge.tensor) in keys
                or (edge.origin and edge.origin[0] in between)
            ]:
                between[call] = useful
        sweep = _Sweep(tape, record=create_graph, kept=keys)
        for output, cotangent in zip(outputs, cotangents, strict=True):
            sweep.add(output, output.origin, _ones_like(output) if cotangent is None else cotangent)
        sweep.run(dict(reversed(between.items())), retain_graph)
        return list(map(sweep.totals.get, wanted))


def _freed(call: Call) -> FreedGraphError:
    return FreedGraphError(
        f"the gradient has to pass through a {call.op.node.type} that an earlier backward pass has "
        "freed. Call detach() on what is carried over from an earlier batch, or give that pass "
        "retain_graph=True"
    )


def _ones_like(tensor: Tensor) -> Tensor:
    form = tensor.current.form
    return Tensor(Value.of(np.ones(form.shape, form.dtype)))


def _calls_behind(roots: Sequence[Tensor], blocked: Collection[Tensor]) -> dict[Call, list[Edge]]:
    """The calls that gradients can reach, the latest first, with the edges that are still open."""
    found: dict[Call, list[Edge]] = {}
    waiting = [root.origin[0] for root in roots if root.origin]
    while waiting:
        if (call := waiting.pop()) in found:
            continue
        edges = found[call] = []
        for edge in call.edges or ():
            if not (edge.tensor.stops or edge.tensor in blocked):
                edges.append(edge)
                if edge.origin:
                    waiting.append(edge.origin[0])
        if edges and call.op.definition.traits.gradient is False:
            raise UnsupportedError(f"{call.op.node.type} has no gradient")
    return dict(sorted(found.items(), key=lambda item: -item[0].number))


@functools.cache
def _addition() -> EagerOp:
    names = ["<0>", "<1>", "<2>"]
    first, second, total = map(VarNode, names)
    return EagerOp(OpNode("sum", {"X": [first, second]}, {"Out": [total]}), names, None)


def _add_in_place(data: list[Any]) -> tuple[list[Any], Backward | None]:
    if type(data[0]) is np.ndarray and data[0].flags.owndata:
        data[0].setflags(write=True)
    return _addition().compute()(data)


class _Sweep:
    """One backward pass. A value is known by its origin or, if it has none, by its tensor.

    Args:
        record: Whether the pass goes on the tape itself.
        leaves_gradients: Whether each tensor gets its gradient as its `cotangent`.
        kept: The values whose `totals` are wanted afterwards.
    """

    def __init__(
        self,
        tape: Tape,
        record: bool,
        leaves_gradients: bool = False,
        kept: Collection[Hashable] = (),
    ) -> None:
        self._tape, self._record, self._leaves_gradients = tape, record, leaves_gradients
        self.totals: dict[Hashable, Tensor] = {}
        self._tensors: dict[Hashable, Tensor] = {}
        self._kept, self._sums = kept, set[Hashable]()

    def add(self, tensor: Tensor, origin: Hashable, part: Tensor) -> None:
        key = origin or tensor
        if (total := self.totals.get(key)) is None:
            self.totals[key], self._tensors[key] = part, tensor
        elif self._record:
            self._tape.apply(_addition(), [total, part, result := Tensor()], True)
            self.totals[key] = result
        else:
            # An earlier sum is ours alone, whereas a part may be another's gradient too.
            compute = _add_in_place if key in self._sums else _addition().compute()
            (value,), _ = self._tape.runner.run(_addition(), [total.current, part.current], compute)
            self.totals[key] = Tensor(value)
            self._sums.add(key)

    def _take(self, key: Hashable) -> Tensor | None:
        """A gradient that is complete."""
        if (total := self.totals.get(key)) is not None:
            tensor = self._tensors.pop(key)
            if self._leaves_gradients:
                tensor.cotangent = total.current
            if key not in self._kept:
                del self.totals[key]
        return total

    def run(self, calls: dict[Call, list[Edge]], retain_graph: bool) -> None:
        for call in list(calls):
            edges, cotangents = calls.pop(call), {}
            for output in range(len(call.op.outputs)):
                if (total := self._take((call, output))) is not None:
                    cotangents[output] = total
            if edges and cotangents:
                pull = self._by_rule if call.op.derivative.rule else self._by_vjp
                for edge, part in zip(edges, pull(call, edges, cotangents), strict=True):
                    if part.current is not NOTHING:
                        self.add(edge.tensor, edge.origin, part)
            if not retain_graph:
                call.free()
        for key in list(self._tensors):
            self._take(key)

    def _by_vjp(self, call: Call, edges: list[Edge], cotangents: dict[int, Tensor]) -> list[Tensor]:
        gradient = call.op.gradient(tuple(cotangents), tuple([edge[0] for edge in edges]))
        if self._record:
            parts = [Tensor() for _ in edges]
            arguments = [*_inputs_then(call), *cotangents.values(), *parts]
            self._tape.apply(as_op(gradient), arguments, True)
            return parts
        values = call.values + [cotangent.current for cotangent in cotangents.values()]
        results, _ = self._tape.runner.run(gradient, values, gradient.compute(call.pullback))
        return list(map(Tensor, results))

    def _by_rule(
        self, call: Call, edges: list[Edge], cotangents: dict[int, Tensor]
    ) -> list[Tensor]:
        op, named = call.op, dict[str, Tensor]()
        rule = op.derivative.rule
        assert rule is not None
        for output, (argument, value) in enumerate(zip(op.writes, call.results, strict=True)):
            name = op.arguments[argument]
            named[name] = Tensor(value)
            if output in cotangents:
                named[name + GRAD] = cotangents[output]
            elif output in op.derivative.outputs:
                named[name + GRAD] = Tensor(Value.of(zeros(value.form.shape, value.form.dtype)))
        named.update(zip((op.arguments[i] for i in op.reads), _inputs_then(call), strict=False))
        arguments = [named.setdefault(name, Tensor()) for name in rule.arguments]
        self._tape.apply(rule, arguments, self._record)
        return [named[op.arguments[op.reads[edge.input]] + GRAD] for edge in edges]


def _inputs_then(call: Call) -> list[Tensor]:
    """The inputs of a call, with the values and the origins that they had."""
    inputs = list(map(Tensor, call.values))
    for index, tensor, origin in call.edges or ():
        if tensor.current is call.values[index]:
            inputs[index] = tensor
        elif origin:
            inputs[index].origin, inputs[index].stops = origin, tensor.stops
    return inputs
