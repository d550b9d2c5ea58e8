"""Making residual code read well: no dead lines, no needless variables, and the original names."""

from __future__ import annotations

import ast
import collections
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fluidjax_converters.jax_source.partial.functions import DEFERRED, TooHard, mutated
from fluidjax_converters.jax_source.partial.pruning import changes_nothing

# A variable that is read once gives way to its value, if that leaves a line no longer than this.
_LONGEST_LINE = 92
_MOST_AXES = 6
_CONSUMERS = {"any", "all", "tuple", "list", "sum", "math.prod"}
_REPEATING = (*DEFERRED, ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)


@dataclasses.dataclass(frozen=True)
class Residual:
    """A function's body.

    Attributes:
        parameters: For each, by the name that callers know, its variable.
        keywords: Those that are given by name.
    """

    parameters: Mapping[str, str]
    keywords: frozenset[str]
    body: Sequence[ast.stmt]
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def returns(self) -> bool:
        return bool(self.body) and isinstance(self.body[-1], ast.Return)

    @property
    def expression(self) -> ast.expr | None:
        """What it returns, if it does nothing else."""
        return getattr(self.body[0], "value", None) if self.returns and not self.body[1:] else None

    @property
    def is_straight(self) -> bool:
        """Whether it has no loop, and no branch but those that raise."""
        lines = self.body[: len(self.body) - self.returns]
        return all(
            isinstance(x, ast.Assign | ast.Expr)
            or (isinstance(x, ast.If) and isinstance(x.body[0], ast.Raise) and not x.orelse)
            for x in lines
        )

    def applied(self, arguments: Mapping[str, ast.expr]) -> ast.expr | None:
        """The expression on these arguments, unless it would compute one of them twice."""
        if (expression := self.expression) is None:
            return None
        values = {local: arguments[name] for name, local in self.parameters.items()}
        if all(_is_trivial(x) or _is_read_once(name, expression) for name, x in values.items()):
            result: ast.expr = substituted(expression, values)
            return result
        return None


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def base_of(name: str) -> str:
    return name.partition("#")[0].partition("@")[0]


def assignment(target: ast.expr, value: ast.expr) -> ast.Assign:
    return ast.Assign([target], value, lineno=0)


def with_effects(call: ast.Call) -> ast.Call:
    """Mark a call that has to stay, even if nothing reads its result."""
    vars(call)["has_effects"] = True
    return call


def has_effects(node: ast.AST) -> bool:
    return any(hasattr(x, "has_effects") for x in ast.walk(node))


def substituted(node: Any, values: Mapping[str, ast.expr]) -> Any:
    return _rebuilt(node, lambda x: values.get(x.id, x) if isinstance(x, ast.Name) else x)


def _rebuilt(node: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(node, list):
        return [_rebuilt(item, change) for item in node]
    if not isinstance(node, ast.AST):
        return node
    result = copy.copy(node)
    for field, value in ast.iter_fields(node):
        setattr(result, field, _rebuilt(value, change))
    return change(result)


def _mentions(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, bool]]:
    """Each variable's name, and whether it is read there rather than bound."""
    for node in (x for root in nodes for x in ast.walk(root)):
        if isinstance(node, ast.Name):
            yield node.id, isinstance(node.ctx, ast.Load)
        elif isinstance(node, ast.FunctionDef):
            yield node.name, False
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target.id, True


def _is_trivial(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_constant, node.elts))
    return isinstance(node, ast.Name) or _is_constant(node)


def _is_constant(node: ast.expr) -> bool:
    return not any(isinstance(x, ast.Name | ast.List) for x in ast.walk(node))


def _is_read_once(name: str, root: ast.AST) -> bool:
    def count(node: ast.AST) -> int:
        return sum(mention == name for mention, _ in _mentions([node]))

    for node in ast.walk(root):
        if isinstance(node, _REPEATING):
            once = getattr(getattr(node, "generators", [node])[0], "iter", ast.Pass())
            if count(node) > count(once):
                return False
    return count(root) == 1


def _simplified(node: Any) -> Any:
    match node:
        case ast.Subscript(
            value=ast.Tuple(elts=items) | ast.List(elts=items), slice=ast.Constant(value=int(index))
        ) if not any(isinstance(x, ast.Starred) for x in items[: index + 1]):
            others = [*items[:index], *items[index + 1 :]]
            return node if index >= len(items) or any(map(has_effects, others)) else items[index]
        case ast.Subscript(value=ast.Dict(keys=keys, values=items), slice=ast.Constant(value=key)):
            found = [x for k, x in zip(keys, items, strict=True) if getattr(k, "value", ...) == key]
            return found[-1] if found and all(keys) and not has_effects(node) else node
        case ast.ListComp(generators=[clause]) if items := _unrolled(node.elt, clause):
            return ast.List(items, ast.Load())
        case ast.Call(
            func=ast.Name(id=name), args=[ast.GeneratorExp(generators=[clause]) as each]
        ) if name.startswith("tuple@") and (items := _unrolled(each.elt, clause)):
            return ast.Tuple(items, ast.Load())
        case ast.Call(func=ast.Name(id=name), args=[ast.Tuple() as whole]) if name.startswith(
            "tuple@"
        ):
            return whole
        case ast.IfExp(
            test=ast.Compare(ast.Constant(value=a), [ast.Eq()], [ast.Constant(value=b)])
        ):
            return node.body if a == b else node.orelse
        case ast.Compare(ast.Constant(int(a)), [ast.LtE(), last], [ast.Constant(int(b)), c]) if (
            a <= b
        ):
            return ast.Compare(node.comparators[0], [last], [c])
        case ast.BinOp(
            ast.BinOp(op=ast.Add() | ast.Sub()), ast.Add() | ast.Sub(), ast.Constant(int(0))
        ):
            return node.left
        case ast.BinOp(op=ast.Add(), right=ast.UnaryOp(ast.USub(), ast.Constant() as amount)):
            return ast.BinOp(node.left, ast.Sub(), amount)
        case ast.Tuple(ctx=ast.Load()) | ast.List(ctx=ast.Load()):
            node.elts = _spread(node.elts)
        case ast.Call():
            node.args = _spread(node.args)
        case ast.JoinedStr(values=parts):
            node.values = [
                ast.Constant(str(ast.literal_eval(x.value)))
                if isinstance(x, ast.FormattedValue) and _is_plain_field(x)
                else x
                for x in parts
            ]
            if all(isinstance(x, ast.Constant) for x in node.values):
                return ast.Constant("".join(x.value for x in node.values))  # type: ignore[attr-defined]
    return node


def _unrolled(item: ast.expr, clause: ast.comprehension) -> list[ast.expr]:
    """The items of a comprehension that makes one choice for each of a few axes."""
    match item, clause:
        case ast.IfExp(), ast.comprehension(
            target=ast.Name(id=name),
            iter=ast.Call(func=ast.Name(id=function), args=[ast.Constant(value=int(count))]),
            ifs=[],
        ) if function.startswith("range@") and count <= _MOST_AXES:
            items = (substituted(item, {name: ast.Constant(n)}) for n in range(count))
            chosen = [_rebuilt(x, _simplified) for x in items]
            return [] if any(isinstance(x, ast.IfExp) for x in chosen) else chosen
    return []


def _is_plain_field(field: ast.FormattedValue) -> bool:
    kinds = (ast.Constant, ast.Tuple, ast.List, ast.UnaryOp, ast.USub, ast.Load)
    is_literal = all(isinstance(x, kinds) for x in ast.walk(field.value))
    return is_literal and field.conversion == -1 and not field.format_spec


def _spread(items: Sequence[ast.expr]) -> list[ast.expr]:
    return [
        part
        for x in items
        for part in (getattr(x.value, "elts", [x]) if isinstance(x, ast.Starred) else [x])
    ]


def tidied(residual: Residual) -> Residual:
    body = list(residual.body)
    while (changed := _improved(body := _rebuilt(body, _simplified), residual)) is not None:
        body = changed
    read = {name for name, _ in _mentions(body)}
    kept = {name: local for name, local in residual.parameters.items() if local in read}
    return Residual(kept, residual.keywords, body)


def _improved(body: list[ast.stmt], residual: Residual) -> list[ast.stmt] | None:
    mentions = list(_mentions(body))
    reads = collections.Counter(name for name, is_read in mentions if is_read)
    writes = collections.Counter(name for name, is_read in mentions if not is_read)
    writes.update(residual.parameters.values())
    changing = {name for name, count in writes.items() if count > 1} | set(mutated(body))
    if ast.dump(ast.Module(alive := _alive(body, reads), [])) != ast.dump(ast.Module(body, [])):
        return alive
    for at, line in enumerate(body):
        if not isinstance(line, ast.Assign) or line.targets[1:]:
            continue
        before, (target,), value, after = body[:at], line.targets, line.value, body[at + 1 :]
        if pairs := _unpacked(target, value):
            return [*before, *itertools.starmap(assignment, pairs), *after]
        names = {name for name, _ in _mentions([line])}
        if not isinstance(target, ast.Name) or target.id in changing or has_effects(value):
            continue
        rebound = {name for name, is_read in _mentions(after) if not is_read}
        # A local function may read a variable that is assigned below it.
        if not names.isdisjoint({*rebound, *mutated(body)}) or target.id in dict(_mentions(before)):
            continue
        replaced = substituted(after, {target.id: value})
        if _is_trivial(value) or _is_bundle(target.id, value, after):
            return [*before, *replaced]
        if reads[target.id] == 1 and _is_read_once(target.id, ast.Module(after, [])):
            reader = next(
                new
                for new, old in zip(replaced, after, strict=True)
                if (target.id, True) in _mentions([old])
            )
            if max(map(len, plainly(reader).splitlines())) <= _LONGEST_LINE:
                return [*before, *replaced]
    return None


def _alive(body: Sequence[ast.stmt], reads: Mapping[str, int]) -> list[ast.stmt]:
    lines: list[ast.stmt] = []
    for line in body:
        if isinstance(line, ast.If | ast.For):
            line = copy.copy(line)
            line.body, line.orelse = _alive(line.body, reads), _alive(line.orelse, reads)
            head = line.test if isinstance(line, ast.If) else line.iter
            if not (line.body or line.orelse or has_effects(head)):
                continue
            line.body = line.body or [ast.Pass()]
        elif isinstance(line, ast.FunctionDef):
            if not reads[line.name]:
                continue
            line = copy.copy(line)
            line.body = _alive(line.body, reads) or [ast.Pass()]
        elif isinstance(line, ast.Assign):
            targets = [x for target in line.targets for x in ast.walk(target)]
            if not any(isinstance(x, ast.Name) and reads[x.id] for x in targets):
                lines += [ast.Expr(line.value)] * has_effects(line.value)
                continue
        lines += [] if isinstance(line, ast.Pass) else [line]
    return lines


def _unpacked(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """`a, b = x, y` as two lines, unless one would read what the other has changed."""
    if not (isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple | ast.List)):
        return []
    starred = any(isinstance(x, ast.Starred) for x in (*target.elts, *value.elts))
    if starred or len(target.elts) != len(value.elts):
        return []
    clash = any(
        dict(_mentions([each])).keys() & dict(_mentions(value.elts[at + 1 :]))
        for at, each in enumerate(target.elts)
    )
    return [] if clash else list(zip(target.elts, value.elts, strict=True))


def _is_bundle(name: str, value: ast.expr, after: Sequence[ast.stmt]) -> bool:
    """Whether a tuple only holds some variables until they are taken out again."""
    if not (isinstance(value, ast.Tuple) and all(map(_is_trivial, value.elts))):
        return False
    nodes = [x for line in after for x in ast.walk(line)]
    opened = {x.value for x in nodes if isinstance(x, ast.Subscript) and _is_constant(x.slice)}
    return all(x in opened for x in nodes if isinstance(x, ast.Name) and x.id == name)


def plainly(node: ast.AST) -> str:
    """Its text, with each name as the source had it."""
    return ast.unparse(_rebuilt(node, lambda x: load(base_of(x.id)) if type(x) is ast.Name else x))


def printed(residual: Residual) -> str:
    """The text of a function `_`, in which a variable has its first name if that is free."""
    names = _names(residual)
    read = {name for name, is_read in _mentions(residual.body) if is_read}

    def renamed(node: Any) -> Any:
        if isinstance(node, ast.Name) and "#" in node.id and node.id not in read:
            node.id = "_"
        elif isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id.replace("@", "__"))
        elif isinstance(node, ast.FunctionDef):
            node.name = names[node.name]
        return node

    positional = [name for name in residual.parameters if name not in residual.keywords]
    keywords = [name for name in residual.parameters if name in residual.keywords]
    keywords = [
        f"{x}={ast.unparse(residual.defaults[x])}" if x in residual.defaults else x
        for x in keywords
    ]
    head = ", ".join([*positional, *["*"] * bool(keywords), *keywords])
    function: Any = ast.parse(f"def _({head}): pass").body[0]
    lines = _rebuilt(list(residual.body), renamed)
    function.body = [x for x in lines if not changes_nothing(x)] or function.body
    return ast.unparse(function)


def _names(residual: Residual) -> dict[str, str]:
    body, spans = residual.body, dict[str, list[int]]()
    for local in residual.parameters.values():
        spans[local] = [-1, -1]
    for at, line in enumerate(body):
        calls = [x for x in ast.walk(line) if isinstance(x, ast.Call) and x.args]
        consumed = [x.args[0] for x in calls if plainly(x.func) in _CONSUMERS]
        later = [x for x in ast.walk(line) if isinstance(x, DEFERRED) and x not in consumed]
        for name, _ in _mentions([line]):
            span = spans.setdefault(name, [at, at])
            span[1] = max(span[1], at)
        for name, _ in _mentions(later):
            spans[name][1] = len(body)
    taken = {x.arg for line in body for x in ast.walk(line) if isinstance(x, ast.arg)}
    taken |= {base_of(name) for name in spans if "@" in name}
    names = {local: name for name, local in residual.parameters.items()}
    for inner in (
        x for line in body for x in ast.walk(line) if hasattr(x, "args") and isinstance(x, DEFERRED)
    ):
        hidden = {x.arg for x in ast.walk(inner) if isinstance(x, ast.arg)}
        if any(names.get(name) in hidden for name, _ in _mentions([inner])):
            raise TooHard  # A local function's parameter would hide one of the outer function's.
    for local, (start, _) in spans.items():
        if local in names or "#" not in local:
            continue
        line = body[start]
        assigned = isinstance(line, ast.Assign) and (local, False) in _mentions(line.targets)
        written = {name for name, _ in _mentions(getattr(line, "targets", ()))}
        busy = {
            name
            for other, name in names.items()
            if spans[other][1] >= start + assigned or other in written
        }
        base = base_of(local)
        choices = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        names[local] = next(x for x in choices if x not in taken and x not in busy)
    return names
