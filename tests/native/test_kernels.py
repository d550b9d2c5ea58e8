"""Each kernel against XLA's own result, over odd sizes and with values that are not finite."""

import concurrent.futures
import os
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jax import lax

from fluidjax.native import launch, layers, machine, rows, substitutes, threads
from fluidjax.native.contraction import Window
from fluidjax.native.epilogue import Epilogue
from fluidjax.native.rewriting import with_kernels
from fluidjax.native.substitutes import Convolution, MaxPool, Product
from fluidjax.numpy_tier.rules.random import random_bits, random_wrap

examples = settings(
    max_examples=int(os.environ.get("KERNEL_EXAMPLES", 20)), deadline=None, derandomize=True
)
sizes = st.sampled_from([1, 2, 3, 5, 7, 8, 15, 16, 17, 33, 49, 65, 130])


def normal(*shape, spoilt=False):
    rng = np.random.default_rng(shape)
    x = rng.standard_normal(shape, "float32")
    if spoilt and x.size:
        x.flat[rng.integers(x.size)] = np.nan
    return x


def assert_close(actual, expected, tolerance=2e-6):
    expected = np.asarray(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True)


def assert_stands_in(kernel, *arrays):
    assert_close(kernel.run(*arrays)[0], jax.jit(kernel.reference)(*arrays)[0])


@examples
@given(st.data(), st.booleans())
def test_products_in_any_order_of_axes(data, spoilt):
    counts = [data.draw(st.integers(low, 2)) for low in (0, 1, 1, 1)]
    labels = iter(range(8))
    batch, left, right, summed = ([next(labels) for _ in range(n)] for n in counts)
    size = {label: data.draw(st.sampled_from([2, 3, 7])) for label in range(8)}
    size |= {group[0]: data.draw(sizes.filter(lambda n: n > 1)) for group in (left, right, summed)}
    a, b, out = (
        tuple(data.draw(st.permutations(batch + x + y)))
        for x, y in ((left, summed), (summed, right), (left, right))
    )
    shapes = [tuple(size[label] for label in labels) for labels in (a, b, out)]
    assert_stands_in(
        Product(a, b, out, shapes[2]), normal(*shapes[0], spoilt=spoilt), normal(*shapes[1])
    )


@pytest.mark.parametrize(("m", "k", "n"), [(700, 9, 40), (9, 2500, 200), (350, 800, 70)])
@pytest.mark.parametrize("order", "CF")
def test_products_of_several_blocks(m, k, n, order):
    a, b = normal(m, k), np.asarray(normal(k, n), order=order)
    (y,) = Product((0, 1), (1, 2), (0, 2), (m, n)).run(a, b)
    assert_close(y, (a.astype(float) @ b).astype("f"))


@st.composite
def windows(draw, rank=2):
    def each(values):
        return tuple(draw(values) for _ in range(rank))

    pairs = st.tuples(st.integers(0, 3), st.integers(0, 3))
    return Window(
        each(st.integers(1, 4)), each(st.integers(1, 3)), each(st.integers(1, 2)), each(pairs)
    )


@examples
@given(st.data(), st.integers(1, 3), st.booleans(), st.booleans())
def test_convolutions_and_their_transposes(data, rank, transposed, spoilt):
    window, groups = data.draw(windows(rank)), data.draw(st.sampled_from([1, 1, 2, 17]))
    holes, ones = (window.strides if transposed else (1,) * rank), (1,) * rank
    window = window._replace(strides=ones, dilations=ones) if transposed else window
    crop = data.draw(st.integers(0, 2))
    window = window._replace(padding=tuple((a - crop, b - crop) for a, b in window.padding))
    inputs, outputs = (1, 1) if groups == 17 else (data.draw(sizes), data.draw(sizes))
    image = [data.draw(st.integers(3, 12 - 2 * rank)) for _ in range(rank)]
    assume(min(window.positions([(n - 1) * h + 1 for n, h in zip(image, holes, strict=True)])) > 0)
    specs = [tuple(data.draw(st.permutations(range(rank + 2)))) for _ in range(3)]
    shapes = (
        (data.draw(st.integers(1, 3)), inputs * groups, *image),
        (outputs * groups, inputs, *window.sizes),
    )
    x, weights = (
        normal(*np.take(shape, np.argsort(spec)).tolist(), spoilt=spoilt and shape is shapes[0])
        for shape, spec in zip(shapes, specs, strict=False)
    )
    numbers = lax.ConvDimensionNumbers(*specs)
    assert_stands_in(
        Convolution(window.strides, window.padding, holes, window.dilations, numbers, groups),
        x,
        weights,
    )


@examples
@given(windows(), sizes, st.integers(4, 17), st.integers(0, 2), st.booleans())
def test_max_pooling(window, channels, side, batch, spoilt):
    x = normal(batch, side, side + 3, channels, spoilt=spoilt)
    # XLA's own sometimes loses a NaN.
    padded = np.pad(x, [(0, 0), *window.padding, (0, 0)], constant_values=-np.inf)
    cells = np.lib.stride_tricks.sliding_window_view(padded, window.sizes, (1, 2))
    expected = cells[:, :: window.strides[0], :: window.strides[1]].max((4, 5))
    np.testing.assert_array_equal(MaxPool(window._replace(dilations=(1, 1))).run(x)[0], expected)


ACTIVATIONS = {
    ("leaky_relu", 0.1): lambda x: jax.nn.leaky_relu(x, 0.1),
    ("hard_sigmoid", 1 / 6, 0.5): jax.nn.hard_sigmoid,
    ("hard_swish", 3, 6, 1 / 6): jax.nn.hard_swish,
    ("sigmoid",): jax.nn.sigmoid,
    ("swish", 1.0): jax.nn.silu,
    ("gelu",): lambda x: jax.nn.gelu(x, False),
    ("gelu_by_tanh",): jax.nn.gelu,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    x = np.float32([*np.linspace(-20, 20, 4001), -1e4, -100, 100, 1e4, np.inf, np.nan])
    layer = layers.Depthwise((1, 1), (1, 1), ((0, 0), (0, 0)), Epilogue().activated(*activation))
    (y,) = layer.run(x.reshape(1, 1, 1, -1), np.ones((1, 1, x.size), "f"))
    np.testing.assert_allclose(y.ravel(), ACTIVATIONS[activation](x), rtol=2e-6, atol=1e-6)


@examples
@given(sizes, sizes, st.booleans())
def test_reductions(height, width, spoilt):
    x, scale = 10 * normal(height, width, spoilt=spoilt), normal(width)
    with np.errstate(invalid="ignore"):
        wide = x.astype(float)
        weights, centred = (
            np.exp(wide - wide.max(1, keepdims=True)),
            wide - wide.mean(1, keepdims=True),
        )
    assert_close(rows.Softmax(64).run(x)[0], np.float32(weights / weights.sum(1, keepdims=True)))
    normalized = centred / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_close(
        rows.LayerNorm(1e-5).run(x, scale, scale + 1)[0], np.float32(normalized * scale + scale + 1)
    )
    images = normal(2, 70 * height, width, spoilt=spoilt)
    assert_close(rows.Mean().run(images)[0], np.float32(images.mean(1, float)))


def network(x, kernel, matrix):
    y = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
    y = lax.reduce_window(y, -np.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
    y = jnp.einsum("nqd,nkd->kqn", *[y.reshape(len(y), -1, y.shape[-1])] * 2)[:, 0].T / 100
    return jnp.tanh(lax.scan(lambda h, _: (jnp.tanh(h @ matrix), None), y, length=2)[0]).sum()


OPERANDS = normal(4, 32, 32, 8), normal(3, 3, 8, 16) / 8, normal(256, 256) / 16


def test_a_trace_keeps_its_meaning_and_can_still_be_transformed():
    gradient = jax.grad(network, (0, 1, 2))
    rewritten = jax.jit(with_kernels(gradient))
    text = rewritten.lower(*OPERANDS).as_text()
    assert "fluidjax_multiply" in text and "convolution" not in text
    expected = jax.jit(gradient)(*OPERANDS)
    later = jax.jit(jax.grad(with_kernels(network), (0, 1, 2)))(*OPERANDS)
    for ours, transformed, plain in zip(rewritten(*OPERANDS), later, expected, strict=True):
        assert_close(ours, plain, 1e-4)
        assert_close(transformed, plain, 1e-4)
    mapped = jax.jit(jax.vmap(with_kernels(network), (0, None, None)))(
        OPERANDS[0][None], *OPERANDS[1:]
    )
    assert_close(mapped[0], jax.jit(network)(*OPERANDS), 1e-4)


def test_an_export_holds_no_kernel():
    exported = jax.export.export(jax.jit(with_kernels(network)))(*OPERANDS)
    assert "custom_call" not in exported.mlir_module()


def test_operands_are_checked_before_memory_is_read():
    plan = substitutes._plan((8, 8), (0, 1), (8, 8), (1, 2), (0, 2))
    for a in normal(8, 7), normal(8, 8).astype("float16"):
        with pytest.raises(TypeError, match="needs 64 of float32"):
            launch.launch(plan, a, normal(8, 8))


def test_no_bit_depends_on_the_threads():
    product, a, b = Product((0, 1), (1, 2), (0, 2), (300, 200)), normal(300, 500), normal(500, 200)
    a[:, :250] *= 1e-39
    with threads.limited(1):
        (alone,) = product.run(a, b)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for (y,) in pool.map(lambda _: product.run(a, b), range(100)):
            np.testing.assert_array_equal(y, alone)
    assert np.float32(1e-39) * np.float32(2) > 0  # This thread has its subnormals back.


def test_more_threads_than_cores_lose_no_unit():
    code = """if True:
        import numpy as np
        from fluidjax.native import machine, substitutes

        machine.cores = lambda: 7
        for m in range(10, 300, 3):
            a, b = np.full((m, 90), m, "f"), np.ones((90, 130), "f")
            (y,) = substitutes.Product((0, 1), (1, 2), (0, 2), (m, 130)).run(a, b)
            assert (y == 90 * m).all()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif("FLUIDJAX_KERNELS" in os.environ, reason="this is the inner run")
def test_narrower_vectors():
    if machine.lanes() == 8:
        pytest.skip("the other tests have run them")
    chosen = "(products or convolutions or reductions or gives_the_plain_ops) and not xla"
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-qx",
            "-p",
            "no:cacheprovider",
            Path(__file__).parent,
            "-k",
            chosen,
        ],
        env=os.environ | {"FLUIDJAX_KERNELS": "avx2", "KERNEL_EXAMPLES": "8"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


def test_what_the_threads_share_outlives_its_module():
    shared = weakref.ref(threads._shared)
    del threads._shared
    threads._shared = shared()
    assert threads._shared is not None


@pytest.mark.parametrize("size", [5, 1003, 1 << 19])
def test_random_words_are_jaxs(monkeypatch, size):
    monkeypatch.setattr("fluidjax.numpy_tier.rules.random._WORTH_A_KERNEL", 1)
    key = np.uint32([0xDEADBEEF, 0xFFFFFFF0])
    drawn = random_bits(random_wrap(key), bit_width=32, shape=(size,))
    expected = jax.random.bits(jax.random.wrap_key_data(key), (size,), np.uint32)
    np.testing.assert_array_equal(drawn, expected, strict=True)
