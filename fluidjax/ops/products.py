"""Products of matrices and vectors."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.activations import relu
from fluidjax.ops.axes import as_matrix, versioned_rank
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.traits import Product
from fluidjax.ops.versions import FLUID, ZERO_DIM


@op("mul", inputs="X Y", rows=ROW_WISE, product=Product("X Y"))
def mul(x: Array, y: Array, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Array:
    product = jnp.matmul(as_matrix(x, x_num_col_dims), as_matrix(y, y_num_col_dims))
    return product.reshape(x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@op(
    "fc",
    inputs="Input W Bias?",
    rows=ROW_WISE,
    product=Product("Input W"),
    gradient=True,
    assumes={"padding_weights": False},
)
def fc(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
) -> Array:
    out = mul(x, w, x_num_col_dims=in_num_col_dims)
    out = out if bias is None else out + bias.ravel()
    return relu(out) if activation_type else out


def _transposed(x: Array, transpose: bool) -> Array:
    return jnp.swapaxes(x, -1, -2) if transpose and x.ndim > 1 else x


def _shares_y_between_rows(x: Array, y: Array, **attributes: Any) -> bool:
    transposed = attributes.get("transpose_x") or attributes.get("trans_x")
    return y.ndim <= 2 and x.ndim > (2 if transposed else 1)


@op("matmul", inputs="X Y", rows=RowWise(when=_shares_y_between_rows), product=Product("X Y"))
def matmul(
    x: Array,
    y: Array,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
    paddle_version: int = FLUID,
) -> Array:
    """A vector is a row on the left and a column on the right, before any transposition."""
    left = _transposed(x[None] if x.ndim == 1 else x, transpose_x)
    right = _transposed(y[:, None] if y.ndim == 1 else y, transpose_y)
    out = jnp.matmul(left, right) if head_number <= 1 else _by_heads(left, right, head_number)
    if alpha != 1:
        out = out * jnp.asarray(alpha).astype(out.dtype)
    vectors = [axis for axis, v in ((-2, x), (-1, y)) if v.ndim == 1 and out.shape[axis] == 1]
    out = out.squeeze(vectors)
    return versioned_rank(out, paddle_version)


def _by_heads(x: Array, y: Array, heads: int) -> Array:
    """Multiply each block of columns of `x` by its block of `y`, and set them side by side."""
    blocks = jnp.split(y, heads, -2 if x.shape[-1] == y.shape[-2] else -1)
    return jnp.concatenate(list(map(jnp.matmul, jnp.split(x, heads, -1), blocks)), -1)


@op("matmul_v2", inputs="X Y", rows=RowWise(when=_shares_y_between_rows), product=Product("X Y"))
def matmul_v2(
    x: Array, y: Array, *, trans_x: bool = False, trans_y: bool = False, paddle_version: int = FLUID
) -> Array:
    product = jnp.matmul(_transposed(x, trans_x), _transposed(y, trans_y))
    return versioned_rank(product, paddle_version)


@op("bmm", inputs="X Y", rows=RowWise("X Y"), product=Product("X Y"))
def bmm(x: Array, y: Array) -> Array:
    return jnp.einsum("bij,bjk->bik", x, y)


@op("mv", inputs="X Vec", rows=ROW_WISE, product=Product("X Vec"))
def mv(x: Array, vector: Array) -> Array:
    return jnp.matmul(x, vector)


@op("dot", inputs="X Y", rows=RowWise("X Y", when=lambda x, y, **_: x.ndim > 1), lod="")
def dot(x: Array, y: Array, *, paddle_version: int = FLUID) -> Array:
    if x.shape != y.shape:
        raise ValueError("both inputs must have the same shape")
    return jnp.sum(x * y, -1, x.dtype, keepdims=paddle_version < ZERO_DIM)


@op("addmm", inputs="Input X Y", lod="Out", product=Product("X Y"))
def addmm(addend: Array, x: Array, y: Array, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return beta * addend + alpha * jnp.matmul(x, y)


@op("multi_dot", inputs="X*", lod="Out", product=Product("X"))
def multi_dot(xs: list[Array], *, paddle_version: int = FLUID) -> Array:
    return versioned_rank(jnp.linalg.multi_dot(xs), paddle_version)


@op("kron", inputs="X Y")
def kron(x: Array, y: Array) -> Array:
    return jnp.kron(x, y)


@op("cross", inputs="X Y", lod="Out")
def cross(x: Array, y: Array, *, dim: int = 9) -> Array:
    """A `dim` of 9 stands for the first axis of length 3."""
    if dim == 9 and 3 in x.shape:
        dim = x.shape.index(3)
    if x.shape != y.shape or dim == 9 or x.shape[dim] != 3:
        raise ValueError("the inputs must have one shape, with a length of 3 along the axis")
    return jnp.cross(x, y, axis=dim)


@op(
    "einsum",
    inputs="Operands*",
    product=Product("Operands", when=lambda equation, **_: "," in equation),
)
def einsum(operands: list[Array], *, equation: str) -> Array:
    dtype = jnp.result_type(*operands)
    return jnp.einsum(equation, *operands).astype(dtype)


@op(
    "bilinear_tensor_product",
    inputs="X Y Weight Bias?",
    rows=RowWise("X Y"),
    product=Product("X Y Weight"),
)
def bilinear_tensor_product(x: Array, y: Array, weight: Array, bias: Array | None = None) -> Array:
    out = jnp.einsum("bi,kij,bj->bk", x, weight, y)
    return out if bias is None else out + bias


@op("fsp", inputs="X Y", rows=RowWise("X Y"), product=Product("X Y"))
def fsp(x: Array, y: Array) -> Array:
    return jnp.einsum("nahw,nbhw->nab", x, y) / (x.shape[2] * x.shape[3])


@op(
    "fusion_repeated_fc_relu",
    inputs="X W* Bias*",
    outputs="Out ReluOut*",
    rows=ROW_WISE,
    product=Product("W"),
    gradient=True,
)
def fusion_repeated_fc_relu(
    x: Array, weights: list[Array], biases: list[Array]
) -> tuple[Array, list[Array]]:
    layers = [x]
    for w, bias in zip(weights, biases, strict=True):
        layers.append(fc(layers[-1].astype(w.dtype), w, bias, activation_type="relu"))
    return layers[-1], layers[1:-1]


@op(
    "fusion_squared_mat_sub", inputs="X Y", outputs="Out SquaredX SquaredY SquaredXY", gradient=True
)
def fusion_squared_mat_sub(
    x: Array, y: Array, *, scalar: float = 1.0
) -> tuple[Array, Array, Array, Array]:
    x2, y2, xy2 = jnp.square(x), jnp.square(y), jnp.square(jnp.matmul(x, y))
    return scalar * (xy2 - x2 @ y2), x2, y2, xy2
