"""Partial evaluation: what is left of an op's source once its attributes and ranks are known."""
