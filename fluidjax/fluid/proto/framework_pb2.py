"""The messages of a program. Scripts mostly parse a tensor's header with `VarType.TensorDesc`."""

# ruff: noqa: F401
import types

from fluidjax.fluid.framework import enums
from fluidjax.formats import framework_pb2 as pb
from fluidjax.formats.framework_pb2 import BlockDesc, OpDesc, ProgramDesc, VarDesc, Version
from fluidjax.formats.attributes import AttrType

VarType = types.SimpleNamespace(
    TensorDesc=pb.TensorDesc,
    LoDTensorDesc=pb.LoDTensorDesc,
    ReaderDesc=pb.ReaderDesc,
    **{type.name: type.value for type in enums.VarType},
)
globals().update({type.name: type.value for type in AttrType})
