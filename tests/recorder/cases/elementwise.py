"""Arithmetic and comparisons of several tensors."""

import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case

DIVIDENDS, DIVISORS = np.int64([7, -7, 7, -7, 6, 0]), np.int64([2, 2, -2, -2, -3, 5])


@case
def broadcasting(draw):
    for name in ["add", "sub", "mul", "div", "pow", "max", "min"]:
        x, y = draw.sequences([1, 2], 3, 2, low=0.5, high=2), draw.floats(3, low=0.5, high=2)
        yield Op("elementwise_" + name, X=x, Y=y, axis=draw.choice(0, 1), grad="X Y")
    rows = draw.sequences([2, 1], 4)
    yield Op("elementwise_mul", X=rows, Y=draw.sequences([2, 1]), axis=0, grad="X Y")
    yield Op("elementwise_mul", X=rows, Y=draw.floats(3), axis=0, grad="X Y")
    yield Op("elementwise_add", X=draw.floats(3, 4), Y=rows, grad="X Y")
    yield Op("elementwise_add", X=draw.floats(2, 1, 4), Y=rows)
    yield Op("elementwise_sub", X=draw.floats(3), Y=draw.floats(2, 3, 2), axis=1, grad="X Y")
    yield Op("elementwise_sub", X=draw.floats(), Y=draw.floats(2), grad="X Y", paddle=PADDLE_2)
    yield Op("elementwise_mul", X=draw.sparse(5, 3, 2), Y=draw.floats(1))
    yield Op("minus", X=rows, Y=rows.array * 3, grad="X Y")
    yield Op("grad_add", X=rows.array, Y=rows.array * 3, paddle=PADDLE_2)


@case
def integers(draw):
    for paddle in [FLUID, PADDLE_2]:
        for name in ["div", "floordiv", "mod"]:
            yield Op("elementwise_" + name, X=DIVIDENDS, Y=DIVISORS, paddle=paddle)
    yield Op("elementwise_mod", X=np.float32(DIVIDENDS), Y=np.float32(DIVISORS))
    yield Op("elementwise_pow", X=np.int64([2, -3, 2, -1, 1]), Y=np.int64([5, 3, -1, -3, -2]))
    for name in ["and", "or", "xor"]:
        yield Op("bitwise_" + name, X=DIVIDENDS, Y=DIVISORS, paddle=PADDLE_2)
        yield Op("logical_" + name, X=draw.bools(2, 3), Y=draw.bools(2, 3))
    yield Op("bitwise_not", X=DIVIDENDS, paddle=PADDLE_2)
    yield Op("logical_not", X=draw.ragged(draw.bools(3, 1), [2, 1]))
    yield Op("logical_and", X=DIVIDENDS, Y=DIVISORS[:2, None], paddle=PADDLE_2)


@case
def ties(draw):
    x, y = np.float32([0, 1, 2, 0, 1e-9]), np.float32([0, 2, 1, 3, 0])
    for name in ["elementwise_max", "elementwise_min"]:
        yield Op(name, X=x, Y=y, grad="X Y")
    for name in ["less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal"]:
        yield Op(name, X=x, Y=y)
    yield Op("elementwise_heaviside", X=x - 1, Y=y, grad="X Y", paddle=PADDLE_2)
    x, y = np.float32([0, 1, np.nan, 4, np.inf]), np.float32([0, 2, 1, np.nan, np.inf])
    for name in ["elementwise_fmax", "elementwise_fmin"]:
        yield Op(name, X=x, Y=y, grad="X Y", paddle=PADDLE_2)
    yield Op("equal", X=x, Y=y, paddle=PADDLE_2)
    for name in ["isfinite", "isinf", "isnan"]:
        yield Op(name, X=draw.ragged(x[:3], [1, 2]))


@case
def closeness(draw):
    x = draw.floats(2, 3)
    yield Op("equal_reduce", X=x, Y=x)
    yield Op("equal_all", X=x, Y=x, paddle=PADDLE_2)
    yield Op("equal_all", X=x, Y=x[0], paddle=PADDLE_2)
    yield Op("allclose", Input=x, Other=x + 0.01, atol_=0.1)
    yield Op("allclose", Input=x, Other=x + 0.01, atol_="1e-3", paddle=PADDLE_2)
    yield Op("isclose", Input=x, Other=x + 0.1, rtol_="0.2", paddle=PADDLE_2)


@case
def several(draw):
    x, y, rows = draw.floats(3, 2), draw.floats(3, 2), draw.sequences([2, 1], 2)
    yield Op("sum", X=[rows, x, rows], grad="X")
    yield Op("sum", X=[x, rows])
    yield Op("sum", X=[x, draw.sparse(3, 4, 2)])
    yield Op("sum", X=[draw.sparse(9, 3, 2), draw.sparse(9, 2, 2)])
    yield Op("merge_selected_rows", X=draw.sparse(4, 6, 2))
    yield Op("get_tensor_from_selected_rows", X=draw.sparse(4, 6, 2))
    yield Op("atan2", X1=x, X2=y, grad="X1 X2", paddle=PADDLE_2)
    yield Op("nextafter", x=x, y=y, rtol=0, atol=0, paddle=PADDLE_2)
    yield Op("lerp", X=x, Y=y, Weight=draw.floats(2), grad="X Y", paddle=PADDLE_2)
    fused = {"X": x, "Y": y[0], "save_intermediate_out": True, "grad": "X Y", "scale": 0.5}
    yield Op("fused_elemwise_activation", functor_list=["elementwise_mul", "scale"], **fused)
    functors = ["relu", "elementwise_add"]
    yield Op("fused_elemwise_add_activation", functor_list=functors, paddle=PADDLE_2, **fused)


@case
def second_order(draw):
    x, y = draw.floats(2, 3, low=0.5, high=2), draw.floats(3, low=0.5, high=2)
    for name in ["relu", "leaky_relu", "elu", "square"]:
        yield Op(name, X=x - 1.25, grad="X", double=True)
    yield Op("sqrt", X=x, grad="X", double=True)
    yield Op("reshape2", X=x, shape=[-1], grad="X", double=True)
    yield Op("reduce_mean", X=x, dim=[1], grad="X", double=True)
    yield Op("mul", X=x, Y=draw.floats(3, 2), grad="X Y", double=True)
    for name in ["add", "sub", "mul", "div"]:
        yield Op("elementwise_" + name, X=x, Y=y, grad="X Y", double=True)
