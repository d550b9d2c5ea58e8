"""Rewrites of an SSA graph."""
