"""One standalone module from the source of some functions, and of all that they reach."""

import builtins
import collections
import functools
import importlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator

from fluidjax.errors import UnsupportedError
from fluidjax.numpy_tier import eager
from fluidjax.ops import registry
from fluidjax.ops.registry import OpDef
from fluidjax.ops.traits import Traits
from fluidjax_converters.jax_source.modules import Mention, Statement, Symbol, is_own, parse
from fluidjax_converters.jax_source.support import lifting
from fluidjax_converters.jax_source.text import WIDTH

_LIBRARIES = {"jax", "numpy", "safetensors"}
_WRAPPED_CALL = re.compile(r"^(?!def )(\S.*\()\n    ([^#\n]*[^,\n])\n\)$", re.MULTILINE)
_STAND_INS = {
    Symbol(eager.__name__, "evaluate_now"): Symbol(lifting.__name__, "evaluate_now"),
    Symbol(registry.__name__, "add_definition"): Symbol(lifting.__name__, "lift"),
    Symbol(Traits.__module__, "Traits"): Symbol("types", "SimpleNamespace"),
}


@functools.cache
def symbol_of(definition: OpDef) -> Symbol:
    """The top-level name of an op's function."""
    function = definition.function
    homes = [
        function.__module__,
        *(name for name in sys.modules if name.startswith("fluidjax.ops")),
    ]
    for home in homes:
        for name, value in vars(importlib.import_module(home)).items():
            if value is function and name in parse(home).names:
                return Symbol(home, name)
    raise UnsupportedError("its function is not defined at the top level of a module")


class Library:
    """The statements that `roots` need, in an order in which they can run.

    Args:
        registered: The op functions that keep their declarations, for `lifted` to use.

    Attributes:
        names: What each symbol is called in the new module.
    """

    def __init__(self, roots: Iterable[Symbol], registered: Iterable[Symbol] = ()) -> None:
        self._registered = set(registered)
        self._roots = list(dict.fromkeys([*roots, *sorted(self._registered)]))
        self._copied = {root.module for root in self._roots}
        self._statements: dict[Statement, None] = {}
        self._imported: dict[Symbol, str] = {}
        for root in self._roots:
            self._include(root)
        self.names = self._choose_names()

    def _is_copied(self, symbol: Symbol) -> bool:
        return bool(symbol.name) and (is_own(symbol.module) or symbol.module in self._copied)

    def _omitted(self, statement: Statement) -> list[tuple[int, int]]:
        own = (Symbol(statement.module.name, name) for name in statement.defines)
        is_plain = statement.registrations and self._registered.isdisjoint(own)
        return statement.registrations if is_plain else statement.traits

    def _mentions(self, statement: Statement) -> Iterator[Mention]:
        omitted = self._omitted(statement)
        for mention in statement.mentions:
            if not any(start <= mention.start < end for start, end in omitted):
                stand_in = mention.symbol and _STAND_INS.get(mention.symbol)
                yield mention._replace(symbol=stand_in) if stand_in else mention

    def _include(self, symbol: Symbol) -> None:
        for statement in parse(symbol.module).statements:
            if symbol.name not in statement.defines or statement in self._statements:
                continue
            self._statements[statement] = None
            for mention in self._mentions(statement):
                if mention.symbol and self._is_copied(mention.symbol):
                    self._include(mention.symbol)
                elif mention.symbol:
                    package = mention.symbol.module.partition(".")[0]
                    if package not in _LIBRARIES | sys.stdlib_module_names:
                        raise UnsupportedError(f"its source needs the package {package}")
                    self._imported.setdefault(mention.symbol, mention.spelling)

    def _choose_names(self) -> dict[Symbol, str]:
        """A symbol keeps its name unless another, a builtin or a local variable has it."""
        shadowed: dict[Symbol, set[str]] = collections.defaultdict(set)
        taken = {"annotations", *vars(builtins)}
        for statement in self._statements:
            for mention in self._mentions(statement):
                if mention.symbol:
                    shadowed[mention.symbol] |= mention.shadowed
        names = {}
        for symbol in dict.fromkeys([*self._imported, *self._roots, *shadowed]):
            wish = self._imported.get(symbol, symbol.name)
            family = symbol.module.rpartition(".")[2].strip("_")
            numbered = (f"{wish}_{number}" for number in itertools.count(2))
            choices = itertools.chain([wish, f"{wish}_", f"{wish}_{family}"], numbered)
            names[symbol] = next(x for x in choices if x not in taken and x not in shadowed[symbol])
            taken.add(names[symbol])
        return names

    def source(self, docstring: str) -> str:
        text = f'"""{docstring}"""\n\nfrom __future__ import annotations\n\n{self._imports()}\n'
        previous: Statement | None = None
        for statement in self._in_order():
            if previous is None or previous.module is not statement.module:
                text += f"\n\n# {statement.module.name.rpartition('.')[2].replace('_', ' ')}\n"
                text += "\n\n" if statement.is_block else "\n"
            elif previous.is_block or statement.is_block:
                text += "\n\n"
            text, previous = text + self._rewritten(statement), statement
        return text.replace("\n\n\n# ", "\n\n# ", 1)

    def _in_order(self) -> Iterator[Statement]:
        """Module by module, each after those that it uses."""
        uses: dict[str, set[str]] = collections.defaultdict(set)
        for statement in self._statements:
            symbols = (mention.symbol for mention in self._mentions(statement))
            uses[statement.module.name] |= {s.module for s in symbols if s and self._is_copied(s)}
        seen: set[str] = set()

        def visit(module: str) -> Iterator[Statement]:
            if module not in seen:
                seen.add(module)
                for used in sorted(uses[module]):
                    yield from visit(used)
                yield from (s for s in parse(module).statements if s in self._statements)

        for module in sorted(uses):
            yield from visit(module)

    def _rewritten(self, statement: Statement) -> str:
        edits = [(start, end, "") for start, end in self._omitted(statement)]
        edits += [
            (m.start, m.end, self.names[m.symbol]) for m in self._mentions(statement) if m.symbol
        ]
        source, pieces, position = statement.module.source, [], statement.start
        for start, end, text in sorted(edits):
            pieces += [source[position:start].decode(), text]
            position = end
        text = "".join([*pieces, source[position : statement.end].decode()]).rstrip() + "\n"
        return _WRAPPED_CALL.sub(_unwrapped, text) if statement.traits else text

    def _imports(self) -> str:
        sections = []
        for third_party in (False, True):
            modules, members = [], collections.defaultdict(list)
            for symbol in sorted(self._imported):
                if (symbol.module.partition(".")[0] in _LIBRARIES) == third_party:
                    original, name = symbol.name or symbol.module, self.names[symbol]
                    spelt = original if name == original else f"{original} as {name}"
                    if symbol.name:
                        members[symbol.module].append(spelt)
                    else:
                        modules.append(f"import {spelt}")
            modules += itertools.starmap(_from_import, members.items())
            sections.append("\n".join(modules))
        return "\n\n".join(filter(None, sections))


def _unwrapped(call: re.Match[str]) -> str:
    """A declaration that has lost some keywords may now fit on one line."""
    line = f"{call[1]}{call[2]})"
    return line if len(line) <= WIDTH else call[0]


def _from_import(module: str, names: Iterable[str]) -> str:
    """The line as isort has it, at any usual width: constants, then classes, then the rest."""
    names = sorted(names, key=lambda name: (not name.isupper(), name[0].islower(), name.lower()))
    line = f"from {module} import {', '.join(names)}"
    listed = "".join(f"    {name},\n" for name in names)
    return line if len(line) <= 79 else f"from {module} import (\n{listed})"
