"""What each JAX primitive computes, in NumPy. tests/numpy_tier holds each rule to `jax.lax`."""

from fluidjax.numpy_tier.rules import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    native,
    products,
    random,
    reductions,
    shapes,
    special,
    windows,
)
