"""One standalone module from the source of some functions, and of all that they reach."""

import builtins
import collections
import functools
import importlib
import itertools
import sys
from collections.abc import Iterable, Iterator

from fluidjax.errors import UnsupportedError
from fluidjax.numpy_tier import eager
from fluidjax.ops import registry
from fluidjax.ops.registry import OpDef
from fluidjax.ops.traits import Traits
from fluidjax.values import arrays
from fluidjax_converters.jax_source.modules import Mention, Module, Statement, Symbol, is_own, parse
from fluidjax_converters.jax_source.support import jitting, lifting
from fluidjax_converters.jax_source.text import imported
from fluidjax_converters.jax_source.trimming import OPTIONAL_TYPES, trimmed

_LIBRARIES = {"jax", "numpy", "safetensors"}
# A longer module is divided by headings.
_MOST_UNHEADED = 40
_STAND_INS = {
    Symbol(arrays.__name__, "is_traced"): Symbol(jitting.__name__, "is_traced"),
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
        own: The functions that were written for this model.

    Attributes:
        names: What each symbol is called in the new module.
    """

    def __init__(
        self, roots: Iterable[Symbol], registered: Iterable[Symbol] = (), own: Module | None = None
    ) -> None:
        self._registered, self._own = set(registered), own
        self._roots = list(dict.fromkeys([*roots, *sorted(self._registered)]))
        self._copied = {root.module for root in self._roots}
        # A type that is only ever tested for has no instance, so the tests can go.
        self._absent = OPTIONAL_TYPES
        while True:
            self._statements: dict[Statement, None] = {}
            self._imported: dict[Symbol, str] = {}
            for root in self._roots:
                self._include(root)
            if not (needed := set(filter(self.holds, self._absent))):
                break
            self._absent -= needed
        self.names = self._choose_names()

    def holds(self, symbol: Symbol) -> bool:
        return any(
            x.module.name == symbol.module and symbol.name in x.defines for x in self._statements
        )

    def _statements_of(self, module: str, name: str = "") -> list[Statement]:
        """Those that define `name`, if one is given."""
        if self._own and module == self._own.name:
            return [x for x in self._own.statements if not name or name in x.defines]
        chosen = (x for x in parse(module).statements if not name or name in x.defines)
        return [trimmed(statement, self._absent) for statement in chosen]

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
        for statement in self._statements_of(*symbol):
            if statement in self._statements:
                continue
            self._statements[statement] = None
            for mention in self._mentions(statement):
                if mention.symbol and self._is_copied(mention.symbol):
                    self._include(mention.symbol)
                elif mention.symbol and mention.symbol.module != "builtins":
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
                if mention.symbol and mention.symbol.module != "builtins":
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
        imports = "\n".join(imported(*symbol, self.names[symbol]) for symbol in self._imported)
        text = f'"""{docstring}"""\n\nfrom __future__ import annotations\n\n{imports}\n'
        sections = itertools.groupby(self._in_order(), lambda statement: statement.module.name)
        for module, statements in sections:
            if len(self._statements) > _MOST_UNHEADED:
                text += f"\n\n# {module.rpartition('.')[2].replace('_', ' ')}\n"
            follows_block = True
            for statement in statements:
                text += "\n" * (follows_block or statement.is_block) + self._rewritten(statement)
                follows_block = statement.is_block
        return text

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
                yield from (s for s in self._statements_of(module) if s in self._statements)

        for module in sorted(uses, key=lambda name: (".support." not in name, name)):
            yield from visit(module)

    def _rewritten(self, statement: Statement) -> str:
        edits = [(start, end, "") for start, end in self._omitted(statement)]
        edits += [
            (m.start, m.end, self.names.get(m.symbol, m.spelling))
            for m in self._mentions(statement)
            if m.symbol
        ]
        source, pieces, position = statement.module.source, [], statement.start
        for start, end, text in sorted(edits):
            pieces += [source[position:start].decode(), text]
            position = end
        return "".join([*pieces, source[position : statement.end].decode()]).rstrip() + "\n"
