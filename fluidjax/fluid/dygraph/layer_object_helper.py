"""LayerObjectHelper: the `_helper` of a `Layer`, which is handed what a LayerHelper looks up."""

from collections.abc import Iterator
from typing import Any

from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.fluid.layer_helper_base import LayerHelperBase


class LayerObjectHelper(LayerHelperBase):
    def __init__(self, name: str) -> None:
        super().__init__(name, layer_type=name)

    def _for_call(self, inputs: Any, param_attr: Any = None) -> LayerHelper:
        variables = [] if inputs is None else list(map(self.to_variable, listed(inputs)))
        return LayerHelper(self.layer_type, name=self.name, input=variables, param_attr=param_attr)

    def input_dtype(self, inputs_in: Any) -> VarType | None:
        return self._for_call(inputs_in).input_dtype()

    def iter_inputs_and_params(
        self, inputs_in: Any, param_attr_in: Any = None
    ) -> Iterator[tuple[Variable, Any]]:
        return self._for_call(inputs_in, param_attr_in).iter_inputs_and_params()

    def append_activation(
        self,
        input_var: Variable,
        act: str | None = None,
        use_cudnn: bool | None = None,
        use_mkl_dnn: bool | None = None,
    ) -> Variable:
        return self._activated(input_var, act, use_cudnn)
