"""Running a model's ops on symbolic sizes, some of which depend on values."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from fluidjax.bridge.cuts import NOT_KNOWN
from fluidjax.bridge.symbolic import Sizes
from fluidjax.ops import checks
from fluidjax.ops.calling import NeedsExactRows
from fluidjax.ops.registry import OpDef
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced
from fluidjax.values.tagged import untag
from fluidjax_converters.onnx_model.broadcasting import Broadcasts
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.shapes import OPEN_RANK, TAKE_COMPUTED_SHAPES, Squeezed
from fluidjax_converters.onnx_model.ops.table import STAND_INS
from fluidjax_converters.onnx_model.staging import (
    as_size,
    first_rows,
    new_size,
    operator,
    renamed,
    require,
    spec,
)

# Fluid's softmax never gives 0, and ONNX's does. Only a logarithm can tell.
_LOGARITHMS = frozenset("log log2 log10 cross_entropy cross_entropy2 beam_search".split())
_MAY_BE_ZERO = re.compile(r"floordiv|max|min| - ")


class OnnxSizes(Sizes):
    """Calls each op in the form that suits ONNX, and turns its checks into guards."""

    def __init__(self, op_types: Collection[str], broadcasts: Broadcasts) -> None:
        super().__init__()
        self._broadcasts, self._computed, self._calls = broadcasts, dict[Any, Array](), 0
        self._stand_ins, self._named = dict(STAND_INS), dict[Any, Any]()
        if not _LOGARITHMS.isdisjoint(op_types):
            del self._stand_ins["softmax"]

    def stands_in(self, type: str) -> bool:
        return type in self._stand_ins

    def as_numbers(self, value: Any, is_item: bool) -> Any:
        value = self.exact(value)
        is_integers = isinstance(value, Array) and value.dtype.kind in "iu"
        if is_integers and is_item and not is_static(value.shape):
            value = operator("Reshape", spec((1,), value.dtype), value, (1,))
        if not (is_integers and is_traced(value) and is_static(value.shape)):
            return value
        sizes = {as_size(number): number for number in value.ravel()}
        self._computed |= sizes
        return np.array(list(sizes), object)

    def _with_computed(self, definition: OpDef, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Attributes in which what `as_numbers` has just made is an array again, or is checked."""
        computed, self._computed = self._computed, {}
        if computed and definition.type in TAKE_COMPUTED_SHAPES:
            return {**attributes, "shape": tuple(computed.get(n, n) for n in attributes["shape"])}
        for number in computed.values():
            require(number >= 0, f"{definition.type}: a size that is computed is negative")
        return dict(attributes)

    def call(
        self, definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        self._calls += 1
        with jax.named_scope(f"{definition.type}#{self._calls}"):
            return self._call(definition, arguments, self._with_computed(definition, attributes))

    def _call(
        self, definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        leaves = jax.tree.leaves(arguments, is_leaf=lambda x: isinstance(x, Squeezed))
        if any(isinstance(x, Squeezed) for x in leaves):
            if len(leaves) > 1 or leaves[0] is not arguments[0]:
                raise NotImplementedError(OPEN_RANK)
            x = leaves[0].read_by(definition, attributes)
            return [
                Squeezed(untag(y)) for y in self._call(definition, [x, *arguments[1:]], attributes)
            ]
        try:
            return self._guarded(definition, arguments, attributes)
        except (NeedsExactRows, *NOT_KNOWN):
            exact = _ExactRows(definition, arguments)
            if not exact.trimmed:
                raise
        return exact.with_lods(self._guarded(definition, exact.arguments, attributes))

    def _guarded(
        self, definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        with checks.collect() as collector:
            known = len(collector.messages)
            results = super().call(*self._adapted(definition, arguments, attributes))
        if collector.status is not None:
            reasons = (message.rpartition(": ")[2] for message in collector.messages[known:])
            message = ", or ".join(dict.fromkeys(reasons)).replace("{}", "_")
            require(collector.status[0] == 0, f"{definition.type}: {message}")
        return [self._simplified(y) if isinstance(y, Array) else y for y in results]

    def _simplified(self, y: Array) -> Array:
        """Name the sizes that windows and strides leave, which JAX cannot prove positive."""
        for size in y.shape:
            if _MAY_BE_ZERO.search(str(size)) and size not in self._named:
                self._named[size] = new_size()
        return renamed(y, self._named)

    def _adapted(
        self, definition: OpDef, arguments: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[OpDef, Sequence[Any], Mapping[str, Any]]:
        is_open = any(map(jax.export.is_symbolic_dim, jax.tree.leaves(dict(attributes))))
        is_known = not is_traced([jax.tree.map(self.exact, arguments), dict(attributes)])
        if is_known and not (is_open or definition.host or "sub_block" in attributes):
            return definition, arguments, attributes
        is_pair = [isinstance(x, Array | np.ndarray | Ragged) for x in arguments] == [True, True]
        if definition.rows and definition.rows.broadcast and is_pair:
            x, y = arguments
            arguments = self._broadcasts.alike(x, y, attributes.get("axis", -1))
        if definition.type not in self._stand_ins:
            return definition, arguments, attributes
        return self._stand_ins[definition.type], arguments, definition.defaults | dict(attributes)


class _ExactRows:
    """An op's arguments without their padding, where the op reads no LoD."""

    def __init__(self, definition: OpDef, arguments: Sequence[Any]) -> None:
        self._definition, self._given = definition, arguments
        self.trimmed: dict[int, Any] = {}
        self.arguments = [
            [self._exact(x, types) for x in argument]
            if isinstance(argument, list)
            else self._exact(argument, types)
            for argument, types in zip(arguments, definition.input_types, strict=True)
        ]

    def _exact(self, x: Any, types: Sequence[Any]) -> Any:
        if not isinstance(x, Ragged) or Any in types or (x.offsets and Ragged in types):
            return x
        if (key := _rows_key(x)) not in self.trimmed:
            self.trimmed[key] = as_size(x.num_rows)
        return first_rows(x.values, self.trimmed[key])

    def with_lods(self, results: list[Any]) -> list[Any]:
        definition = self._definition
        given = {slot.name: x for slot, x in zip(definition.inputs, self._given, strict=True)}
        for index, slot in enumerate(definition.outputs):
            source, y = given.get(definition.lod.get(slot.name, "")), results[index]
            if not (isinstance(source, Ragged) and source.offsets and isinstance(y, Array)):
                continue
            if y.shape[:1] == (self.trimmed.get(_rows_key(source)),):
                results[index] = source.with_values(y)
        return results


def _rows_key(x: Ragged) -> int:
    return id(x.offsets[-1] if x.offsets else x.count)
