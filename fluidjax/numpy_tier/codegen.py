"""Equations as Python source: a call for each, writing over what is no longer needed."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend import core

from fluidjax.numpy_tier.equations import Equation, Equations, Value
from fluidjax.numpy_tier.rules.table import Aliasing, frozen
from fluidjax.numpy_tier.sizes import Size, same_shape

_BRACKETS: dict[type, str] = {dict: "{{{}}}", list: "[{}]", tuple: "({})"}


class Module:
    """Some functions in the making, and the objects that they name."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {"frozen": frozen, "asarray": np.asarray}
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def compile(self, lines: Sequence[str], name: str) -> Callable[..., Any]:
        exec(compile("\n".join(lines), "<fluidjax.numpy_tier>", "exec"), self._objects)
        return self._objects[name]  # type: ignore[no-any-return]

    def name(self, value: Value) -> str:
        if value not in self._names:
            is_constant = value.constant is not None
            self._names[value] = self.hold(value.constant) if is_constant else self.fresh("v")
        return self._names[value]

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def hold(self, x: Any) -> str:
        """A name for an object. No text of a user's ever becomes source."""
        self._objects[name := self.fresh("c")] = x
        return name

    def spell(self, x: Any, special: Callable[[Any], str | None] = lambda x: None) -> str:
        """An expression for a structure in which sizes, and whatever is `special`, vary."""
        return self._varying(x, special) or self.hold(x)

    def _varying(self, x: Any, special: Callable[[Any], str | None]) -> str | None:
        if isinstance(x, Size):
            return x.name
        if spelt := special(x):
            return spelt
        if isinstance(x, dict):
            items: Any = x.values()
        elif dataclasses.is_dataclass(x) and not isinstance(x, type):
            items = [getattr(x, field.name) for field in dataclasses.fields(x)]
        elif isinstance(x, tuple | list):
            items = x
        else:
            return None
        parts = [self._varying(item, special) for item in items]
        if not any(parts) and not isinstance(x, dict | list):
            return None
        texts = [part or self.hold(item) for part, item in zip(parts, items, strict=True)]
        if isinstance(x, dict):
            texts = [f"{self.hold(key)}: {text}" for key, text in zip(x, texts, strict=True)]
        listed = "".join(f"{text}, " for text in texts)
        brackets = _BRACKETS.get(type(x))
        return brackets.format(listed) if brackets else f"{self.hold(type(x))}({listed})"

    def function(self, jaxpr: Any, name: str, reads_only: bool = False) -> list[str]:
        """The lines of a function from a jaxpr's inputs to a list of its outputs."""
        program = Equations(jaxpr)
        body = Body(self, program.needed_for(program.outputs), program.outputs)
        lines = list(body.lines(shared=program.inputs if reads_only else ()))
        returned = ", ".join(map(body.result, program.outputs))
        parameters = ", ".join(map(self.name, program.inputs))
        return [f"def {name}({parameters}):", *indented([*lines, f"return [{returned}]"])]


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Body:
    """The lines of one function.

    Args:
        kept: Values that are read after it has returned, as by a pullback.
    """

    def __init__(
        self,
        module: Module,
        equations: Sequence[Equation],
        results: Sequence[Value],
        kept: Collection[Value] = (),
    ) -> None:
        self._module, self._equations, self._results, self._kept = module, equations, results, kept
        self._owners: dict[Value, Value] = {}
        self._last_use: dict[Value, int] = {}
        for index, equation in enumerate(equations):
            self._last_use |= dict.fromkeys([*equation.inputs, *equation.outputs], index)
            if equation.rule.aliasing is Aliasing.VIEW:
                self._owners |= dict.fromkeys(equation.outputs, self._owner(equation.inputs[0]))
        self._last_use |= dict.fromkeys([*results, *kept], len(equations))
        self._memory_last_use: dict[Value, int] = collections.defaultdict(int)
        for value, index in self._last_use.items():
            owner = self._owner(value)
            self._memory_last_use[owner] = max(self._memory_last_use[owner], index)
        self._shared = set(map(self._owner, kept))

    def _owner(self, value: Value) -> Value:
        """The value whose memory this one may be a view of."""
        return self._owners.get(value, value)

    def lines(self, shared: Collection[Value] = ()) -> Iterator[str]:
        """`shared` are values from outside, which must stay as they are."""
        self._shared.update(shared)
        name = self._module.name
        for index, equation in enumerate(self._equations):
            yield from self._call(equation, index)
            used = dict.fromkeys([*equation.inputs, *equation.outputs])
            # Freeing arrays at once keeps the memory that the next one gets in the cache.
            dead = [
                x for x in used if self._last_use[x] == index and x.shape and x.constant is None
            ]
            if freed := [name(x) for x in dead if x not in shared]:
                yield f"del {', '.join(freed)}"

    def result(self, value: Value) -> str:
        """How to return a value: writeable only if nothing else can see its memory."""
        owner, name = self._owner(value), self._module.name(value)
        returned = sum(self._owner(result) is owner for result in self._results)
        return (
            f"frozen({name})" if value.shape and (owner in self._shared or returned > 1) else name
        )

    def _is_spent(self, value: Value, equation: Equation, index: int) -> bool:
        """Whether nothing will read this operand's memory, once the equation has."""
        owner = self._owner(value)
        aliases = [x for x in equation.inputs if self._owner(x) is owner]
        if equation.rule.aliasing is Aliasing.ELEMENTWISE:
            aliases = list(dict.fromkeys(aliases))
        alone = len(aliases) == 1 and owner not in self._shared and owner.constant is None
        return alone and self._memory_last_use[owner] == index

    def _call(self, equation: Equation, index: int) -> Iterator[str]:
        module, aliasing = self._module, equation.rule.aliasing
        arguments = list(map(module.name, equation.inputs))
        if aliasing is Aliasing.ELEMENTWISE and (result := equation.outputs[0]).shape:
            for x in equation.inputs:
                fits = x.dtype == result.dtype and self._is_spent(x, equation, index)
                if fits and same_shape(x.shape, result.shape):
                    arguments.append(
                        "out={0} if {0}.flags.writeable else None".format(module.name(x))
                    )
                    break
        elif aliasing in (Aliasing.UPDATE, Aliasing.ANY):
            handed = equation.inputs[: 1 if aliasing is Aliasing.UPDATE else None]
            live = [i for i, x in enumerate(handed) if not self._is_spent(x, equation, index)]
            for position in live:
                arguments[position] = f"frozen({arguments[position]})"
                if aliasing is Aliasing.ANY:
                    self._shared.add(self._owner(handed[position]))
        functions: list[str] = []

        def nested(x: Any, key: str) -> str | None:
            if not isinstance(x, core.Jaxpr | core.ClosedJaxpr) or aliasing is not Aliasing.ANY:
                return None
            functions.extend(module.function(x, name := module.fresh("f"), key == "cond_jaxpr"))
            return name

        for key, x in equation.params.items():
            arguments.append(f"{key}={module.spell(x, lambda x, key=key: nested(x, key))}")  # type: ignore[misc]
        yield from functions
        targets = ", ".join(map(module.name, equation.outputs))
        targets = f"[{targets}]" if equation.multiple_results else targets
        yield f"{targets} = {module.hold(equation.rule.function)}({', '.join(arguments)})"
