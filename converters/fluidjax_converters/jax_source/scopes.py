"""Which of the names in a top-level statement belong to its module."""

import ast
from collections.abc import Iterable, Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def global_names(
    node: ast.AST, local: frozenset[str] = frozenset(), enclosing: frozenset[str] = frozenset()
) -> Iterator[tuple[ast.Name, frozenset[str]]]:
    """Each mention of a global, with the local names that are visible there.

    `enclosing` is what a nested function sees of `local`: not the attributes of a class.
    """
    if isinstance(node, ast.Name):
        if node.id not in local:
            yield node, local
        return
    inside: list[ast.AST] = []
    bound: set[str] = set()
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        inside = [*node.body] if isinstance(node.body, list) else [node.body]
        bound = set(bound_names(inside))
        if not isinstance(node, ast.ClassDef):
            bound |= {x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)}
    elif isinstance(node, _COMPREHENSIONS):
        first = node.generators[0]
        yield from global_names(first.iter, local, enclosing)
        inside = [*(x for x in ast.iter_child_nodes(node) if x is not first), *first.ifs]
        bound = set(bound_names(generator.target for generator in node.generators)) | local
    for child in ast.iter_child_nodes(node):
        if child not in inside and not isinstance(node, _COMPREHENSIONS):
            yield from global_names(child, local, enclosing)
    visible = enclosing | bound
    for child in inside:
        yield from global_names(
            child, visible, enclosing if isinstance(node, ast.ClassDef) else visible
        )


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names that these statements bind in their own scope."""
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(name := getattr(node, "name", None), str):
            yield name
        if isinstance(node, _COMPREHENSIONS):
            yield from bound_names(x.target for x in ast.walk(node) if isinstance(x, ast.NamedExpr))
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from bound_names(ast.iter_child_nodes(node))
