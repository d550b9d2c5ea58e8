"""`--to jax`: Python source and weights, which need only jax, numpy and safetensors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.bridge.interpreter import definition_of
from fluidjax.errors import UnsupportedError
from fluidjax.ir import OpNode
from fluidjax.ir.passes.gradients import given_cotangents
from fluidjax.ops import checks
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.calls import Uses
from fluidjax_converters.jax_source.entries import WEIGHTS, ModelText, write_model
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.shaking import Library, symbol_of
from fluidjax_converters.jax_source.specializing import Specializer
from fluidjax_converters.sources import Source
from fluidjax_converters.weights import write_safetensors

_OPS_DOCSTRING = "The ops that model.py uses, and what they call."


def obstacles(source: Source) -> Iterator[tuple[OpNode, str]]:
    """The ops that cannot be written as standalone source, with the reasons."""
    reasons: dict[str, str] = {}
    for op in source.walk():
        definition = definition_of(op)
        if definition.type not in reasons:
            reasons[definition.type] = ""
            try:
                if definition.host and definition.effects:
                    raise UnsupportedError("it reads or writes something outside the program")
                Library([], [symbol_of(definition)])
            except UnsupportedError as error:
                reasons[definition.type] = str(error)
        if reasons[definition.type]:
            yield op, reasons[definition.type]
        elif op.forward and given_cotangents(op.forward):
            yield op, "it is a second gradient. Convert the forward program, and use jax.grad on it"


def export(source: Source, folder: Path) -> None:
    model, library = write(source)
    weights = {name: source.params[name] for name in sorted(model.weights)}
    if odd := [name for name, value in weights.items() if not isinstance(value, np.ndarray)]:
        raise UnsupportedError(f"the parameter {odd[0]!r} is ragged or sparse, not a dense array")
    folder.mkdir()
    write_safetensors(folder / WEIGHTS, weights, plain=True)
    (folder / "model.py").write_text(text.formatted(model.text), "utf-8")
    (folder / "ops.py").write_text(text.formatted(library.source(_OPS_DOCSTRING)), "utf-8")
    (folder / "ruff.toml").write_text(f"line-length = {text.WIDTH}\n")


def write(source: Source) -> tuple[ModelText, Library]:
    """model.py and ops.py. The first is drafted several times, since each depends on the other."""
    # Which calls each op has to serve.
    specializer = Specializer()
    uses = Uses(specializer)
    write_model(source, uses)
    specializer.settle()

    # What their functions need in turn, and whether that includes checks on values.
    def draft(**known: Any) -> tuple[ModelText, Uses]:
        fresh = Uses(specializer, uses.structures, **known)
        return write_model(source, fresh), fresh

    def library_of(needs: Uses) -> Library:
        return Library(needs.roots, needs.registered, specializer.namespace.module())

    library = library_of(draft()[1])
    if makes_checks := library.holds(Symbol(checks.__name__, "check")):
        library = library_of(draft(makes_checks=True)[1])
    return draft(makes_checks=makes_checks, names=library.names)[0], library
