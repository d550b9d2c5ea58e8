"""The table of ops, and the decorator that fills it."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import keyword
import pkgutil
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jax import Array

from fluidjax.errors import FluidError
from fluidjax.ops.rows import RowWise
from fluidjax.ops.traits import Condition, Traits

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Slot:
    """An input or output: `X` is one value, `X?` may be absent, `X*` is a list, `X*?` has gaps."""

    name: str
    many: bool
    optional: bool

    @classmethod
    def parse_all(cls, text: str) -> tuple[Slot, ...]:
        return tuple(cls(word.rstrip("*?"), "*" in word, "?" in word) for word in text.split())


@dataclasses.dataclass(frozen=True, eq=False)
class OpDef:
    """Everything known about one op type. The fields are the arguments of `op`."""

    type: str
    function: Callable[..., Any]
    attributes_of: Callable[..., Any] | None
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    rows: RowWise | None
    lod: Mapping[str, str]
    overrides: Mapping[str, tuple[Slot, ...]]
    ignores: frozenset[str]
    folds: bool
    host: str
    effects: bool
    supports: Callable[..., str | None] | None
    limits: str
    traits: Traits

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return _parameters_of(self.function)

    @functools.cached_property
    def input_types(self) -> tuple[tuple[Any, ...], ...]:
        """For each input, the types that the function takes there (in each item, for a list)."""
        inputs = self._parameters[: len(self.inputs)]
        return tuple(
            alternatives(Array if p.annotation is p.empty else p.annotation) for p in inputs
        )

    @functools.cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        """The keyword-only parameters, with those that the function passes on."""
        passed_on = _parameters_of(self.attributes_of) if self.attributes_of else []
        return {p.name: p for p in passed_on + self._parameters if p.kind is p.KEYWORD_ONLY}

    @functools.cached_property
    def attribute_types(self) -> dict[str, tuple[Any, ...]]:
        return {
            name: alternatives(Any if p.annotation is p.empty else p.annotation)
            for name, p in self.attributes.items()
        }

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self.attributes.items() if p.default is not p.empty}


def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The types that an annotation admits, looking through unions and containers."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    # A `type` statement, as NumPy's NDArray is from 2.5 on, holds its meaning in `__value__`.
    if aliased := getattr(origin or annotation, "__value__", None):
        return alternatives(aliased)
    if origin is None or origin is typing.Literal:
        return (annotation,)
    if origin in (typing.Union, types.UnionType):
        return tuple(option for argument in arguments for option in alternatives(argument))
    if origin.__module__.startswith("numpy"):
        return (origin,)
    return (origin, *(option for argument in arguments for option in alternatives(argument)))


@functools.cache
def parameter_name(attribute: str) -> str:
    """The Python spelling of an attribute: `batchSize` is `batch_size`, `lambda` is `lambda_`."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", attribute).lower()
    return name + "_" if keyword.iskeyword(name) else name


_definitions: dict[str, OpDef] = {}
_refusals: dict[str, str] = {}


def op(
    type: str,
    *,
    inputs: str = "X",
    outputs: str = "Out",
    attributes_of: Callable[..., Any] | None = None,
    rows: RowWise | None = None,
    lod: str | Mapping[str, str] | None = None,
    overrides: Mapping[str, str] | None = None,
    ignores: str = "",
    folds: bool = False,
    host: str = "",
    effects: bool = False,
    supports: Callable[..., str | None] | None = None,
    limits: str = "",
    **traits: Any,
) -> Callable[[Function], Function]:
    """Register a JAX function as a Fluid op. The function is returned unchanged.

    Positional parameters are the inputs, and keyword-only ones the attributes, with Fluid's
    registered defaults. The result is the one output, or a tuple of them. The gradient comes from
    `jax.vjp`, unless an op named `<type>_grad` is registered too. docs/adding-an-op.md has more.

    Args:
        type: The op's type, or several separated by spaces.
        inputs: The input slots in order. `X?` is optional and `X*` a list.
        outputs: The output slots in order. Others may be connected, as long as nothing reads them.
        attributes_of: The op function whose attributes this one takes too, as `**attributes`.
        rows: `ROW_WISE` or a `RowWise`, if the function may be given padded rows as plain arrays.
        lod: The outputs that inherit the first input's LoD, or a mapping from output to input.
            By default the first output of a row-wise op does.
        overrides: For an attribute, the inputs that replace it when connected, by precedence.
        ignores: Inputs and attributes that have no bearing on the result.
        folds: Whether the function computes in NumPy when all its inputs are NumPy arrays.
        host: Why the op cannot run in XLA, if it cannot. It then gets exact NumPy values.
        effects: Whether the op must run even if nothing reads its outputs.
        supports: Takes the attributes, and returns the reason if they cannot be honoured.
        limits: What the op does not do, for the table of operators.
        traits: The fields of `Traits`.
    """
    input_slots, output_slots = Slot.parse_all(inputs), Slot.parse_all(outputs)
    if lod is None:
        lod = output_slots[0].name if rows else ""
    if isinstance(lod, str):
        lod = dict.fromkeys(lod.split(), input_slots[0].name) if lod else {}  # some have no input
    replacements = {name: Slot.parse_all(slots) for name, slots in (overrides or {}).items()}
    slots = input_slots, output_slots, rows, lod, replacements, frozenset(ignores.split())
    facts = folds, host, effects, supports, limits, Traits(**traits)

    def register(function: Function) -> Function:
        for name in type.split():
            add_definition(OpDef(name, function, attributes_of, *slots, *facts))
        return function

    return register


def is_built_in(definition: OpDef) -> bool:
    return definition.function.__module__.startswith("fluidjax.")


def add_definition(definition: OpDef) -> None:
    if not is_built_in(definition):
        _load_families()
    if definition.type in _definitions:
        raise FluidError(f"the op {definition.type!r} is already registered")
    _definitions[definition.type] = definition


def refuse(types: str, reason: str) -> None:
    """Record why some op types are left out."""
    _refusals.update(dict.fromkeys(types.split(), reason))


@functools.cache
def _load_families() -> None:
    package = importlib.import_module("fluidjax.ops")
    for module in pkgutil.walk_packages(package.__path__, "fluidjax.ops."):
        importlib.import_module(module.name)


def definitions() -> Mapping[str, OpDef]:
    _load_families()
    return _definitions


def refusals() -> Mapping[str, str]:
    _load_families()
    return _refusals


_NO_TRAITS = Traits()


def traits_of(type: str) -> Traits:
    """What ops of this type declare. An unknown op declares nothing."""
    return definitions()[type].traits if type in definitions() else _NO_TRAITS


def settings(type: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """An op's attributes as Python spells them, with the defaults of its function."""
    defaults = definitions()[type].defaults if type in definitions() else {}
    return defaults | {parameter_name(name): value for name, value in attrs.items()}


def holds(condition: Condition, type: str, attrs: Mapping[str, Any]) -> bool:
    return condition(**settings(type, attrs)) if callable(condition) else condition


# Ends the type of an op that differentiates a gradient op, where Fluid has no such op.
SECOND = "_pullback"


def forward_type(type: str) -> str | None:
    """The type of op whose gradient an op of this type computes."""
    if type == "cross_entropy_grad2":
        return "cross_entropy2"
    if type.endswith(SECOND) and forward_type(type.removesuffix(SECOND)):
        return type.removesuffix(SECOND)
    return type.removesuffix("_grad") if type.endswith("_grad") else None
