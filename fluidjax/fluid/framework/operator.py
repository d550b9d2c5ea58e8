"""Operator, as Fluid's users know it, and how one is put together to Fluid's own schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fluidjax import ir
from fluidjax.bridge.support import is_registered
from fluidjax.fluid.framework import labels
from fluidjax.fluid.framework.descs import OpDesc
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.text import to_text
from fluidjax.formats import framework_pb2 as pb
from fluidjax.formats.attributes import AttrType
from fluidjax.ir.roles import OpRole, has_role
from fluidjax.ir.schemas import SlotSchema, schemas

_COMMON_TYPES = {
    "op_role": AttrType.INT,
    "op_role_var": AttrType.STRINGS,
    "op_namescope": AttrType.STRING,
    "op_device": AttrType.STRING,
}
_WHOLE = (AttrType.INT, AttrType.INTS, AttrType.LONG, AttrType.LONGS)


class LaterAttributes(dict[str, Any]):
    """Those of an op of Paddle 2, which keeps them, and its slots, even if Fluid's op lacks any."""


class Operator(ir.Operator):
    """One step of a block. `Block.append_op` makes them."""

    block: Any  # a `Block` of this package, which imports this module

    @classmethod
    def build(
        cls,
        block: Any,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
    ) -> Operator:
        """An op with every attribute that Fluid registers. Like Fluid, this drops any other."""
        schema = schemas().get(type)
        if schema is None and not is_registered(type):
            raise BuildError(f"there is no op {type!r}. Register a custom one with @fluidjax.op.")
        op = cls(block, pb.OpDesc(type=type))
        given = {name: value for name, value in attrs.items() if value is not None}
        if schema is None:
            op.set_slots(_names(type, inputs), _names(type, outputs))
        else:
            unconnected: dict[str, list[str]] = {slot: [] for slot in schema.inputs}
            op.set_slots(
                unconnected | _checked_names(type, inputs, schema.inputs),
                _checked_names(type, outputs, schema.outputs),
            )
            if isinstance(attrs, LaterAttributes):
                op.set_slots(unconnected | _names(type, inputs), _names(type, outputs))
            else:
                types = {**schema.attribute_types, **_COMMON_TYPES}
                given = {name: value for name, value in given.items() if name in types}
            given = {**schema.defaults, **given}
            if missing := schema.attribute_types.keys() - given.keys():
                raise BuildError(f"{type} needs the attribute {min(missing)!r}")
        common = {
            "op_role": block.program._op_role,
            "op_role_var": block.program._op_role_var,
            "op_namescope": labels.current_name_scope(),
            "op_device": labels.current_device(),
        }
        for name, value in (common | given).items():
            op._set_attr(name, value)
        return op

    @property
    def desc(self) -> OpDesc:
        return OpDesc(self)

    @property
    def idx(self) -> int:
        return list(self.block.ops).index(self)

    @property
    def input_names(self) -> list[str]:
        return list(self.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self.outputs)

    @property
    def attr_names(self) -> list[str]:
        return list(self.attrs)

    def input(self, name: str) -> list[str]:
        return list(self._lookup(self.inputs, "input", name))

    def output(self, name: str) -> list[str]:
        return list(self._lookup(self.outputs, "output", name))

    def attr(self, name: str) -> Any:
        value = self._lookup(self.attrs, "attribute", name)
        if self.attr_type(name) == AttrType.BLOCK:
            return self.block.program.block(value).desc
        return list(value) if isinstance(value, list) else value

    def _lookup(self, table: Mapping[str, Any], what: str, name: str) -> Any:
        if name not in table:
            raise BuildError(f"{self.type} has no {what} {name!r}, only {sorted(table)}")
        return table[name]

    def has_attr(self, name: str) -> bool:
        return name in self.attrs

    def all_attrs(self) -> dict[str, Any]:
        blocks = {a.name for a in self.proto.attrs if a.type == AttrType.BLOCK}
        return {n: self._block_attr(n) if n in blocks else self.attr(n) for n in self.attrs}

    def _block_attr_id(self, name: str) -> int:
        return int(self._lookup(self.attrs, "attribute", name))

    def _block_attr(self, name: str) -> Any:
        return self.block.program.block(self._block_attr_id(name))

    def _set_attr(self, name: str, val: Any) -> None:
        schema = schemas().get(self.type)
        type = _COMMON_TYPES.get(name, schema.attribute_types.get(name) if schema else None)
        items = val if isinstance(val, list | tuple) else [val]
        if type == AttrType.BLOCKS:
            val = [getattr(block, "idx", block) for block in items]
        for item in items:
            if isinstance(item, ir.Variable):
                raise BuildTypeError(
                    f"the {name} of {self.type} cannot be a variable ({item.name!r})"
                )
            if type in _WHOLE and isinstance(item, float | np.floating) and item % 1:
                raise BuildTypeError(f"the {name} of {self.type} must be whole, but is {val}")
        self.set_attr(name, val, type)

    _update_desc_attr = _set_attr

    def _remove_attr(self, name: str) -> None:
        self.remove_attr(name)

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self.set_slots(inputs=_renamed(self.inputs, old_name, new_name))

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self.set_slots(outputs=_renamed(self.outputs, old_name, new_name))

    def _is_optimize_op(self) -> bool:
        return has_role(self, OpRole.Optimize)

    def to_string(self, throw_on_error: bool) -> str:
        return to_text(self.proto)

    def __str__(self) -> str:
        return self.to_string(True)


def _renamed(slots: Mapping[str, Any], old: str, new: str) -> dict[str, list[str]]:
    return {slot: [new if n == old else n for n in names] for slot, names in slots.items()}


def listed(value: Any) -> list[Any]:
    """A list, from a list, a tuple or one item."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _names(type: str, slots: Mapping[str, Any]) -> dict[str, list[str]]:
    def name_of(slot: str, item: Any) -> str:
        if isinstance(item, ir.Variable):
            return item.name
        if isinstance(item, str | bytes):
            return item if isinstance(item, str) else item.decode()
        raise BuildTypeError(
            f"the {slot} of {type} must be a Variable, not {item.__class__.__name__}"
        )

    given = {slot: listed(value) for slot, value in slots.items() if value is not None}
    return {slot: [name_of(slot, item) for item in items] for slot, items in given.items()}


def _checked_names(
    type: str, slots: Mapping[str, Any], schema: Mapping[str, SlotSchema]
) -> dict[str, list[str]]:
    names = _names(type, {slot: value for slot, value in slots.items() if slot in schema})
    for slot, (many, optional) in schema.items():
        if slot not in names and not optional:
            raise BuildError(f"{type} needs a variable for {slot}")
        if len(names.get(slot, ())) > 1 and not many:
            raise BuildError(f"the {slot} of {type} is one variable, not {names[slot]}")
    return names
