"""Fluid's initializers, under the names and with the arguments of Paddle 2."""

from typing import Any

import numpy as np

from fluidjax.fluid import initializer as fluid
from fluidjax.fluid import missing
from fluidjax.fluid.layers.builder import one_of

Name = str | None
Bilinear = fluid.Bilinear
__getattr__ = missing.explainer(__name__, "paddle.nn.initializer")


class Constant(fluid.ConstantInitializer):
    def __init__(self, value: float = 0.0) -> None:
        super().__init__(value)


class Assign(fluid.NumpyArrayInitializer):
    def __init__(self, value: Any, name: Name = None) -> None:
        super().__init__(np.asarray(value))


class Uniform(fluid.UniformInitializer):
    def __init__(self, low: float = -1.0, high: float = 1.0, name: Name = None) -> None:
        super().__init__(low, high)


class Normal(fluid.NormalInitializer):
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: Name = None) -> None:
        super().__init__(mean, std)


class TruncatedNormal(fluid.TruncatedNormalInitializer):
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: Name = None) -> None:
        super().__init__(mean, std)


class XavierUniform(fluid.XavierInitializer):
    def __init__(self, fan_in: Any = None, fan_out: Any = None, name: Name = None) -> None:
        super().__init__(True, fan_in, fan_out)


class XavierNormal(fluid.XavierInitializer):
    def __init__(self, fan_in: Any = None, fan_out: Any = None, name: Name = None) -> None:
        super().__init__(False, fan_in, fan_out)


class _Kaiming(fluid.MSRAInitializer):
    def __init__(
        self, fan_in: Any = None, negative_slope: float = 0.0, nonlinearity: str = "relu"
    ) -> None:
        super().__init__(isinstance(self, KaimingUniform), fan_in)
        squares = {"relu": 2, "leaky_relu": 2 / (1 + negative_slope**2)}
        squares |= {"tanh": 25 / 9, "selu": 9 / 16, "sigmoid": 1, "linear": 1}
        squares |= {f"conv{n}d{kind}": 1 for n in "123" for kind in ("", "_transpose")}
        one_of("nonlinearity", nonlinearity, *squares)
        self._squared_gain = squares[nonlinearity]


class KaimingUniform(_Kaiming):
    pass


class KaimingNormal(_Kaiming):
    pass
