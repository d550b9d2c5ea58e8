"""Fluid's operators as plain JAX functions, one module per family. See `registry.op`."""
