"""What each value of a graph may be, which decides how plainly an op on it can be called."""

import enum
import inspect
import typing
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax import Array

from fluidjax.bridge.interpreter import definition_of
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import READS, WRITES
from fluidjax.ir.program import GRAD
from fluidjax.ops.registry import OpDef, alternatives
from fluidjax.values import SparseRows


class ValueKind(enum.IntEnum):
    ARRAY = 0  # a JAX array
    KNOWN = 1  # perhaps a NumPy array, known while tracing
    ANY = 2  # perhaps ragged, sparse, tagged, or a tensor array


class ValueKinds(dict[VarNode, ValueKind]):
    def __missing__(self, node: VarNode) -> ValueKind:
        return ValueKind.ANY if node.is_array else ValueKind.ARRAY

    def of(self, nodes: Iterable[VarNode | None]) -> list[ValueKind]:
        return [self[node] for node in nodes if node]

    def of_inputs(self, op: OpNode) -> list[ValueKind]:
        return self.of(n for slot in definition_of(op).inputs for n in op.inputs.get(slot.name, ()))

    def infer(self, ops: Sequence[OpNode]) -> None:
        for op in ops:
            if op.forward:
                self._gradients(op, op.forward)
            elif op.block:
                self._block(op)
            else:
                self._results(op)

    def _gradients(self, op: OpNode, forward: OpNode) -> None:
        if forward.outer_depth:
            self.infer([forward])
        for slot, nodes in op.outputs.items():
            primals = forward.inputs.get(slot.removesuffix(GRAD), ())
            self.update(
                (n, self[primal]) for n, primal in zip(nodes, primals, strict=False) if n and primal
            )

    def _results(self, op: OpNode) -> None:
        definition, given = definition_of(op), self.of_inputs(op)
        passes_on = ValueKind.KNOWN in given and any(
            Any in types for types in definition.input_types
        )
        known = passes_on and not definition.folds
        known = (
            known
            or ValueKind.ARRAY not in given
            or definition.traits.measures
            or bool(definition.host)
            or (reads_only_shape(op) and ValueKind.ANY in given)
        )
        passes_rows = definition.rows or definition.lod
        for slot, types in zip(definition.outputs, _result_types(definition), strict=True):
            only_dense = set(types) <= {Array, np.ndarray, list, type(None)}
            may_be_dense = not {Array, np.ndarray, Any}.isdisjoint(types)
            sparse = SparseRows in types and op.attrs.get("is_sparse")
            if (
                not may_be_dense
                or sparse
                or (ValueKind.ANY in given and (passes_rows or not only_dense))
            ):
                kind = ValueKind.ANY
            else:
                kind = ValueKind.KNOWN if known else ValueKind.ARRAY
            nodes = filter(None, op.outputs.get(slot.name, ()))
            self.update((node, ValueKind.ANY if node.is_array else kind) for node in nodes)

    def _block(self, op: OpNode) -> None:
        """What one iteration writes, the next reads, so go round until nothing changes."""
        graph = op.block
        assert graph is not None
        kinds = {node.name: self[node] for node in op.inputs[READS] if node}
        others = ValueKind.ANY if ValueKind.ANY in self.of_inputs(op) else ValueKind.ARRAY
        while True:
            for name, node in graph.initial.items():
                self[node] = ValueKind.ANY if node.is_array else kinds.get(name, others)
            self.infer(graph.ops)
            widened = {name: max(kind, self[graph.latest[name]]) for name, kind in kinds.items()}
            if widened == kinds:
                break
            kinds = widened
        for slot, nodes in op.outputs.items():
            self.update((n, kinds[n.name] if slot == WRITES else others) for n in nodes if n)


def reads_only_shape(op: OpNode) -> bool:
    """Such an op, like `fill_any_like`, may give a NumPy array for a JAX one."""
    definition = definition_of(op)
    return [*definition.traits.contents.values()] == ["shape"] and len(definition.inputs) == 1


def _result_types(definition: OpDef) -> list[tuple[Any, ...]]:
    """For each output, the types that the function may return there."""
    annotation = inspect.signature(definition.function, eval_str=True).return_annotation
    count, parts = len(definition.outputs), typing.get_args(annotation)
    if annotation is inspect.Signature.empty:
        annotation = Any
    if count > 1 and hasattr(annotation, "_fields"):
        return [alternatives(part) for part in typing.get_type_hints(annotation).values()]
    if count > 1 and typing.get_origin(annotation) is tuple:
        parts = parts[:1] * count if parts[-1] is Ellipsis else parts
        return [alternatives(part) for part in parts]
    return [alternatives(annotation)] * count
