"""What layers that call `core.ops` themselves finish with."""

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import apply


def _append_activation_in_dygraph(
    input: Variable,
    act: str | None = None,
    use_cudnn: bool | None = None,
    use_mkldnn: bool | None = None,
) -> Variable:
    return input if act is None else apply(act, X=input)


def _append_bias_in_dygraph(
    input: Variable, bias: Variable | None = None, axis: int = 1
) -> Variable:
    return input if bias is None else apply("elementwise_add", X=input, Y=bias, axis=axis)
