"""`break`, `continue` and early `return` as flags, since a block of a program has but one end."""

import ast
import itertools
from collections.abc import Iterator, Sequence

RESULT, _RETURNED = "_result_", "_returned_"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def statements(text: str) -> list[ast.stmt]:
    """Generated code. It has no position, and so gets that of what surrounds it."""
    module = ast.parse(text)
    for node in ast.walk(module):
        for position in node._attributes:
            delattr(node, position)
    return module.body


def expression(text: str) -> ast.expr:
    (statement,) = statements(text)
    assert isinstance(statement, ast.Expr)
    return statement.value


def own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, but for the insides of functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def without_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body, with one `return` at the end. A `for` gets a test as `goes_on`."""
    returns = [node for node in own_nodes(body) if isinstance(node, ast.Return)]
    if not returns or returns == body[-1:]:
        return [*_Lowering().block(body[: len(body) - len(returns)])[0], *returns]
    may_run_out = not _always_returns(body)
    lowered, _ = _Lowering().block(body)
    start = statements(f"{_RETURNED} = False")
    if may_run_out:
        lowered += statements(f"if not {_RETURNED}:\n {RESULT} = None")
    return [*start, *lowered, *statements(f"return {RESULT}")]


def _always_returns(body: Sequence[ast.stmt]) -> bool:
    match body[-1] if body else None:
        case ast.Return() | ast.Raise():
            return True
        case ast.If(body=first, orelse=second):
            return _always_returns(first) and _always_returns(second)
        case ast.With(body=inner):
            return _always_returns(inner)
        case ast.While(test=ast.Constant(value=True), body=inner):
            return not any(isinstance(node, ast.Break) for node in own_nodes(inner))
    return False


def _none_of(flags: set[str]) -> ast.expr:
    return expression(" and ".join(f"not {flag}" for flag in sorted(flags)) or "True")


def _unless(flags: set[str], body: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.If(_none_of(flags), body, [])] if flags and body else body


class _Lowering:
    """Each method returns statements, and the flags that they may have set."""

    def __init__(self) -> None:
        self._numbers, self._loops = itertools.count(), list[tuple[str, str]]()

    def block(self, body: Sequence[ast.stmt]) -> tuple[list[ast.stmt], set[str]]:
        done: list[ast.stmt] = []
        for place, statement in enumerate(body):
            lowered, flags = self._statement(statement)
            done += lowered
            if flags:
                rest, more = self.block(body[place + 1 :])
                return done + _unless(flags, rest), flags | more
        return done, set()

    def _statement(self, node: ast.stmt) -> tuple[list[ast.stmt], set[str]]:
        if isinstance(node, ast.Return):
            result = ast.Assign([ast.Name(RESULT, ast.Store())], node.value or ast.Constant(None))
            return [ast.copy_location(result, node), *statements(f"{_RETURNED} = True")], {
                _RETURNED
            }
        if isinstance(node, ast.Break | ast.Continue):
            flag = self._loops[-1][isinstance(node, ast.Continue)]
            return statements(f"{flag} = True"), {flag}
        if isinstance(node, ast.For | ast.While):
            return self._loop(node)
        flags: set[str] = set()
        parts = [] if isinstance(node, SCOPES) else [node]
        for part in (*parts, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if inner := getattr(part, field, None):
                    lowered, more = self.block(inner)
                    follows = field == "orelse" and isinstance(node, ast.Try)
                    setattr(part, field, _unless(flags, lowered) if follows else lowered)
                    flags |= more
        return [node], flags

    def _loop(self, node: ast.For | ast.While) -> tuple[list[ast.stmt], set[str]]:
        number = next(self._numbers)
        broke, continued = f"_broke_{number}_", f"_continued_{number}_"
        self._loops.append((broke, continued))
        body, flags = self.block(node.body)
        self._loops.pop()
        otherwise, more = self.block(node.orelse)
        node.body = statements(f"{continued} = False" * (continued in flags)) + body
        node.orelse, ends = [], flags - {continued}
        if isinstance(node, ast.For):
            node.goes_on = _none_of(ends)  # type: ignore[attr-defined]
        elif ends:
            node.test = ast.BoolOp(ast.And(), [_none_of(ends), node.test])
        start = statements(f"{broke} = False" * (broke in flags))
        return [*start, node, *_unless(ends, otherwise)], (ends - {broke}) | more
