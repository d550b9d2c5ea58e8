"""Taking the branches that never run out of a syntax tree."""

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


class Pruner:
    """Copies syntax. `truth` tells whether an expression always holds, never does, or may."""

    def __init__(self, truth: Callable[[ast.expr], bool | None]) -> None:
        self._truth = truth
        self.lines: list[ast.stmt] = []
        self.has_pruned = False

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        outer, self.lines = self.lines, []
        self.extend(statements)
        lines, self.lines = self.lines, outer
        return lines

    def extend(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            if not ends(self.lines):
                self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        if not isinstance(node, ast.If):
            copied = self.copied(node)
            self.lines += [] if changes_nothing(copied) else [copied]
        elif isinstance(test := self.condition(node.test), bool):
            self.has_pruned |= test or not isinstance(node.body[0], ast.Raise)
            self.extend(node.body if test else node.orelse)
        else:
            body, orelse = self.block(node.body), self.block(node.orelse)
            self.lines.append(ast.If(test, body or [ast.Pass()], orelse))

    def expression(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.IfExp):
            if isinstance(test := self.condition(node.test), bool):
                self.has_pruned = True
                return self.expression(node.body if test else node.orelse)
            body, orelse = self.perhaps(node.body), self.perhaps(node.orelse)
            return body if ast.dump(body) == ast.dump(orelse) else ast.IfExp(test, body, orelse)
        if isinstance(node, ast.BoolOp):
            decisive, kept = isinstance(node.op, ast.Or), list[ast.expr]()
            for part in node.values:
                if self._truth(part) is not (not decisive) or part is node.values[-1]:
                    kept.append(self.perhaps(part) if kept else self.expression(part))
                if self._truth(part) is decisive:
                    break
            return ast.BoolOp(node.op, kept) if kept[1:] else kept[0]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _negated(self.expression(node.operand))
        copied: ast.expr = self.copied(node)
        return copied

    def perhaps(self, node: ast.expr) -> ast.expr:
        """An expression that may not be evaluated when its statement is."""
        return self.expression(node)

    def condition(self, node: ast.expr) -> ast.expr | bool:
        """An expression of which only the truth matters."""
        if (known := self._truth(node)) is not None:
            return known
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.condition(node.operand)
            return not inner if isinstance(inner, bool) else _negated(inner)
        if not isinstance(node, ast.BoolOp):
            return self.perhaps(node)
        decisive, kept = isinstance(node.op, ast.Or), list[ast.expr]()
        for part in map(self.condition, node.values):
            if part is decisive:
                return decisive
            kept += [] if isinstance(part, bool) else [part]
        return ast.BoolOp(node.op, kept) if kept[1:] else kept[0] if kept else not decisive

    def copied(self, node: Any) -> Any:
        """The node, with its parts pruned."""
        result = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                setattr(result, field, self.block(value) or [ast.Pass()])
            else:
                setattr(result, field, self._part(value))
        return result

    def _part(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._part, value))
        if isinstance(value, ast.expr):
            return self.expression(value)
        if isinstance(value, ast.comprehension):
            target, items = self.expression(value.target), self.expression(value.iter)
            tests = [x for x in map(self.condition, value.ifs) if x is not True]
            kept = [ast.Constant(x) if isinstance(x, bool) else x for x in tests]
            return ast.comprehension(target, items, kept, value.is_async)
        return self.copied(value) if isinstance(value, ast.AST) else value


def _negated(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.Compare) and list(map(type, test.ops)) == [ast.Is]:
        return ast.Compare(test.left, [ast.IsNot()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def changes_nothing(line: ast.stmt) -> bool:
    return isinstance(line, ast.Assign) and [*map(ast.unparse, line.targets)] == [
        ast.unparse(line.value)
    ]


def ends(lines: Sequence[ast.stmt]) -> bool:
    """Whether nothing after these lines can run."""
    last = lines[-1] if lines else None
    return isinstance(last, _JUMPS) or (
        isinstance(last, ast.If) and ends(last.body) and ends(last.orelse)
    )
