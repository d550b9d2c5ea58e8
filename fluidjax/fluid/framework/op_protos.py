"""What Fluid registers for each op, as scripts that write their own layers look it up."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple, Self

from fluidjax.fluid.framework.errors import BuildError
from fluidjax.ir.schemas import SlotSchema, schemas


class Var(NamedTuple):
    name: str
    duplicable: bool
    dispensable: bool
    comment: str = ""


class Attr(NamedTuple):
    name: str
    type: int
    comment: str = ""


@dataclasses.dataclass(frozen=True)
class OpProto:
    type: str
    inputs: list[Var]
    outputs: list[Var]
    attrs: list[Attr]
    comment: str = ""


def _vars(slots: Mapping[str, SlotSchema]) -> list[Var]:
    return [Var(name, *slot) for name, slot in slots.items()]


def get_all_op_protos() -> list[OpProto]:
    return [
        OpProto(
            type, _vars(s.inputs), _vars(s.outputs), [Attr(*a) for a in s.attribute_types.items()]
        )
        for type, s in schemas().items()
    ]


class OpProtoHolder:
    def __init__(self) -> None:
        self.op_proto_map = {proto.type: proto for proto in get_all_op_protos()}

    @classmethod
    @functools.cache
    def instance(cls) -> Self:
        return cls()

    def get_op_proto(self, type: str) -> OpProto:
        if type not in self.op_proto_map:
            raise BuildError(f"Fluid has no op {type!r}")
        return self.op_proto_map[type]

    @staticmethod
    def generated_op_attr_names() -> set[str]:
        return {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device"}
