"""Fully connected layers, embeddings, and what usually follows them."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.nn.base import OpLayer
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.nn.dense import drop_out, table_attributes

__all__ = ["BilinearTensorProduct", "Dropout", "Embedding", "GRUUnit", "Linear", "PRelu"]


class Linear(OpLayer):
    """act(input @ weight + bias), over the last axis."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        self.weight = self._parameter(param_attr, [input_dim, output_dim])
        self.bias = self._bias(bias_attr, [output_dim])

    def forward(self, input: Variable) -> Variable:
        product = self._ops.op("matmul", X=input, Y=self.weight)
        return self._finish(product, self.bias, len(input.shape) - 1)


class BilinearTensorProduct(OpLayer):
    """x @ weight[k] @ y + bias[k] for each pair of rows, and each k up to `output_dim`."""

    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(act, dtype)
        self.weight = self._parameter(param_attr, [output_dim, input1_dim, input2_dim])
        self.bias = self._bias(bias_attr, [1, output_dim])

    def forward(self, x: Variable, y: Variable) -> Variable:
        weights = {"Weight": self.weight, "Bias": self.bias}
        return self._finish(self._ops.op("bilinear_tensor_product", X=x, Y=y, **weights))


class Embedding(OpLayer):
    """The row of a learnt table for each id, in a new last axis."""

    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(None, dtype)
        self._size, self._attrs = (
            size,
            table_attributes(size, is_sparse, is_distributed, padding_idx),
        )
        self.weight = self._parameter(param_attr, size)

    def forward(self, input: Variable) -> Variable:
        return self._ops.op("lookup_table_v2", W=self.weight, Ids=input, **self._attrs)


class GRUUnit(OpLayer):
    """One step of a GRU a third as wide as `size`. As in Fluid, `origin_mode` has no effect."""

    def __init__(
        self,
        size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(None, dtype)
        names, width = ["identity", "sigmoid", "tanh", "relu"], size // 3
        one_of("activation", activation, *names)
        one_of("gate_activation", gate_activation, *names)
        self.activation, self.gate_activation = map(names.index, (activation, gate_activation))
        self.weight = self._parameter(param_attr, [width, 3 * width])
        self.bias = self._bias(bias_attr, [1, 3 * width])

    def forward(self, input: Variable, hidden: Variable) -> tuple[Variable, ...]:
        """The new state, the reset old one, and the gates."""
        inputs = {"Input": input, "HiddenPrev": hidden, "Weight": self.weight, "Bias": self.bias}
        attrs = {"activation": self.activation, "gate_activation": self.gate_activation}
        return self._ops.ops("gru_unit", "Gate ResetHiddenPrev Hidden", **inputs, **attrs)[::-1]


class PRelu(OpLayer):
    """`leaky_relu` with learnt slopes: one for "all", or one per "channel" or "element"."""

    def __init__(
        self,
        mode: str,
        channel: int | None = None,
        input_shape: Sequence[int] | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(None, dtype, "prelu")
        shapes = {
            "all": [1],
            "channel": channel and [1, channel, 1, 1],
            "element": input_shape and [1, *input_shape[1:]],
        }
        one_of("mode", mode, *shapes)
        if not shapes[mode]:
            raise BuildError(
                "PRelu needs `channel` for mode='channel', `input_shape` for 'element'"
            )
        self._mode = mode
        self.weight = self._parameter(param_attr, shapes[mode], Constant(1.0))

    def forward(self, input: Variable) -> Variable:
        return self._ops.op("prelu", X=input, Alpha=self.weight, mode=self._mode)


class Dropout(OpLayer):
    """Zeroes elements at random while the layer is `training`; in a program, unless `is_test`."""

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__(None, "float32")
        kinds = "downgrade_in_infer", "upscale_in_train"
        one_of("dropout_implementation", dropout_implementation, *kinds)
        if not 0 <= p <= 1:
            raise BuildError(f"p is a probability, so it cannot be {p}")
        self._dropout_prob, self._seed, self._is_test = p, seed, is_test
        self._dropout_implementation = dropout_implementation

    def forward(self, input: Variable) -> Variable:
        is_test = not self.training if mode.tracer else self._is_test
        how = self._dropout_prob, is_test, self._seed, self._dropout_implementation
        return drop_out(self._ops, input, *how)
