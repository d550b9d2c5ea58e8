"""From a graph to a pure JAX function."""
