"""Dense layers, embeddings, learnt slopes and dropout."""

from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.toplevel.nn import functional as F
from fluidjax.fluid.toplevel.nn.layer.containers import Layer

__all__ = ["Dropout", "Dropout2D", "Embedding", "Linear", "PReLU"]

Name = str | None


class Linear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: Name = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Variable) -> Any:
        return F.linear(input, self.weight, self.bias)


class Embedding(Layer):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: Any = None,
        name: Name = None,
    ) -> None:
        super().__init__()
        self._padding_idx, self._sparse = padding_idx, sparse
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)

    def forward(self, x: Variable) -> Variable:
        return F.embedding(x, self.weight, self._padding_idx, self._sparse)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: Name = None,
    ) -> None:
        super().__init__()
        self._data_format, start = data_format, Constant(init)
        self._weight = self.create_parameter([num_parameters], weight_attr, None, False, start)

    def forward(self, x: Variable) -> Any:
        return F.prelu(x, self._weight, self._data_format)


class Dropout(Layer):
    def __init__(
        self, p: float = 0.5, axis: Any = None, mode: str = "upscale_in_train", name: Name = None
    ) -> None:
        super().__init__()
        self.p, self.axis, self.mode = p, axis, mode

    def forward(self, input: Variable) -> Any:
        return F.dropout(input, self.p, self.axis, self.training, self.mode)


class Dropout2D(Dropout):
    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: Name = None) -> None:
        super().__init__(p, [0, data_format.index("C")])
