"""Marks the branches of an op that serve only speed on a CPU."""

# `convert --to jax` reads this as False, and so leaves those branches out.
TUNED: bool = True
