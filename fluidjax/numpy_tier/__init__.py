"""Running JAX functions in NumPy, which needs no compiler. It knows primitives, and no Fluid op."""
