"""Writing a Fluid program, one op at a time."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from fluidjax.formats import attributes, limits
from fluidjax.formats import framework_pb2 as pb
from fluidjax.formats.attributes import AttrType
from fluidjax.formats.kinds import Kind
from fluidjax.formats.pir.syntax import TensorType
from fluidjax.values.dtypes import FLOAT32, FLOAT64, INT32, INT64


class Untranslatable(Exception):
    """An op is sound, but asks for something that no op of ours does."""


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor or a tensor array, and the variable that holds it at this point of the program.

    Attributes:
        block: The block that may move it to another variable, if one may.
        constant: Its elements, if the program spells them out.
        parts: The scalars that it was stacked from.
        changes: Whether some op overwrites it, so that neither of those can be relied on.
    """

    variable: pb.VarDesc
    type: TensorType
    block: int | None
    constant: list[Any] | None = None
    parts: list[Value] | None = None
    changes: bool = False

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def dtype(self) -> int:
        if self.type.dtype is None:
            raise Untranslatable(f"the file does not say what the elements of {self.name!r} are")
        return self.type.dtype

    def declare(self, type: TensorType) -> None:
        self.type = type
        dtype = FLOAT32 if type.dtype is None else type.dtype
        tensor = pb.LoDTensorDesc(tensor=pb.TensorDesc(data_type=dtype, dims=type.shape))
        self.variable.type.CopyFrom(
            pb.VarType(type=Kind.LOD_TENSOR_ARRAY, tensor_array=tensor)
            if type.is_array
            else pb.VarType(type=Kind.LOD_TENSOR, lod_tensor=tensor)
        )


Operand: TypeAlias = Value | list[Value] | None


@dataclasses.dataclass(frozen=True)
class Setting:
    """An operand that Fluid takes as an attribute, if it is constant.

    Otherwise it goes into the input `tensor`, or the input `scalars`, or failing those into the
    attribute as a variable.
    """

    operand: Operand
    tensor: str = ""
    scalars: str = ""
    is_list: bool = False


@dataclasses.dataclass(eq=False)
class Draft:
    """A block that is being written. `reads` and `writes` include those of the blocks within."""

    index: int
    parent: int
    variables: dict[str, pb.VarDesc] = dataclasses.field(default_factory=dict)
    ops: list[pb.OpDesc] = dataclasses.field(default_factory=list)
    reads: dict[str, Value] = dataclasses.field(default_factory=dict)
    writes: dict[str, Value] = dataclasses.field(default_factory=dict)

    def outer(self, values: Mapping[str, Value]) -> list[Value]:
        return [value for name, value in values.items() if name not in self.variables]


class Builder:
    """Appends to the innermost open block. New variables are named after `label`."""

    def __init__(self, release: int, reserved: Iterable[str]) -> None:
        self.release = release
        self.blocks = [Draft(0, -1)]
        self.block = self.blocks[0]
        self.label = ""
        self._names = set(reserved)
        self._counts: dict[str, int] = {}
        self._room = limits.PIR_BYTES

    def variable(self, type: TensorType, name: str | None = None) -> Value:
        """A new variable of the open block, or of the outermost one if it has a `name`."""
        block = self.block if name is None else self.blocks[0]
        name = self._new_name() if name is None else name
        if name in block.variables:
            raise ValueError(f"there are two variables named {name!r}")
        block.variables[name] = pb.VarDesc(name=name)
        value = Value(block.variables[name], type, block.index)
        value.declare(type)
        return value

    def plumbing(self, kind: Kind, name: str | None = None) -> Value:
        """A variable that holds no data, such as the list of feeds."""
        value = self.variable(TensorType(), name)
        value.variable.type.CopyFrom(pb.VarType(type=kind))
        value.variable.persistable = name is not None
        return value

    def _new_name(self) -> str:
        while True:
            count = self._counts[self.label] = self._counts.get(self.label, -1) + 1
            if (name := f"{self.label}.tmp_{count}") not in self._names:
                return name

    def op(
        self, type: str, out: str = "Out", like: TensorType | None = None, **given: Any
    ) -> Value:
        """Append an op with one result, which by default has the dtype of its first input."""
        if like is None:
            inputs = (value for operand in given.values() for value in _values(operand))
            like = TensorType(next((value.type.dtype for value in inputs), None))
        result = self.variable(like)
        self.emit(type, given, {out: result})
        return result

    def copy(self, source: Value, target: Value | None = None) -> Value:
        target = target or self.variable(source.type)
        self.emit("assign", {"X": source}, {"Out": target})
        return target

    def emit(self, type: str, given: Mapping[str, Any], outputs: Mapping[str, Operand]) -> None:
        """Append an op. Of what is `given`, values are its inputs and the rest its attributes."""
        op, results = pb.OpDesc(type=type), (x for out in outputs.values() for x in _values(out))
        is_wide = any(result.type.dtype in (FLOAT64, INT32, INT64) for result in results)
        for name, item in given.items():
            if isinstance(item, Setting):
                name, item = self._resolve(name, item)
            if values := _values(item):
                op.inputs.add(parameter=name, arguments=self._mention(values, self.block.reads))
            elif item is not None:
                op.attrs.append(_attribute(name, item, is_wide))
                self._spend(op.attrs[-1].ByteSize())
        for name, operand in outputs.items():
            names = self._mention(_values(operand), self.block.writes)
            op.outputs.add(parameter=name, arguments=names)
        self.block.ops.append(op)

    def _resolve(self, name: str, setting: Setting) -> tuple[str, Any]:
        operand = setting.operand
        if operand is None:
            return name, None
        values = _values(operand)
        if all(value.constant is not None and not value.changes for value in values):
            self._spend(sum(len(value.constant or ()) for value in values))
            items = [item for value in values for item in value.constant or ()]
            return name, items if setting.is_list or len(items) != 1 else items[0]
        if isinstance(operand, Value) and setting.scalars and not operand.changes:
            operand = operand.parts or operand  # those that are constant then stay so
        if isinstance(operand, list):
            if setting.scalars:
                return setting.scalars, operand
            names = self._mention(operand, self.block.reads)
            return name, attributes.encode(name, names, AttrType.VARS)
        if slot := setting.tensor or setting.scalars:
            return slot, operand
        (variable,) = self._mention([operand], self.block.reads)
        return name, attributes.encode(name, variable, AttrType.VAR)

    def _mention(self, values: Sequence[Value], record: dict[str, Value]) -> list[str]:
        for value in values:
            self._spend(len(value.name))
            record[value.name] = dataclasses.replace(value)  # it may move to another variable
        return [value.name for value in values]

    def _spend(self, size: int) -> None:
        """A file names a list or a constant by its number, so each further use is cheap there."""
        self._room -= size + 16
        if self._room < 0:
            raise ValueError(f"the program expands to over {limits.PIR_BYTES >> 20} MiB")

    @contextlib.contextmanager
    def sub_block(self) -> Iterator[Draft]:
        outer, label = self.block, self.label
        self.block = Draft(len(self.blocks), outer.index)
        self.blocks.append(self.block)
        yield self.block
        self.block, self.label = outer, label

    def finish(self) -> pb.ProgramDesc:
        """The program, without the constants and lists that ended up in other ops."""
        desc, read = pb.ProgramDesc(version=pb.Version(version=self.release)), set[str]()
        for draft in self.blocks:
            ops = []
            for op in reversed(draft.ops):
                results = [name for slot in op.outputs for name in slot.arguments]
                is_spare = op.type in ("fill_constant", "assign_value", "stack")
                if is_spare and read.isdisjoint(results):
                    draft.variables.pop(results[0], None)
                    continue
                read.update(results, *(slot.arguments for slot in op.inputs))
                read.update(name for a in op.attrs for name in (a.var_name, *a.vars_name))
                ops.append(op)
            desc.blocks.add(
                idx=draft.index,
                parent_idx=draft.parent,
                vars=draft.variables.values(),
                ops=ops[::-1],
            )
        return desc


def tensors(operands: Sequence[Operand]) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    if len(values) != len(operands):
        raise ValueError("it needs tensors, but an operand is a list or is left out")
    return values


def _attribute(name: str, value: Any, is_wide: bool) -> pb.Attr:
    """Fluid's attributes are float32, which would round what an op on wider types is given."""
    if isinstance(value, pb.Attr):
        return value
    attribute = attributes.encode(name, value)
    if is_wide and attribute.type == AttrType.FLOAT and attribute.f != value:
        return attributes.encode(name, value, AttrType.FLOAT64)
    if attribute.type == AttrType.FLOATS and attribute.floats != list(value):  # a resize's scales
        return attributes.encode(name, value, AttrType.FLOAT64S)
    return attribute


def _values(item: Any) -> list[Value]:
    if isinstance(item, list):
        return item if item and isinstance(item[0], Value) else []
    return [item] if isinstance(item, Value) else []
