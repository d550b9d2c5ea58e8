"""One saved op, and the plain ops that take its place."""

from collections.abc import Sequence
from typing import Any

from fluidjax.formats import attributes
from fluidjax.formats.framework_pb2 import BlockDesc, OpDesc, TensorDesc, VarDesc
from fluidjax.formats.kinds import Kind
from fluidjax.values.dtypes import FLOAT32

_RESULTS = "Out", "Output", "Y", "Hidden"
# The outputs that Paddle requires, the result first. Any other op has `Out` alone.
_OUTPUTS = {
    "fusion_gru": "Hidden ReorderedH0 XX BatchedInput BatchedOut",
    "layer_norm": "Y Mean Variance",
    "quantize_linear": "Y",
    **dict.fromkeys(["flatten2", "reshape2", "squeeze2", "transpose2", "unsqueeze2"], "Out XShape"),
}


class Rewrite:
    """A rule takes from `inputs` and `attrs` what it expresses, and adds ops. Values are names.

    What it does not take stays on the op that `remainder` adds, to be refused if nothing reads it.
    """

    def __init__(self, op: OpDesc, block: BlockDesc, variables: dict[str, VarDesc]) -> None:
        self.type, self.ops = op.type, list[OpDesc]()
        self.inputs = {s.parameter: list(s.arguments) for s in op.inputs if s.arguments}
        self.outputs = {s.parameter: list(s.arguments) for s in op.outputs if s.arguments}
        self.attrs = {attr.name: attributes.decode(attr) for attr in op.attrs}
        self._types = {attr.name: attr.type for attr in op.attrs}
        if not self.outputs:
            raise ValueError("it was saved without its outputs")
        self._slot = next(s for s in (*_RESULTS, *self.outputs) if s in self.outputs)
        self.result = self.outputs[self._slot].pop(0)
        self._block, self._variables = block, variables
        self._like_result: list[str] = []

    def take(self, name: str, default: Any = None) -> Any:
        """Remove an attribute, or an input of one variable."""
        return self.inputs.pop(name)[0] if name in self.inputs else self.attrs.pop(name, default)

    def declared(self, name: str) -> TensorDesc:
        return self._variables[name].type.lod_tensor.tensor

    def declare(self, name: str, shape: Sequence[int]) -> None:
        """Correct the shape of a weight that a pass has replaced."""
        tensor = self.declared(name)
        tensor.data_type = tensor.data_type if tensor.HasField("data_type") else FLOAT32
        tensor.dims[:] = shape

    def add(self, type: str, **given: Any) -> str:
        """Add an op, and name its result. Capitalised keywords are inputs, the rest attributes."""
        op, slots = OpDesc(type=type), _OUTPUTS.get(type, "Out").split()
        for name, value in given.items():
            if value is not None and name[0].isupper():
                op.inputs.add(
                    parameter=name, arguments=[value] if isinstance(value, str) else value
                )
            elif value is not None:
                op.attrs.append(attributes.encode(name, value))
        for slot in slots:
            op.outputs.add(parameter=slot, arguments=[self._variable()])
        self.ops.append(op)
        self._like_result = [op.outputs[0].arguments[0]]
        return self._like_result[0]

    def pointwise(self, type: str, x: str, **given: Any) -> str:
        """Add an op whose result has the shape of its input `x`."""
        alike = self._like_result if self._like_result[-1:] == [x] else []
        result = self.add(type, X=x, **given)
        alike.append(result)
        self._like_result = alike
        return result

    def constant(self, values: Sequence[float], dtype: int = FLOAT32) -> str:
        earlier, shape = self._like_result, [len(values)]
        given = (
            {"fp32_values": [*map(float, values)]} if dtype == FLOAT32 else {"int32_values": values}
        )
        name = self.add("assign_value", shape=shape, dtype=dtype, **given)
        self.declared(name).CopyFrom(TensorDesc(data_type=dtype, dims=shape))
        self._like_result = earlier
        return name

    def remainder(self, type: str | None = None) -> str:
        """Add the op itself, with whatever has not been taken from it."""
        op, result = OpDesc(type=type or self.type), self._variable()
        outputs = {self._slot: [result, *self.outputs.pop(self._slot)], **self.outputs}
        for slots, given in (op.inputs, self.inputs), (op.outputs, outputs):
            for slot, names in given.items():
                slots.add(parameter=slot, arguments=names)
        op.attrs.extend(attributes.encode(n, v, self._types.get(n)) for n, v in self.attrs.items())
        self.ops.append(op)
        self._like_result = [result]
        return result

    def finish(self, value: str) -> list[OpDesc]:
        """The new ops, of which the last made `value` and now writes the saved op's result."""
        if self.ops[-1].outputs[0].arguments[0] != value:
            raise ValueError("its inputs do not fit together")
        self.ops[-1].outputs[0].arguments[0] = self.result
        for name in self._like_result:
            self._variables[name].type.CopyFrom(self._variables[self.result].type)
        spare = self._variables.pop(value)
        newest = reversed(range(len(self._block.vars)))
        del self._block.vars[next(i for i in newest if self._block.vars[i].name == spare.name)]
        return self.ops

    def _variable(self) -> str:
        name = f"{self.result[:100]}.{len(self._variables)}"
        while name in self._variables:
            name += "_"
        variable = self._variables[name] = self._block.vars.add(name=name)
        variable.type.type = Kind.LOD_TENSOR
        variable.type.lod_tensor.tensor.data_type = FLOAT32
        return name
