"""Ops on ragged sequences: layout, pooling, windows, and the losses and metrics of tagging."""
