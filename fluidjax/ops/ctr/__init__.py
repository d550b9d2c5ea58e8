"""Ops for click-through prediction, retrieval and text matching."""
