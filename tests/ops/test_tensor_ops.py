"""What recordings cannot show of the tensor ops: padding, bad input, and values that stay known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.errors import OpError
from fluidjax.ops import checks
from fluidjax.ops.calling import call
from fluidjax.ops.registry import definitions
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact
from fluidjax.values.ragged import values_of
from fluidjax.values.tensor_array import ListArray

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def run(type, inputs, attributes):
    """The first output of an op."""
    definition = definitions()[type]
    absent = [None] * (len(definition.inputs) - len(inputs))
    return call(definition, [*inputs, *absent], attributes)[0]


def is_ragged(value):
    return isinstance(value, Ragged)


def dirty(x):
    """`x` with spare sequences and rows, which hold NaN or an index out of range."""
    if not is_ragged(x):
        return x
    sizes = [size + 3 for size in x.sizes]
    padded = x.resized(sizes, [bound + 1 for bound in x.bounds], counted=True)
    padded.values[x.capacity :] = np.nan if is_inexact(x.values) else 999
    return padded


def with_gradient(type, inputs, attributes):
    def loss(inputs):
        with checks.collect() as collector:
            out = run(type, inputs, attributes)
        real = out.masked() if is_ragged(out) else out
        return jnp.sin(real.astype(np.float32)).sum(), (out, collector.result())

    gradients, (out, status) = jax.grad(loss, has_aux=True, allow_int=True)(inputs)
    return out, jax.tree.map(lambda g, x: g if is_inexact(x) else x, gradients, inputs), status


def real_parts(tree):
    leaves = jax.tree.leaves(jax.device_get(tree), is_leaf=is_ragged)
    return [(x.lod(), x.trimmed().values) if is_ragged(x) else ([], x) for x in leaves]


X, Y = Ragged.from_lengths(floats(5, 6), [2, 0, 3]), Ragged.from_lengths(floats(3, 6), [1, 2])
NESTED = Ragged.from_lengths(X.values, [[1, 2], [2, 0, 3]])
INDEX = Ragged.from_lengths(np.int32([4, 0, 4, 1]), [1, 3])

PADDED_CASES = [
    ("mean", [X], {}),
    *[(f"reduce_{name}", [X], {"dim": [0]}) for name in ("sum", "mean", "max", "min", "prod")],
    ("reduce_mean", [X], {"dim": [1]}),
    ("p_norm", [X], {"axis": 0}),
    ("logsumexp", [X], {"reduce_all": True}),
    ("clip_by_norm", [X], {"max_norm": 0.5}),
    ("isfinite", [X], {}),
    ("size", [X], {}),
    ("sum", [[X, floats(5, 6)]], {}),
    ("elementwise_div", [X, floats(6)], {}),
    ("elementwise_mul", [X, X.with_values(floats(5))], {"axis": 0}),
    ("elementwise_mul", [X, floats(5)], {"axis": 0}),
    ("matmul", [X, floats(2, 6)], {"transpose_y": True}),
    ("softmax", [X], {}),
    ("dropout", [X], {"rng": jax.random.key(0)}),
    ("top_k", [X], {"k": 2}),
    ("modified_huber_loss", [X, X.with_values(np.float32(X.values > 0))], {}),
    ("bce_loss", [X.with_values(np.abs(X.values)), X.with_values(np.float32(X.values > 0))], {}),
    ("reshape2", [X], {"shape": [-1, 5]}),
    ("flatten2", [X], {}),
    ("unsqueeze2", [X], {"axes": [1]}),
    ("slice", [X], {"axes": [1], "starts": [1], "ends": [3]}),
    ("concat", [[X, floats(5, 1)]], {"axis": 1}),
    ("concat", [[X, Y]], {}),
    ("concat", [[NESTED, NESTED]], {}),
    ("concat", [[Y, floats(2, 6), X]], {}),
    ("gather", [X, INDEX], {}),
    ("fill_constant_batch_size_like", [NESTED], {"shape": [-1, 2], "value": 1.0}),
]


@pytest.mark.parametrize(("type", "inputs", "attributes"), PADDED_CASES, ids=lambda x: f"{x}"[:20])
def test_padded_rows_compile_and_give_what_exact_rows_give(type, inputs, attributes):
    step = jax.jit(lambda inputs: with_gradient(type, inputs, attributes))
    *exact, _ = step(inputs)
    *padded, status = step(jax.tree.map(dirty, inputs, is_leaf=is_ragged))
    assert not status[0], "a check failed"
    for (lod, want), (padded_lod, got) in zip(real_parts(exact), real_parts(padded), strict=True):
        assert padded_lod == lod
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, equal_nan=False, strict=True)


def test_padding_does_not_reach_the_gradient_of_a_scale_given_as_a_tensor():
    def total(factor, x):
        return run("scale", [x], {"scale": factor}).masked().sum()

    gradient = jax.jit(jax.grad(total))(jnp.float32(2), dirty(X))
    np.testing.assert_allclose(gradient, X.values.sum(), rtol=1e-5)


TABLE, BAD = floats(3, 3), np.int32([0, 1, 3])
ITEM = {"axes": [0], "ends": [0], "decrease_axis": [0]}


@pytest.mark.parametrize(
    ("type", "inputs", "attributes", "message"),
    [
        ("gather", [TABLE, BAD], {}, "index 3 is outside"),
        ("gather", [TABLE, -BAD[:2]], {}, "index -1 is outside"),
        ("gather", [dirty(Y), BAD], {}, r"index 3 is outside the range \[0, 3\)"),
        ("gather", [TABLE, BAD], {"axis": 1}, "index 3 is outside"),
        ("gather_nd", [TABLE, BAD[1:]], {}, "index 3 is outside"),
        ("index_select", [TABLE, BAD], {}, "index 3 is outside"),
        ("index_sample", [TABLE, BAD[:, None]], {}, "index 3 is outside"),
        ("take_along_axis", [TABLE, BAD[None]], {"axis": 0}, "index 3 is outside"),
        ("scatter", [TABLE, BAD, TABLE], {}, "index 3 is outside"),
        ("scatter_nd_add", [TABLE, BAD[:, None], TABLE], {}, "index 3 is outside"),
        ("index_put", [TABLE, [BAD], TABLE], {}, "index 3 is outside"),
        ("multiplex", [BAD, [TABLE] * 3], {}, "index 3 is outside"),
        ("one_hot_v2", [BAD], {"depth": 3}, "class 3 is outside"),
        ("elementwise_floordiv", [BAD, BAD], {}, "division by zero"),
        ("reshape2", [dirty(X)], {"shape": [-1, 4]}, "30 elements do not make whole rows of 4"),
        ("dropout", [TABLE], {"rng": jax.random.key(0), "dropout_prob": 1.5}, "between 0 and 1"),
        ("inverse", [np.zeros((2, 2), np.float32)], {}, "singular"),
        ("cholesky", [-np.eye(2, dtype=np.float32)], {}, "not positive definite"),
    ],
)
def test_bad_values_are_reported_under_jit(type, inputs, attributes, message):
    messages = []

    @jax.jit
    def status(inputs):
        with checks.collect() as collector:
            run(type, inputs, attributes)
        messages.extend(collector.messages)
        return collector.result()

    with pytest.raises(OpError, match=message):
        checks.raise_if_failed(status(inputs), messages)


@pytest.mark.parametrize(
    ("type", "inputs", "attributes", "message"),
    [
        ("reshape2", [TABLE], {"shape": [2, -1]}, "cannot reshape"),
        ("elementwise_add", [TABLE, floats(2)], {}, r"broadcast.*\(3, ?3\).*\(2,\)"),
        ("elementwise_add", [TABLE, floats(3)], {"axis": 2}, "does not fit"),
        ("sum", [[TABLE, floats(3)]], {}, "same shape"),
        ("split", [TABLE], {"num": 2}, "cannot split"),
        ("reduce_sum", [TABLE], {"dim": [2]}, "axis 2 is out of range"),
        ("top_k", [TABLE], {"k": 4}, "top 4 of 3"),
        ("fill_constant", [], {"shape": [-1, 2]}, "negative size"),
        ("slice", [TABLE], {**ITEM, "starts": [1], "ends": [3]}, "has 2 entries"),
        ("segment_pool", [TABLE, BAD[:2]], {}, "one id for each of 3 rows"),
    ],
)
def test_bad_shapes_raise(type, inputs, attributes, message):
    with pytest.raises(ValueError, match=message):
        run(type, inputs, attributes)


@pytest.mark.parametrize(("ids", "message"), [([0, 2, 1], "from 2 to 1"), ([-1, 0, 0], "negative")])
def test_segment_ids_must_be_sorted_and_not_negative(ids, message):
    with pytest.raises(OpError, match=message):
        run("segment_pool", [TABLE, np.int32(ids)], {})


def test_shape_arithmetic_stays_known_under_jit():
    @jax.jit
    def merge_rows(x):
        rows = run("slice", [run("shape", [x], {})], {"axes": [0], "starts": [0], "ends": [2]})
        rest = run("fill_constant", [], {"shape": [1], "dtype": 2, "value": -1.0})
        shape = run("concat", [[run("reduce_prod", [rows], {}), rest]], {})
        return run("reshape2", [x], {"shape": shape.tolist()})

    assert merge_rows(floats(2, 3, 4)).shape == (6, 4)


@pytest.mark.parametrize("i", [0, 2, -1])
def test_indexing_takes_a_traced_position(i):
    row = jax.jit(lambda i: run("slice", [TABLE], {"starts": [i], **ITEM}))(i)
    np.testing.assert_array_equal(row, TABLE[i])
    written = {"axes": [0], "ends": [0], "decrease_axes": [0], "values": [7.0], "shape": [1]}
    expected = TABLE.copy()
    expected[i] = 7
    out = jax.jit(lambda i: run("set_value", [TABLE], {"starts": [i], **written}))(i)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("stacked", [False, True])
def test_sum_adds_tensor_arrays_item_by_item(stacked):
    short, long = ListArray((TABLE,)), ListArray((TABLE, 3 * TABLE))
    total = run("sum", [[short.stacked(1) if stacked else short, None, long]], {})
    np.testing.assert_allclose([values_of(x) for x in total.unstacked()], [2 * TABLE, 3 * TABLE])
