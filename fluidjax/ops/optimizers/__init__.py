"""Optimizer ops.

A gradient annotated `Array` arrives dense even if it was sparse, so that every row moves, as in
Fluid. Those annotated `SparseRows | Array` touch only the rows of the batch.
"""
