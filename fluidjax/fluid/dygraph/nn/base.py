"""What the layers here share."""

from typing import Any

from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import builder


class OpLayer(Layer):
    """A layer that appends ops under its own name, and may end with a bias and an activation."""

    def __init__(self, act: str | None, dtype: Any, name_scope: str | None = None) -> None:
        super().__init__(name_scope, dtype)
        self._act, self._ops = act, builder.Layer(self._full_name, self._full_name)

    def _parameter(self, attr: Any, shape: Any, initializer: Any = None) -> Any:
        return self.create_parameter(shape, attr, self._dtype, False, initializer)

    def _bias(self, attr: Any, shape: Any) -> Any:
        return self.create_parameter(shape, attr, self._dtype, is_bias=True)

    def _finish(self, out: Variable, bias: Variable | None = None, axis: int = 1) -> Variable:
        if bias is not None:
            out = self._ops.op("elementwise_add", X=out, Y=bias, axis=axis)
        return self._helper.append_activation(out, self._act)
