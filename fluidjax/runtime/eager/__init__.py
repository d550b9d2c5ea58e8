"""Eager mode: ops that run as they are called, and a tape for their gradients."""
