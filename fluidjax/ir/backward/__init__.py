"""Fluid's backward pass: the gradient ops of a block, as Fluid would write them."""
