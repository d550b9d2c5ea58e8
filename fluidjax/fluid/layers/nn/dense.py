"""Fully connected layers, embeddings, and what usually follows them."""

import math
from collections.abc import Sequence
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layers.builder import Layer, apply, frozen, scalar

__all__ = [
    "autoincreased_step_counter", "bilinear_tensor_product", "dropout", "embedding", "fc",
    "log_softmax", "one_hot", "softmax",
]  # fmt: skip


def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """act(sum of input @ weight + bias), over all but the first `num_flatten_dims` axes."""
    layer = Layer("fc", name, input=input, param_attr=param_attr, bias_attr=bias_attr, act=act)
    dtype, kept, products = layer.input_dtype(), num_flatten_dims, []
    for x, attr in layer.iter_inputs_and_params():
        kept = len(x.shape) - 1 if kept == -1 else kept
        # As in Fluid, two unknown sizes pass for ones: networks pool a picture down to a pixel.
        if math.prod(x.shape[kept:]) < 0 or not 0 < kept < len(x.shape):
            raise BuildError(
                f"fc needs known sizes from axis {kept} on, but {x.name!r} has the shape {x.shape}"
            )
        weight = layer.create_parameter(attr, [math.prod(x.shape[kept:]), size], dtype)
        products.append(layer.op("mul", X=x, Y=weight, x_num_col_dims=kept))
    total = products[0] if len(products) == 1 else layer.op("sum", X=products)
    return layer.append_activation(layer.append_bias_op(total, kept))


def look_up(
    type: str,
    input: Variable,
    size: Sequence[int],
    is_sparse: bool,
    is_distributed: bool,
    padding_idx: int | None,
    param_attr: Any,
    dtype: Any,
) -> Variable:
    layer = Layer("embedding")
    table = layer.create_parameter(param_attr, size, dtype)
    attrs = table_attributes(size, is_sparse, is_distributed, padding_idx)
    return layer.op(type, W=table, Ids=input, **attrs)


def table_attributes(
    size: Sequence[int], is_sparse: bool, is_distributed: bool, padding_idx: int | None
) -> dict[str, Any]:
    if padding_idx is not None and padding_idx < 0:
        padding_idx += size[0]
    attrs = {"is_sparse": is_sparse, "is_distributed": is_distributed, "padding_idx": padding_idx}
    return attrs | {"remote_prefetch": is_sparse and not is_distributed}


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The row of a learnt table for each id, in place of the ids' last axis, of size 1."""
    return look_up("lookup_table", **locals())


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """For each id, `depth` zeros with a one at the id, in place of the last axis, of size 1."""
    size = scalar(depth, "depth", "depth_tensor")
    return frozen(apply("one_hot", X=input, allow_out_of_range=allow_out_of_range, **size))


def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Variable:
    """x @ weight[k] @ y + bias[k] for each pair of rows, and each k up to `size`."""
    layer = Layer("bilinear_tensor_product", name, act=act)
    weight = layer.create_parameter(param_attr, [size, x.shape[1], y.shape[1]], x.dtype)
    bias = layer.create_parameter(bias_attr, [1, size], x.dtype, is_bias=True)
    out = layer.op("bilinear_tensor_product", X=x, Y=y, Weight=weight, Bias=bias)
    return layer.append_activation(out)


def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """exp(input), scaled to sum to 1 along an axis."""
    return apply("softmax", name, X=input, axis=axis, use_cudnn=use_cudnn)


def log_softmax(
    input: Variable, axis: int | None = None, dtype: Any = None, name: str | None = None
) -> Variable:
    """log(softmax(input)), computed in `dtype` if that is given."""
    layer = Layer("log_softmax", name)
    if dtype is not None:
        out = layer.temporary(dtype)
        input = layer.op("cast", X=input, Out=out, in_dtype=input.dtype, out_dtype=out.dtype)
    return layer.op("log", X=layer.op("softmax", X=input, axis=axis))


def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zero elements at random in training, and make up for that in testing or at once.

    In dygraph mode `is_test` is ignored: it is a test after any layer's `eval`, and in `no_grad`.
    """
    is_test = mode.tracer.is_test if mode.tracer else is_test
    return drop_out(Layer("dropout", name), x, dropout_prob, is_test, seed, dropout_implementation)


def drop_out(
    layer: Layer, x: Variable, share: float, is_test: bool, seed: int | None, implementation: str
) -> Variable:
    seed = seed or layer.main_program.random_seed or seed
    attrs = {"dropout_prob": share, "dropout_implementation": implementation}
    attrs |= {"is_test": is_test, "seed": seed, "fix_seed": seed is not None}
    return layer.op("dropout", "Out Mask:uint8!", X=x, **attrs)


def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Variable:
    """A persistable count that grows by `step` at the start of each run."""
    layer = Layer("global_step_counter")
    counter, is_new = layer.create_or_get_global_variable(
        counter_name or "@STEP_COUNTER@", True, shape=[1], dtype="int64", belong_to_optimizer=True
    )
    if is_new:
        layer.set_variable_initializer(counter, Constant(begin - 1, force_cpu=True))
        counter.block._prepend_op("increment", {"X": counter}, {"Out": counter}, {"step": step})
    return frozen(counter)
