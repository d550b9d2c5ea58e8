"""PaddlePaddle Fluid, rebuilt on JAX."""
