"""Each rule against XLA, on the values where NumPy's habits differ from it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fluidjax.numpy_tier import equations
from fluidjax.numpy_tier.eager import evaluate_now
from fluidjax.numpy_tier.kernels import Kernels, make_kernel
from fluidjax.numpy_tier.rules.table import frozen

EDGES = np.float32(
    [-np.inf, -3e9, -2.5, -1, -0.5, -0.0, 0, 0.3, 0.5, 1, 1.5, 7, 3e9, np.inf, np.nan]
)
INTS = np.int32([-(2**31), -7, -1, 0, 1, 2, 31, 32, 2**31 - 1])
IDS = np.int32([[3, -1], [0, 99], [3, 3]])
TIES = np.float32([[2, 1, 2, 0, 1, 2] * 4, [0, 5, 5, 3, 1, 4] * 4])
NHWC = ("NHWC", "HWIO", "NHWC")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def each(names, module=lax):
    return lambda *xs: [getattr(module, name)(*xs) for name in names.split()]


def pairs(x):
    return np.repeat(x, len(x)), np.tile(x, len(x))


def with_gradient(function):
    return lambda *xs: jax.value_and_grad(lambda xs: jnp.sum(function(*xs) ** 2))(xs)


def convolution(*settings, groups=1):
    return with_gradient(lambda x, k: lax.conv_general_dilated(x, k, *settings, NHWC, groups))


def pooling(start, operation):
    window = (1, 3, 2, 1), (1, 2, 1, 1), ((0, 0), (1, 2), (0, 1), (0, 0))
    return with_gradient(lambda x: lax.reduce_window(x, start, operation, *window).clip(-9))


def draws(seed):
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(seed), 5))
    bits = (
        jax.random.bits(first, (n,), kind)
        for n in (3, 40_000)
        for kind in ("uint8", "uint32", "uint64")
    )
    return (
        *bits,
        jax.random.key_data(second),
        jax.random.permutation(second, 50),
        jax.random.normal(second, (9_000,), "float32"),
    )


def loops(x, limits):
    def doubled(limit):
        return lax.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, 2 * c[1]), (0, x[0]))

    scanned = lax.scan(lambda total, row: (total + row, total), x[0], x, reverse=True)
    return jax.vmap(doubled)(limits), scanned, lax.switch(limits[-1], [jnp.sin, jnp.cos], x)


CASES = {
    "unary": (
        each("neg abs sign floor ceil round exp expm1 log log1p sqrt rsqrt cbrt tanh logistic"),
        EDGES,
    ),
    "angles": (each("sin cos tan asin acos atan sinh cosh asinh acosh atanh"), EDGES[2:-3]),
    "slopes": (with_gradient(lambda x: jnp.tanh(x) + lax.erf(x)), normal(9)),
    "searching": (lambda x, y: jnp.searchsorted(jnp.sort(x), y), normal(9), normal(4)),
    "special": (each("erf erfc erf_inv"), np.append(EDGES, np.linspace(-4, 4, 801, dtype="f"))),
    "binary": (each("add sub mul div max min atan2 eq ne lt le gt ge"), *pairs(EDGES)),
    "powers": (lambda x, y: [lax.pow(x, y), lax.rem(x, y), x**-3, x**2], *pairs(EDGES[2:-3])),
    "integers": (
        each(
            "div rem bitwise_and bitwise_xor shift_left shift_right_logical shift_right_arithmetic"
        ),
        *pairs(INTS),
    ),
    "casts": (
        lambda x: [
            x.astype(t) for t in "int8 uint8 int32 uint32 int64 bool float16 bfloat16".split()
        ],
        EDGES,
    ),
    "selection": (
        lambda x, y: [jnp.where(x > 0, x, 0), jnp.where(x > y, 2, y), lax.clamp(-y, x, y)],
        normal(3000),
        abs(normal(3001)[1:]),
    ),
    "shapes": (
        lambda x: [
            x[1:, ::-2, None],
            x[-1],
            jnp.tile(x.T, 2),
            lax.pad(x, x[0, 0], [(-1, 2, 1), (3, -2, 0)]),
        ],
        normal(5, 7),
    ),
    "slices": (
        lambda x, i: [lax.dynamic_slice(x, i, (2, 3)), lax.dynamic_update_slice(x, x[:2, :2], i)],
        normal(5, 7),
        IDS[1],
    ),
    "gathers": (
        lambda x, i: (
            [x.at[i].get(mode=m) for m in ("clip", "fill")]
            + [x[i, i], x[:, i], jnp.take_along_axis(x[:3], i, 1)]
        ),
        normal(5, 7),
        IDS,
    ),
    "scatters": (
        lambda x, i: [
            x.at[i].add(1),
            x.at[i].add(1, mode="clip"),
            x.at[:, i].max(0),
            x.at[i[1]].set(2),
        ],
        normal(5, 7),
        IDS,
    ),
    "sums": (
        lambda x: [x.sum(axes) for axes in (0, 1, 2, (0, 1), (0, 2), None)],
        abs(normal(3, 700, 5)),
    ),
    "reductions": (
        lambda x: [
            f(x, 0)
            for f in (jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.any, jnp.cumsum, lax.cummax)
        ],
        EDGES[::-1].reshape(3, 5),
    ),
    "sorting": (
        lambda x, y: [lax.top_k(x, 2), lax.top_k(x, 9), jnp.argsort(x), jnp.sort(y)],
        TIES,
        EDGES[::-1],
    ),
    "products": (
        with_gradient(lambda a, b: jnp.einsum("ibk,kjb->jbi", a, b)),
        normal(3, 2, 4),
        normal(4, 5, 2),
    ),
    "strided": (
        convolution((2, 1), ((1, 0), (2, 2)), None, (1, 2)),
        normal(2, 7, 6, 3),
        normal(3, 2, 3, 4),
    ),
    "grouped": (
        convolution((1, 2), "SAME", None, None, groups=2),
        normal(2, 5, 6, 4),
        normal(3, 3, 2, 6),
    ),
    "depthwise": (
        convolution((2, 2), "SAME", None, None, groups=4),
        normal(2, 5, 6, 4),
        normal(3, 3, 1, 4),
    ),
    "max pooling": (pooling(-np.inf, lax.max), normal(2, 7, 5, 3).round()),
    "sum pooling": (pooling(0.0, lax.add), normal(2, 7, 5, 3)),
    "random": (draws, np.uint32(2**31 + 7)),
    "loops": (loops, normal(4, 3), np.int32([0, 3, 7])),
}


def assert_same(actual, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype == np.float32:
            scale = np.median(np.abs(theirs[np.isfinite(theirs)]))
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-6 * scale)
        else:
            assert np.array_equal(ours, theirs) or ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("name", CASES)
def test_gives_what_xla_gives(name, monkeypatch):
    function, *arrays = CASES[name]
    monkeypatch.delattr(equations, "through_xla")
    with jax.enable_x64(True), np.errstate(all="ignore"):
        expected, arrays = jax.jit(function)(*arrays), list(map(frozen, arrays))
        assert_same(evaluate_now(lambda: function(*map(jnp.asarray, arrays))), expected)
        traced, _ = Kernels().run(lambda xs: (function(*xs), None), arrays)
        assert_same(traced, expected)


def test_a_primitive_with_no_rule_is_left_to_xla():
    matrix = normal(4, 4)
    inverse, _ = Kernels().run(lambda x: (jnp.linalg.inv(x), None), frozen(matrix))
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), rtol=1e-4)


def test_one_trace_serves_the_sizes_that_take_the_same_branches():
    def function(x):
        return x[1:, 0] * len(x.shape) if x.shape[0] == x.shape[1] else x[: x.shape[0] // 2].T, None

    square, oblong = (make_kernel(function, normal(*s), open_sizes=True) for s in [(3, 3), (11, 4)])
    np.testing.assert_array_equal(square(normal(5, 5))[0], normal(5, 5)[1:, 0] * 2)
    np.testing.assert_array_equal(oblong(normal(20, 7))[0], normal(20, 7)[:10].T)
    assert square(normal(5, 4)) is square(normal(1, 1)) is oblong(normal(6, 6)) is None


def test_no_open_size_outlives_its_trace():
    kept = []
    make_kernel(lambda x: (kept.append(x.shape[0]) or x, None), normal(7), open_sizes=True)
    assert kept[0] != 7


def test_only_what_is_writeable_is_overwritten():
    x = normal(9)
    kernel = make_kernel(lambda x: (jnp.exp(x) + 1, None), x, open_sizes=True)
    assert not np.shares_memory(kernel(frozen(x))[0], x)
    np.testing.assert_array_equal(x, normal(9))
    assert np.shares_memory(kernel(x)[0], x)
