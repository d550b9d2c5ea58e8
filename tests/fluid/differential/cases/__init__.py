"""One file of cases per module. They must run on Python 3.7, without JAX."""
