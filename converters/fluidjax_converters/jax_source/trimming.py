"""A copied statement, less its CPU tuning and its branches for types that the model lacks."""

import ast
import copy
import functools
from collections.abc import Iterator

from fluidjax.ops import tuning
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import Tagged
from fluidjax_converters.jax_source.modules import Revision, Statement, Symbol
from fluidjax_converters.jax_source.partial.pruning import Pruner

OPTIONAL_TYPES = frozenset(Symbol(x.__module__, x.__name__) for x in (Ragged, SparseRows, Tagged))
TUNED = Symbol(tuning.__name__, "TUNED")


@functools.cache
def trimmed(statement: Statement, absent: frozenset[Symbol]) -> Statement:
    node, module = statement.node, statement.module
    mentioned = {mention.symbol for mention in statement.mentions}
    if not isinstance(node, ast.FunctionDef) or mentioned.isdisjoint({TUNED, *absent}):
        return statement
    pruned = _Trimmer(statement, absent).copied(node)
    if ast.dump(pruned) == ast.dump(node):
        return statement
    return Revision(module, ast.unparse(pruned) + "\n").statements[0]


class _Trimmer(Pruner):
    def __init__(self, statement: Statement, absent: frozenset[Symbol]) -> None:
        super().__init__(self._never)
        self._absent = {x.spelling for x in statement.mentions if x.symbol in absent}
        self._tuned = {x.spelling for x in statement.mentions if x.symbol == TUNED}

    def _never(self, node: ast.expr) -> bool | None:
        match node:
            case ast.Name(id=name) if name in self._tuned:
                return False
            case ast.Call(func=ast.Name(id="isinstance"), args=[_, kinds]):
                return None if any(self._present(kinds)) else False
        return None

    def _present(self, kinds: ast.expr) -> Iterator[ast.expr]:
        if isinstance(kinds, ast.BinOp) and isinstance(kinds.op, ast.BitOr):
            yield from self._present(kinds.left)
            yield from self._present(kinds.right)
        elif getattr(kinds, "id", "") not in self._absent:
            yield kinds

    def expression(self, node: ast.expr) -> ast.expr:
        if self._never(node) is False:
            return ast.Constant(False)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            left, right = (any(self._present(side)) for side in (node.left, node.right))
            if left != right:
                return self.expression(node.left if left else node.right)
        match node:
            case ast.Call(func=ast.Name(id="isinstance"), args=[value, kinds]):
                if [ast.unparse(kind) for kind in self._present(kinds)] == ["None"]:
                    return ast.Compare(self.expression(value), [ast.Is()], [ast.Constant(None)])
        if isinstance(node, ast.Call):
            # An `is_leaf` that never holds.
            node = copy.copy(node)
            node.keywords = [
                x
                for x in node.keywords
                if x.arg != "is_leaf" or self._never(getattr(x.value, "body", x.value)) is None
            ]
        return super().expression(node)
