"""Ops that only the optimising passes write: faster forms of Fluid's own on XLA's CPU back end."""
