"""LayerHelper: what one call of a layer function does with its arguments."""

import copy
from collections.abc import Iterator
from typing import Any

from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layer_helper_base import LayerHelperBase
from fluidjax.fluid.param_attr import ParamAttr

__all__ = ["LayerHelper"]


class LayerHelper(LayerHelperBase):
    """What one call of a layer needs. `kwargs` are that call's arguments."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        super().__init__(kwargs.get("name"), layer_type)
        self.kwargs: dict[str, Any] = kwargs | {"name": self._name}

    @property
    def param_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("param_attr"))

    @property
    def bias_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("bias_attr"))

    def multiple_input(self, input_param_name: str = "input") -> list[Variable]:
        inputs = listed(self.kwargs.get(input_param_name, []))
        for x in inputs:
            if not isinstance(x, Variable):
                raise BuildTypeError(f"{self.layer_type} takes variables, not a {type(x).__name__}")
        return inputs

    def input(self, input_param_name: str = "input") -> Variable:
        inputs = self.multiple_input(input_param_name)
        if len(inputs) != 1:
            raise BuildError(f"{self.layer_type} takes one input, not {len(inputs)}")
        return inputs[0]

    def input_dtype(self, input_param_name: str = "input") -> VarType | None:
        dtypes = {x.dtype for x in self.multiple_input(input_param_name)}
        if len(dtypes) > 1:
            raise BuildError(f"the inputs of {self.name} have different dtypes: {sorted(dtypes)}")
        return next(iter(dtypes), None)

    def multiple_param_attr(self, length: int) -> list[Any]:
        attrs = listed(self.param_attr)
        if len(attrs) not in (1, length):
            raise BuildError(f"{self.name} has {length} inputs, but {len(attrs)} param_attr")
        return attrs if len(attrs) == length else [copy.copy(attrs[0]) for _ in range(length)]

    def iter_inputs_and_params(
        self, input_param_name: str = "input"
    ) -> Iterator[tuple[Variable, Any]]:
        inputs = self.multiple_input(input_param_name)
        return zip(inputs, self.multiple_param_attr(len(inputs)), strict=True)

    def append_bias_op(
        self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None
    ) -> Variable:
        """Add a bias over the given dimensions, unless `bias_attr` is False."""
        shape = input_var.shape[dim_start:dim_end]
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, is_bias=True)
        if bias is None:
            return input_var
        out = self.create_variable_for_type_inference(input_var.dtype)
        inputs = {"X": input_var, "Y": bias}
        self.append_op("elementwise_add", inputs, {"Out": out}, {"axis": dim_start})
        return out

    def append_activation(self, input_var: Variable) -> Variable:
        """Apply the op that `act` names, if any."""
        return self._activated(input_var, self.kwargs.get("act"), self.kwargs.get("use_cudnn"))
