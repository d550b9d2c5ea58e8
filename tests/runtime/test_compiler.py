import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fluidjax.runtime import compiler

SMALL, LARGE = np.ones((8, 8), "float32"), np.ones((1024, 1024), "float32")


def in_loop(x):
    return jax.lax.fori_loop(0, 2, lambda _, h: h @ x, x)


@pytest.mark.parametrize(
    ("function", "x", "training", "taken"),
    [
        (lambda x: (x @ x).sum(), SMALL, True, ""),
        (in_loop, SMALL, False, "products"),
        (lambda x: x[:2] @ x, LARGE, False, "products"),
        (lambda x: x[:1] @ x, LARGE, False, ""),
        (jnp.sum, LARGE, False, ""),
        (jnp.sum, LARGE, True, "reductions"),
    ],
)
def test_options_follow_the_work_and_cost_no_second_trace(
    function, x, training, taken, monkeypatch
):
    asked, traces, options = [], [], compiler._options
    monkeypatch.setattr(
        compiler, "_options", lambda **kinds: asked.append(kinds) or options(**kinds)
    )
    jitted = compiler.jit_with_cpu_options(
        lambda x: traces.append(x) or function(x), "cpu", training=training
    )
    for _ in range(2):
        np.testing.assert_array_equal(jitted(x), function(x))
    assert asked == [{kind: kind == taken for kind in ("products", "reductions")}]
    assert len(traces) == 1
