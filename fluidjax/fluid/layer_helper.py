"""LayerHelper: names a layer's variables, and puts its parameters into both programs."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import (
    Operator,
    Parameter,
    Program,
    Variable,
    VarType,
    default_main_program,
    default_startup_program,
    dtype_is_floating,
)
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.initializer import Constant, Initializer, Xavier
from fluidjax.fluid.param_attr import ParamAttr, WeightNormParamAttr
from fluidjax.fluid.weight_norm import normalized_weight

__all__ = ["LayerHelper"]


class LayerHelper:
    """What one call of a layer needs. `kwargs` are that call's arguments."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        name = kwargs.get("name")
        self.layer_type = layer_type
        self.name: str = unique_name.generate(layer_type) if name is None else name
        self.kwargs = kwargs | {"name": self.name}

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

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

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        return self.main_program.current_block().append_op(*args, **kwargs)

    def create_parameter(
        self,
        attr: Any,
        shape: Sequence[int],
        dtype: Any,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        stop_gradient: bool = False,
        type: int = VarType.LOD_TENSOR,
    ) -> Any:
        """A parameter named `<layer>.w_N` or `<layer>.b_N`, or None if `attr` is False."""
        attr = copy.copy(ParamAttr._to_attr(attr))
        if not attr:
            return None
        attr.name = attr.name or unique_name.generate(f"{self.name}.{'b' if is_bias else 'w'}")
        attr.initializer = attr.initializer or default_initializer
        if attr.initializer is None:
            if not dtype_is_floating(dtype):
                raise BuildTypeError(
                    f"{attr.name!r} is of {dtype}, which has no default initializer"
                )
            attr.initializer = Constant() if is_bias else Xavier()
        if isinstance(attr, WeightNormParamAttr):
            return normalized_weight(self.name, attr, shape, dtype)
        startup, main = self.startup_program.global_block(), self.main_program.global_block()
        startup.create_parameter(shape, dtype, type, **attr._to_kwargs(with_initializer=True))
        return main.create_parameter(shape, dtype, type, **attr._to_kwargs())

    def get_parameter(self, name: str) -> Parameter:
        parameter = self.main_program.global_block().var(name)
        if not isinstance(parameter, Parameter):
            raise BuildError(f"{name!r} is not a parameter")
        return parameter

    def create_variable(self, *args: Any, **kwargs: Any) -> Variable:
        return self.main_program.current_block().create_var(*args, **kwargs)

    def create_variable_for_type_inference(
        self, dtype: Any, stop_gradient: bool = False
    ) -> Variable:
        """A variable named `<layer>.tmp_N`, for an op to write."""
        name = unique_name.generate(f"{self.name}.tmp")
        return self.create_variable(name=name, dtype=dtype, stop_gradient=stop_gradient)

    def create_global_variable(
        self, persistable: bool = False, *args: Any, **kwargs: Any
    ) -> Variable:
        return self.main_program.global_block().create_var(*args, persistable=persistable, **kwargs)

    def create_or_get_global_variable(
        self, name: str, *args: Any, **kwargs: Any
    ) -> tuple[Variable, bool]:
        """The variable, and whether it is new."""
        if found := self.main_program.global_block().vars.get(name):
            return found, False
        return self.create_global_variable(*args, name=name, **kwargs), True

    def set_variable_initializer(self, var: Variable, initializer: Initializer) -> None:
        self.startup_program.global_block().create_var(
            var.type, var.name, var.shape, var.dtype, persistable=True, initializer=initializer
        )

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
        act = self.kwargs.get("act")
        if act is None:
            return input_var
        if not isinstance(act, str):
            raise BuildTypeError(f"act must name an op, such as 'relu', but is {act!r}")
        out = self.create_variable_for_type_inference(input_var.dtype)
        attrs = {"use_cudnn": self.kwargs.get("use_cudnn") or None}
        self.append_op(act, {"X": input_var}, {"Out": out}, attrs)
        return out
