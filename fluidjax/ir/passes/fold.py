"""Constant folding: set apart what depends on the weights alone, to be computed once."""

from collections.abc import Callable, Collection, Sequence

from fluidjax.ir.graph import OpNode, VarNode, free_variables
from fluidjax.ir.passes.prune import needed_ops


def foldable_ops(
    ops: Sequence[OpNode], constants: Collection[VarNode], can_fold: Callable[[OpNode], bool]
) -> tuple[set[OpNode], set[VarNode]]:
    """The ops whose results never change, and those results that depend on `constants`."""
    derived: set[VarNode] = set()
    literals: set[VarNode] = set()
    foldable: set[OpNode] = set()
    for op in ops:
        reads = list(op.reads())
        if all(n in constants or n in derived or n in literals for n in reads) and can_fold(op):
            foldable.add(op)
            (literals if literals.issuperset(reads) else derived).update(op.writes())
    return foldable, derived


def fold_constants(
    ops: Sequence[OpNode],
    targets: Sequence[VarNode],
    constants: Collection[VarNode],
    can_fold: Callable[[OpNode], bool],
) -> tuple[list[OpNode], list[VarNode], list[OpNode]]:
    """Split `ops` into those to run once, the values that they hand over, and the rest.

    Literals, such as the result of `fill_constant`, are not handed over: the rest computes them
    again, so that they stay known while it is traced.
    """
    foldable, derived = foldable_ops(ops, constants, can_fold)
    rest = needed_ops(ops, targets, derived, keep=lambda op: op not in foldable)
    handed = [node for node in dict.fromkeys([*free_variables(rest), *targets]) if node in derived]
    return needed_ops(ops, handed), handed, rest
