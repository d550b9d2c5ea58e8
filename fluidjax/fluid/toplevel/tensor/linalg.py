"""Products, diagonals and the like."""

from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import bmm, dot
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "addmm", "bmm", "cross", "diag", "diagonal", "dist", "dot", "einsum", "inner", "kron", "matmul",
    "mm", "mv", "outer", "trace",
]  # fmt: skip

Name = str | None


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: Name = None,
) -> Any:
    return new_op("matmul_v2", {"X": x, "Y": y}, trans_x=transpose_x, trans_y=transpose_y)


def mm(input: Variable, mat2: Variable, name: Name = None) -> Any:
    return matmul(input, mat2)


def mv(x: Variable, vec: Variable, name: Name = None) -> Any:
    return matmul(x, vec)


def addmm(
    input: Variable,
    x: Variable,
    y: Variable,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: Name = None,
) -> Variable:
    return layers.addmm(input, x, y, alpha, beta, name)


def einsum(equation: str, *operands: Variable) -> Any:
    return new_op("einsum", {"Operands": list(operands)}, equation=equation.replace(" ", ""))


def inner(x: Variable, y: Variable, name: Name = None) -> Any:
    rest = "abcdefghi"[: len(y.shape) - 1]
    return einsum(f"...z,{rest}z->...{rest}", x, y)


def kron(x: Variable, y: Variable, name: Name = None) -> Variable:
    return layers.kron(x, y, name=name)


def outer(x: Variable, y: Variable, name: Name = None) -> Any:
    return matmul(layers.reshape(x, [-1, 1]), layers.reshape(y, [1, -1]))


def cross(x: Variable, y: Variable, axis: int | None = None, name: Name = None) -> Variable:
    return layers.cross(x, y, axis)


def dist(x: Variable, y: Variable, p: float = 2, name: Name = None) -> Variable:
    return layers.dist(x, y, p)


def diag(x: Variable, offset: int = 0, padding_value: float = 0, name: Name = None) -> Any:
    return new_op("diag_v2", {"X": x}, offset=offset, padding_value=float(padding_value))


def diagonal(
    x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None
) -> Any:
    return new_op("diagonal", {"Input": x}, offset=offset, axis1=axis1, axis2=axis2)


def trace(x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None) -> Any:
    return new_op("trace", {"Input": x}, offset=offset, axis1=axis1, axis2=axis2)
