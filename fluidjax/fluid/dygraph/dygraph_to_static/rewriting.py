"""A function's source, with calls in the place of all that Python would decide by itself."""

import ast
import inspect
import itertools
import re
import types
from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.dygraph.dygraph_to_static.jumps import (
    expression,
    own_nodes,
    statements,
    without_jumps,
)

# The name under which rewritten code knows the functions that it calls.
RUNTIME = "_convert_"
SPECIAL_ATTRIBUTES = frozenset({"append", "detach", "item", "numpy", "shape"})
_MUTATORS = frozenset({"append", "clear", "extend", "insert", "pop", "update"})


def rewritten(code: types.CodeType) -> ast.FunctionDef:
    """The definition that `code` came from, rewritten, at its own lines and without decorators."""
    lines, first = inspect.getsourcelines(code)
    # Under an `if`, a method keeps its indentation, and so do the strings in it.
    is_indented = lines[0][:1].isspace()
    tree: Any = ast.parse("if 1:\n" * is_indented + "".join(lines))
    node: ast.FunctionDef = (tree.body[0] if is_indented else tree).body[0]
    ast.increment_lineno(node, first - 1 - is_indented)
    node.decorator_list = []
    # The compiler does this for a method in its class, where this one no longer is.
    *_, owner = "", *re.findall(r"(\w+)\.(?!<locals>)", code.co_qualname)
    for x in ast.walk(node):
        if isinstance(x, ast.Attribute) and owner and re.fullmatch(r"__\w*(?<!__)", x.attr):
            x.attr = f"_{owner.lstrip('_')}{x.attr}"
    return ast.fix_missing_locations(_function(node))


def _function(node: ast.FunctionDef) -> ast.FunctionDef:
    nodes = list(own_nodes(node.body))
    if any(isinstance(x, ast.Yield | ast.YieldFrom) for x in nodes):
        return node
    parameters = [x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)]
    outer = {
        kind: {name for x in nodes if isinstance(x, kind) for name in x.names}
        for kind in (ast.Global, ast.Nonlocal)
    }
    body = without_jumps(node.body)
    # An annotation makes a name local without binding it, so that branches can declare it nonlocal.
    local = _assigned(body).difference(parameters, *outer.values())
    rewriter = _Rewriter(outer[ast.Global], parameters[:1])
    declarations = [
        f"{kind.__name__.lower()} {name}" for kind in outer for name in sorted(outer[kind])
    ]
    declarations += [f"{name}: object" for name in sorted(local)]
    node.body = statements("\n".join(declarations)) + rewriter.block(body)
    return node


def _assigned(body: Sequence[ast.AST]) -> set[str]:
    nodes, names = list(own_nodes(body)), set()
    inner = {
        x for node in nodes if isinstance(node, ast.comprehension) for x in ast.walk(node.target)
    }
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if node not in inner:
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name.partition(".")[0])
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                names.add(name)
    return names


def _path(node: ast.expr) -> str | None:
    """The name, or the attribute of a name, that holds this."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Subscript(value=holder):
            return _path(holder)
        case ast.Attribute(value=ast.Name() | ast.Attribute() as holder, attr=name):
            return (start := _path(holder)) and f"{start}.{name}"
    return None


def _changed(body: Sequence[ast.AST]) -> dict[str, bool]:
    """What these statements may change, with whether each is a list that they append to."""
    paths: dict[str | None, bool] = dict.fromkeys(sorted(_assigned(body)), False)
    for node in own_nodes(body):
        match node:
            case ast.Attribute(attr="stop_gradient"):
                pass
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                paths.setdefault(_path(node), False)
            case ast.Call(func=ast.Attribute(value=holder, attr=method)) if method in _MUTATORS:
                grows = method == "append" and not isinstance(holder, ast.Subscript)
                paths[_path(holder)] = paths.get(_path(holder), False) or grows
    return {path: grows for path, grows in paths.items() if path}


def _runtime(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(expression(f"{RUNTIME}.{name}"), list(arguments), [])


def _later(node: ast.expr) -> ast.expr:
    thunk: Any = expression("lambda: None")
    thunk.body = node
    return thunk  # type: ignore[no-any-return]


class _Rewriter(ast.NodeTransformer):
    """Rewrites the body of one function."""

    def __init__(self, global_names: set[str], first_parameter: Sequence[str]) -> None:
        self._globals, self._first_parameter = global_names, first_parameter
        self._numbers = itertools.count()

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(body, [])
        self.generic_visit(holder)
        return holder.body or [ast.Pass()]

    def _procedure(self, role: str, body: list[ast.stmt], parameter: str = "") -> ast.FunctionDef:
        """Statements as a function that shares all our variables."""
        scopes = (
            f"{'global' if x in self._globals else 'nonlocal'} {x}" for x in sorted(_assigned(body))
        )
        header = f"def _{role}_{next(self._numbers)}_({parameter}):\n pass\n"
        node: Any = statements(header + "".join(f" {scope}\n" for scope in scopes))[0]
        node.body = node.body[1:] + self.block(body)
        return node  # type: ignore[no-any-return]

    def _statement(
        self,
        name: str,
        node: ast.stmt,
        changed: dict[str, bool],
        *parts: ast.expr | ast.FunctionDef,
    ) -> list[ast.stmt]:
        procedures = [part for part in parts if isinstance(part, ast.FunctionDef)]
        given = [expression(x.name) if isinstance(x, ast.FunctionDef) else x for x in parts]
        roots = "".join(
            f"{root}, " for root in sorted({path.partition(".")[0] for path in changed})
        )
        places = expression(f"{RUNTIME}.Places(lambda: ({roots}), {changed})")
        call = ast.Expr(_runtime(name, *given, places))
        return [ast.copy_location(statement, node) for statement in (*procedures, call)]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        changed = _changed(node.body + node.orelse)
        branches = self._procedure("then", node.body), self._procedure("otherwise", node.orelse)
        return self._statement("if_", node, changed, self.visit(node.test), *branches)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        changed = _changed([node.test, *node.body])
        test, body = (
            self._procedure("test", [ast.Return(node.test)]),
            self._procedure("turn", node.body),
        )
        return self._statement("while_", node, changed, test, body)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        body = [ast.Assign([node.target], expression("_item_")), *node.body]
        changed, goes_on = _changed(body), _later(self.visit(vars(node)["goes_on"]))
        turn = self._procedure("turn", body, "_item_")
        return self._statement("for_", node, changed, self._iterable(node.iter), goes_on, turn)

    def _iterable(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id="range" | "enumerate" | "zip"), keywords=[]):
                return _runtime("iterable", node.func, *map(self._iterable, node.args))
        return self.visit(node)  # type: ignore[no-any-return]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return _function(node)

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Global(self, node: ast.AST) -> ast.AST:
        return ast.Pass()  # The function declares it at its top.

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], self.visit(node.value)) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = _runtime("may_hold", self.visit(node.test))
        return node

    def _lazily(
        self, name: str, node: ast.expr, first: ast.expr, rest: Sequence[ast.expr]
    ) -> ast.AST:
        if any(isinstance(x, ast.NamedExpr) for x in own_nodes(rest)):
            return self.generic_visit(node)  # In a lambda, it would bind a name of the lambda's.
        later = (_later(self.visit(x)) for x in rest)
        return ast.copy_location(_runtime(name, self.visit(first), *later), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        return self._lazily(name, node, node.values[0], node.values[1:])

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._lazily("choose", node, node.test, [node.body, node.orelse])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self._lazily("not_", node, node.operand, [])
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in SPECIAL_ATTRIBUTES and isinstance(node.ctx, ast.Load):
            return ast.copy_location(
                _runtime("attribute", node.value, ast.Constant(node.attr)), node
            )
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "id", "") == "super" and not node.args:
            # It would look for `self` among the parameters of a branch's function.
            node.args = [expression(name) for name in ("__class__", *self._first_parameter)]
            return node
        self.generic_visit(node)
        node.func = _runtime("callee", node.func)
        return node
