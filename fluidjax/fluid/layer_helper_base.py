"""LayerHelperBase: names a layer's variables, and puts its parameters into both programs."""

import copy
from collections.abc import Sequence
from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import mode, unique_name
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
from fluidjax.fluid.initializer import Constant, Initializer, Xavier
from fluidjax.fluid.param_attr import ParamAttr, WeightNormParamAttr
from fluidjax.fluid.weight_norm import normalized_weight

__all__ = ["LayerHelperBase"]


class LayerHelperBase:
    """Without a `name`, it takes the next for its type: in dygraph mode, only if one is needed."""

    def __init__(self, name: str | None, layer_type: str) -> None:
        self.layer_type = layer_type
        self._name = unique_name.generate(layer_type) if name is None and not mode.tracer else name

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = unique_name.generate(self.layer_type)
        return self._name

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    def to_variable(self, value: Any, name: str | None = None) -> Variable:
        if isinstance(value, Variable):
            return value
        if not mode.tracer:
            raise BuildTypeError(f"{self.layer_type} takes variables, not a {type(value).__name__}")
        variable: Variable = mode.tracer.to_variable(value, name)
        return variable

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
            if mode.tracer:
                raise UnsupportedError(
                    f"{attr.name!r} cannot have a WeightNormParamAttr in dygraph mode, where its "
                    "norm would be taken only once. Compute the weight in forward"
                )
            return normalized_weight(self.name, attr, shape, dtype)
        startup, main = self.startup_program.global_block(), self.main_program.global_block()
        if mode.tracer:
            kwargs = attr._to_kwargs(with_initializer=True)
            return main.create_parameter(shape, dtype, stop_gradient=stop_gradient, **kwargs)
        startup.create_parameter(shape, dtype, type, **attr._to_kwargs(with_initializer=True))
        return main.create_parameter(shape, dtype, type, **attr._to_kwargs())

    def get_parameter(self, name: str) -> Parameter:
        block = self.main_program.global_block()
        parameter = mode.tracer.parameters.get(name) if mode.tracer else block.var(name)
        if not isinstance(parameter, Parameter):
            raise BuildError(f"{name!r} is not a parameter")
        return parameter

    def create_variable(self, *args: Any, **kwargs: Any) -> Variable:
        return self.main_program.current_block().create_var(*args, **kwargs)

    def create_variable_for_type_inference(
        self, dtype: Any, stop_gradient: bool = False
    ) -> Variable:
        """A variable named `<layer>.tmp_N`, for an op to write."""
        if mode.tracer:
            return mode.tracer.temporary(dtype)  # type: ignore[no-any-return]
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
        if mode.tracer:
            initializer(var, var.block)
            return
        self.startup_program.global_block().create_var(
            var.type, var.name, var.shape, var.dtype, persistable=True, initializer=initializer
        )

    def _activated(self, x: Variable, act: str | None, use_cudnn: bool | None) -> Variable:
        if act is None:
            return x
        if not isinstance(act, str):
            raise BuildTypeError(f"act must name an op, such as 'relu', but is {act!r}")
        out = self.create_variable_for_type_inference(x.dtype)
        self.append_op(act, {"X": x}, {"Out": out}, {"use_cudnn": use_cudnn or None})
        return out
