"""The text of one op's call, and a record of what such texts take from the module `ops`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fluidjax.bridge.interpreter import definition_of, draws
from fluidjax.bridge.random import own_seed
from fluidjax.ir import OpNode, VarNode
from fluidjax.ops.registry import parameter_name
from fluidjax.values import dtypes
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.arguments import (
    constant_of,
    literal_attributes,
    takes_integers,
    tensor_attributes,
)
from fluidjax_converters.jax_source.kinds import ValueKind, ValueKinds
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.shaking import symbol_of
from fluidjax_converters.jax_source.support import attributes, lifting
from fluidjax_converters.jax_source.text import Code
from fluidjax_converters.sources import needs_lod

_DTYPE_NAMES = {code: name for name, code in vars(dtypes).items() if type(code) is int}


@dataclasses.dataclass
class Uses:
    """What the generated lines need of `ops`.

    Attributes:
        names: What symbols are called there, once that is settled.
    """

    names: Mapping[Symbol, str] = dataclasses.field(default_factory=dict)
    roots: dict[Symbol, None] = dataclasses.field(default_factory=dict)
    registered: set[Symbol] = dataclasses.field(default_factory=set)
    jnp: bool = False

    def __call__(self, thing: Any) -> str:
        """How to spell a symbol, function or class."""
        symbol = thing if isinstance(thing, Symbol) else Symbol(thing.__module__, thing.__name__)
        self.roots[symbol] = None
        return f"ops.{self.names.get(symbol, symbol.name)}"


@dataclasses.dataclass(frozen=True)
class Caller:
    """Spells calls.

    Attributes:
        always_lifted: Whether the ops run on the host, where any value may be NumPy's.
        keeps_known: Whether small results of known values have to be known too.
        keys: The variable that holds the source of random keys.
    """

    uses: Uses
    kinds: ValueKinds
    paddle_version: int
    program_seed: int
    always_lifted: bool = False
    keeps_known: bool = True
    keys: str = "keys"

    def within_block(self) -> "Caller":
        return dataclasses.replace(self, keys=f"inner_{self.keys}")

    def keys_of(self, op: OpNode) -> str:
        return self.keys + ".outside()" * op.outer_depth

    def is_plain(self, op: OpNode) -> bool:
        """Whether the op's function can take its inputs as they are."""
        definition, given = definition_of(op), self.kinds.of_inputs(op)
        if self.always_lifted or op.block or definition.host or needs_lod(definition):
            return False
        if not all(takes_integers(definition, name) for name in tensor_attributes(op)):
            return False
        all_known = set(given) == {ValueKind.KNOWN}
        return ValueKind.ANY not in given and not (
            all_known and self.keeps_known and not definition.folds
        )

    def function(self, op: OpNode) -> str:
        definition = definition_of(op)
        if self.is_plain(op):
            return self.uses(symbol_of(definition))
        self.uses.registered.add(symbol_of(definition))
        name = parameter_name(definition.type)
        if not name.isidentifier():
            return f"getattr(lifted, {text.quoted(name)})"
        return f"lifted.{name}"

    def inputs(self, op: OpNode, spell: Callable[[VarNode | None], str]) -> list[Code]:
        definition = definition_of(op)
        stays_known = definition.folds and ValueKind.ARRAY not in self.kinds.of_inputs(op)
        converts = self.is_plain(op) and not stays_known

        def value(node: VarNode | None, types: tuple[Any, ...]) -> str:
            known = node and self.kinds[node] is ValueKind.KNOWN and spell(node) != "None"
            if known and converts and Any not in types:
                self.uses.jnp = True
                return f"jnp.asarray({spell(node)})"
            return spell(node)

        values: list[Code] = []
        for slot, types in zip(definition.inputs, definition.input_types, strict=True):
            given = [value(node, types) for node in op.inputs.get(slot.name, ())]
            kept = [item for item in given if slot.optional or item != "None"]
            values.append(text.listed(kept) if slot.many else given[0] if given else "None")
        defaults = definition.function.__defaults__ or ()
        for default in reversed(defaults):
            if default is not None or values[-1] != "None":
                break
            values.pop()
        return values

    def attributes(
        self, op: OpNode, spell: Callable[[VarNode | None], str], keys: Mapping[str, str]
    ) -> list[Code]:
        """`keys` renames the variables that the attributes of a control-flow op list."""
        definition, spelt = definition_of(op), dict[str, Code]()
        for name, value in literal_attributes(op, self.paddle_version).items():
            if keys and isinstance(value, tuple):
                value = tuple(keys.get(item, item) for item in value)
            spelt[name] = self._literal(name, value)
        for name, nodes in tensor_attributes(op).items():
            if takes_integers(definition, name):
                items = [_elements(node) or spell(node) for node in nodes]
                spelt[name] = text.called(self.uses(attributes.integers), items)
            else:
                spelt[name] = text.called(self.uses(lifting.Tensors), map(spell, nodes))
        if "rng" in definition.attributes:
            seed = own_seed(op.attrs, self.program_seed)
            key = f"at({op.index})" if seed is None else f"seeded({seed})"
            spelt["rng"] = f"{self.keys_of(op)}.{key}" if draws(op) else "None"
        return [text.prefixed(f"{name}=", code) for name, code in spelt.items()]

    def _literal(self, name: str, value: Any) -> Code:
        if name.endswith("dtype") and type(value) is int and value in _DTYPE_NAMES:
            return self.uses(Symbol(dtypes.__name__, _DTYPE_NAMES[value]))
        if isinstance(value, tuple):
            return text.Bracketed("(", [self._literal("", item) for item in value], ")")
        if isinstance(value, float) and abs(value) < 3e38 and float(np.float32(value)) == value:
            short = float(str(np.float32(value)))
            if short != value:
                # The rounding can decide a size, as in int(10 * 0.7), but not through an epsilon.
                number = text.literal(short)
                return number if name == "epsilon" else f"{self.uses(attributes.f32)}({number})"
        return text.literal(value)


def _elements(node: VarNode) -> str:
    constant = constant_of(node)
    return "" if constant is None else ", ".join(map(str, constant.ravel().tolist())) or "()"
