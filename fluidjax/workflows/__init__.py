"""Whole jobs as Python functions."""
