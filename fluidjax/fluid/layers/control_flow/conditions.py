"""Comparisons, counters and printing: what loops and branches are steered with."""

from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer, apply, one_of

__all__ = [
    "Print", "equal", "greater_equal", "greater_than", "increment", "is_empty", "less_equal",
    "less_than", "not_equal",
]  # fmt: skip


def _test(type: str, cond: Variable | None, **arguments: Any) -> Variable:
    return apply(type, None, "Out:bool!", Out=cond, **arguments)


def less_than(
    x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None
) -> Variable:
    """`x < y`, written to `cond` if that is given."""
    return _test("less_than", cond, X=x, Y=y, force_cpu=force_cpu)


def less_equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    """`x <= y`, written to `cond` if that is given."""
    return _test("less_equal", cond, X=x, Y=y)


def greater_than(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    """`x > y`, written to `cond` if that is given."""
    return _test("greater_than", cond, X=x, Y=y)


def greater_equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    """`x >= y`, written to `cond` if that is given."""
    return _test("greater_equal", cond, X=x, Y=y)


def equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    """`x == y`, written to `cond` if that is given."""
    return _test("equal", cond, X=x, Y=y)


def not_equal(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    """`x != y`, written to `cond` if that is given."""
    return _test("not_equal", cond, X=x, Y=y)


def is_empty(x: Variable, cond: Variable | None = None) -> Variable:
    """Whether `x` has no elements."""
    return _test("is_empty", cond, X=x)


def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    """A counter of one element, advanced by `value`."""
    return apply("increment", X=x, Out=x if in_place else None, step=float(value))


def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """`input`, which is printed whenever it is computed."""
    one_of("print_phase", print_phase.lower(), "forward", "backward", "both")
    return Layer(f"print_{input.name}").op(
        "print",
        In=input,
        first_n=first_n,
        message=message or "",
        summarize=summarize,
        print_tensor_name=print_tensor_name,
        print_tensor_type=print_tensor_type,
        print_tensor_shape=print_tensor_shape,
        print_tensor_lod=print_tensor_lod,
        print_phase=print_phase.upper(),
    )
