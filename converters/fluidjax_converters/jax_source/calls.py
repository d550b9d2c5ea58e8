"""The text of one op's call, and a record of what such texts take from elsewhere."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.interpreter import definition_of, draws
from fluidjax.bridge.random import own_seed
from fluidjax.ir import OpNode, VarNode
from fluidjax.ops.registry import Slot, parameter_name
from fluidjax.ops.traits import POINTWISE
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
from fluidjax_converters.jax_source.partial.values import UNKNOWN, Open, Size, Tensor, is_known
from fluidjax_converters.jax_source.shaking import symbol_of
from fluidjax_converters.jax_source.specializing import IMPORTS, Application, Specializer
from fluidjax_converters.jax_source.support import attributes, lifting
from fluidjax_converters.sources import needs_lod

_DTYPE_NAMES = {code: name for name, code in vars(dtypes).items() if type(code) is int}
Spell = Callable[[VarNode | None], str]


@dataclasses.dataclass
class Uses:
    """What the generated lines need of `ops`, and of libraries.

    Attributes:
        structures: The blocks that have been found in each list of ops.
        names: What symbols are called in `ops`, once that is settled.
        makes_checks: Whether some op checks values, once that is known.
    """

    specializer: Specializer
    structures: dict[tuple[OpNode, ...], list[Any]] = dataclasses.field(default_factory=dict)
    names: Mapping[Symbol, str] = dataclasses.field(default_factory=dict)
    makes_checks: bool = False
    roots: dict[Symbol, None] = dataclasses.field(default_factory=dict)
    registered: set[Symbol] = dataclasses.field(default_factory=set)
    imports: set[Symbol] = dataclasses.field(default_factory=set)

    def __call__(self, thing: Any) -> str:
        """How to spell a symbol, function or class."""
        symbol = thing if isinstance(thing, Symbol) else Symbol(thing.__module__, thing.__name__)
        if symbol.module == "builtins":
            return symbol.name
        if symbol in IMPORTS:
            self.imports.add(symbol)
            return IMPORTS[symbol]
        self.roots[symbol] = None
        return f"ops.{self.names.get(symbol, symbol.name)}"


@dataclasses.dataclass(frozen=True)
class Caller:
    """Spells calls.

    Attributes:
        forms: What is known of the shapes and dtypes of arrays.
        always_lifted: Whether the ops run on the host, where any value may be NumPy's.
        keys: The variable that holds the source of random keys.
    """

    uses: Uses
    kinds: ValueKinds
    paddle_version: int
    program_seed: int
    forms: dict[VarNode, Tensor] = dataclasses.field(default_factory=dict)
    always_lifted: bool = False
    keys: str = "keys"

    def within_block(self) -> "Caller":
        return dataclasses.replace(self, keys=f"inner_{self.keys}")

    def keys_of(self, op: OpNode) -> str:
        return self.keys + ".outside()" * op.outer_depth

    def is_plain(self, op: OpNode) -> bool:
        """Whether the op's function can take its inputs as they are."""
        all_known = set(self.kinds.of_inputs(op)) == {ValueKind.KNOWN}
        return self._is_dense(op) and not (all_known and not definition_of(op).folds)

    def _is_dense(self, op: OpNode) -> bool:
        definition = definition_of(op)
        if self.always_lifted or op.block or definition.host or needs_lod(definition):
            return False
        if not all(takes_integers(definition, name) for name in tensor_attributes(op)):
            return False
        return ValueKind.ANY not in self.kinds.of_inputs(op)

    def infer(self, ops: Sequence[OpNode]) -> None:
        """Work out the kinds and the forms of what these ops write."""
        self.kinds.infer(ops)
        for op in ops:
            if op.forward or not self._is_dense(op):
                continue
            slots = definition_of(op).outputs
            results = self.uses.specializer.result(self._application(op))
            results = results if slots[1:] else (results,)
            for slot, result in zip(slots, _parts(results), strict=False):
                forms = _parts(result) if slot.many else [result]
                pairs = zip(op.outputs.get(slot.name, ()), forms, strict=False)
                self.forms.update((n, x) for n, x in pairs if n and isinstance(x, Tensor))

    def settings(self, op: OpNode) -> dict[str, Any]:
        """The value of each attribute that is known now."""
        values = definition_of(op).defaults | literal_attributes(op, self.paddle_version)
        rounds = self._only_computes_in_float32(op)
        return {
            name: _shortest(value) if rounds or name == "epsilon" else value
            for name, value in values.items()
            if name not in tensor_attributes(op) and not (name == "groups" and self._depthwise(op))
        }

    def _only_computes_in_float32(self, op: OpNode) -> bool:
        """Such arithmetic rounds a number by itself. A size, as in int(10 * 0.7), does not."""
        traits, forms = definition_of(op).traits, [self.forms.get(n, Tensor()) for n in op.reads()]
        is_arithmetic = traits.layout is POINTWISE or traits.product is not None
        return is_arithmetic and all(x.dtype == np.float32 for x in forms)

    def _depthwise(self, op: OpNode) -> VarNode | None:
        """The image of a convolution with a group for each channel, however many there are."""
        x = op.inputs["Input"][0] if op.type == "conv2d_channels_last" else None
        shape = self.forms.get(x, Tensor()).shape if x else None
        return x if shape and 1 < op.attrs.get("groups", 1) == shape[-1] else None

    def _application(self, op: OpNode, first_only: bool = False) -> Application:
        definition = definition_of(op)

        def form(node: VarNode | None, slot: Slot, types: tuple[Any, ...]) -> Any:
            if node is None or (slot.optional and node not in self.forms):
                return node and UNKNOWN
            known = self.forms.get(node, Tensor())
            on_device = self.kinds[node] is ValueKind.ARRAY or self._converts(op, types)
            return dataclasses.replace(known, on_device=on_device)

        inputs: list[Any] = []
        for slot, types in zip(definition.inputs, definition.input_types, strict=True):
            forms = [form(node, slot, types) for node in op.inputs.get(slot.name, ())]
            kept = [x for x in forms if slot.optional or x is not None]
            inputs.append(kept if slot.many else forms[0] if forms else None)
        given = self.settings(op)
        if self._depthwise(op):
            given["groups"] = Size(op.attrs["groups"])
        for name, nodes in tensor_attributes(op).items():
            given[name] = self._integers(nodes)
        if "rng" in definition.attributes:
            given["rng"] = UNKNOWN if draws(op) else None
        return Application(definition, inputs, given, first_only)

    def _integers(self, nodes: Sequence[VarNode]) -> Any:
        """What is known of the numbers in these tensors. Of several, each holds one."""
        if nodes[1:]:
            return tuple(Open() if (x := constant_of(n)) is None else x.item(0) for n in nodes)
        shape = self.forms.get(nodes[0], Tensor()).shape
        if shape is None or not is_known(shape):
            return UNKNOWN
        return tuple(Open() for _ in range(math.prod(shape)))  # type: ignore[arg-type]

    def specialized(
        self, ops: Sequence[OpNode], spell: Spell, varying: Mapping[str, str], first_only: bool
    ) -> str | None:
        """The first op's call, cut down to what all of `ops` need.

        Args:
            varying: The variables that hold the attributes in which they differ.
        """
        op, specializer = ops[0], self.uses.specializer
        slots = [slot for slot in definition_of(op).inputs if not slot.optional]
        required = (node for slot in slots for node in op.inputs.get(slot.name, ()) if node)
        if not self.is_plain(op) or "None" in map(spell, required):
            return None
        calls = [self._application(each, first_only) for each in ops]
        inputs, stated = self._inputs(op, spell), self._attributes(op, spell, {}, varying)
        known = {n: functools.partial(self._literal, n, x) for n, x in self.settings(op).items()}
        if expression := specializer.expression(calls, inputs, known | stated, self.uses):
            return expression
        if (variant := specializer.variant(calls)) is None:
            return None
        arguments = [inputs[at] for at in variant.inputs]
        arguments += [f"{n}={stated[n]()}" for n in variant.attributes if n in stated]
        return text.called(self.uses(variant.symbol), arguments)

    def function(self, op: OpNode) -> str:
        """The op's whole function."""
        definition = definition_of(op)
        if self.is_plain(op):
            return self.uses(symbol_of(definition))
        self.uses.registered.add(symbol_of(definition))
        name = parameter_name(definition.type)
        if not name.isidentifier():
            return f"getattr(lifted, {text.quoted(name)})"
        return f"lifted.{name}"

    def _converts(self, op: OpNode, types: tuple[Any, ...]) -> bool:
        """Whether a known input of these types is handed to JAX first."""
        stays_known = definition_of(op).folds and ValueKind.ARRAY not in self.kinds.of_inputs(op)
        return self.is_plain(op) and not stays_known and Any not in types

    def _inputs(self, op: OpNode, spell: Spell) -> list[str]:
        definition = definition_of(op)

        def value(node: VarNode | None, types: tuple[Any, ...]) -> str:
            known = node and self.kinds[node] is ValueKind.KNOWN and spell(node) != "None"
            if known and self._converts(op, types):
                return f"{self.uses(Symbol('jax.numpy'))}.asarray({spell(node)})"
            return spell(node)

        values = []
        for slot, types in zip(definition.inputs, definition.input_types, strict=True):
            given = [value(node, types) for node in op.inputs.get(slot.name, ())]
            kept = [item for item in given if slot.optional or item != "None"]
            values.append(text.listed(kept) if slot.many else given[0] if given else "None")
        return values

    def inputs(self, op: OpNode, spell: Spell) -> list[str]:
        values = self._inputs(op, spell)
        for default in reversed(definition_of(op).function.__defaults__ or ()):
            if default is not None or values[-1] != "None":
                break
            values.pop()
        return values

    def attributes(
        self, op: OpNode, spell: Spell, keys: Mapping[str, str], varying: Mapping[str, str]
    ) -> list[str]:
        """`keys` renames the variables that the attributes of a control-flow op list."""
        return [f"{n}={x()}" for n, x in self._attributes(op, spell, keys, varying).items()]

    def _attributes(
        self, op: OpNode, spell: Spell, keys: Mapping[str, str], varying: Mapping[str, str]
    ) -> dict[str, Callable[[], str]]:
        """Each is spelt only on demand, since that may add to `ops`."""
        definition, settings = definition_of(op), self.settings(op)
        spelt: dict[str, Callable[[], str]] = {}
        if image := self._depthwise(op):
            spelt["groups"] = lambda: f"{spell(image)}.shape[-1]"
        for name in filter(settings.__contains__, literal_attributes(op, self.paddle_version)):
            value = settings[name]
            if keys and isinstance(value, tuple):
                value = tuple(keys.get(item, item) for item in value)
            is_rounded = isinstance(value, float) and _shortest(value) == value
            spell_it = text.literal if is_rounded else functools.partial(self._literal, name)
            spelt[name] = functools.partial(spell_it, value)
        for name, nodes in tensor_attributes(op).items():
            as_integers = takes_integers(definition, name)
            spelt[name] = functools.partial(self._tensors, nodes, spell, as_integers)
        if "rng" in definition.attributes:
            seed = own_seed(op.attrs, self.program_seed)
            key = f"at({op.index})" if seed is None else f"seeded({seed})"
            spelt["rng"] = lambda: f"{self.keys_of(op)}.{key}" if draws(op) else "None"
        return spelt | {name: functools.partial(str, x) for name, x in varying.items()}

    def _tensors(self, nodes: Sequence[VarNode], spell: Spell, as_integers: bool) -> str:
        if as_integers:
            items = [elements(node) or spell(node) for node in nodes]
            return text.called(self.uses(attributes.integers), items)
        return text.called(self.uses(lifting.Tensors), map(spell, nodes))

    def _literal(self, name: str, value: Any) -> str:
        if name.endswith("dtype") and type(value) is int and value in _DTYPE_NAMES:
            return self.uses(Symbol(dtypes.__name__, _DTYPE_NAMES[value]))
        if isinstance(value, tuple):
            return text.tupled([self._literal("", item) for item in value])
        if isinstance(value, float) and _shortest(value) != value == value:
            return f"{self.uses(attributes.f32)}({text.literal(_shortest(value))})"
        return text.literal(value)


def _shortest(value: Any) -> Any:
    """The number with the fewest digits that is the same in float32."""
    is_float32 = (
        isinstance(value, float) and abs(value) < 3e38 and float(np.float32(value)) == value
    )
    return float(str(np.float32(value))) if is_float32 else value


def _parts(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else ()


def elements(node: VarNode) -> str:
    """The numbers of a constant, and otherwise nothing."""
    constant = constant_of(node)
    return "" if constant is None else ", ".join(map(str, constant.ravel().tolist())) or "()"
