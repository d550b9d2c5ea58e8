"""`--to stablehlo`: a `jax.export` artifact that holds the weights, for CPU and CUDA."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import definition_of
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, spoiled, traced_step, zero_padded
from fluidjax.bridge.symbolic import Sizes
from fluidjax.errors import FeedError, FluidError, UnsupportedError
from fluidjax.ir import OpNode
from fluidjax.ops import checks
from fluidjax.runtime.feeds import check_untruncated
from fluidjax.runtime.options import Options
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import untag
from fluidjax_converters.samples import Shapes
from fluidjax_converters.signatures import Signature, candidates
from fluidjax_converters.sources import Feed, Source

PLATFORMS = ("cpu", "cuda")
# The artifact's `fun_name`, which versions how it takes feeds and returns fetches.
_NAME = "fluidjax_v1"


def obstacles(source: Source) -> Iterator[tuple[OpNode, str]]:
    """The ops that cannot be part of one XLA computation, with the reasons."""
    for op in source.walk():
        definition = definition_of(op)
        if definition.host:
            yield op, f"it runs on the host, since {definition.host}"
        elif definition.traits.calls_back:
            yield op, "it calls back into Python"


def export(
    source: Source, shapes: Shapes, sample: Feed, max_length: int, x64: bool
) -> tuple[jax.export.Exported, list[str]]:
    """The artifact, with as many dimensions left open as can be, and what its user must know.

    Args:
        shapes: The sizes at which to fix the dimensions that cannot be symbolic.
        sample: Inputs that the artifact has to accept.
    """
    x64 = x64 or _needs_64_bits(source, sample)
    function, failures = jax.jit(_function(source, max_length)), list[Exception]()

    def attempt(signature: Signature) -> tuple[jax.export.Exported, list[str]] | None:
        try:
            with jax.enable_x64(x64):
                exported = jax.export.export(function, platforms=PLATFORMS)(signature.specs(source))
        except (FluidError, ValueError, TypeError, NotImplementedError) as error:
            # A failure at sizes such as `32*size2` would only puzzle whoever reads it.
            if not failures or "*" not in str(signature.dims):
                failures.append(error)
            return None
        return exported, _notes(source, signature, max_length, x64)

    for *rungs, strictest in candidates(source, shapes, sample):
        if fallback := attempt(strictest):
            return next(filter(None, map(attempt, rungs)), fallback)
    last = failures[-1]
    cause = f"{last.op}: {last.reason}" if isinstance(last, Cut) else str(last).partition("\n")[0]
    declared = (shapes.get(name, expected.shape) for name, expected in source.expected.items())
    if all(size >= 0 for shape in declared for size in shape):
        raise UnsupportedError(f"the model cannot be one XLA computation. {cause}")
    raise UnsupportedError(
        f"the model cannot be exported with its dimensions left open. {cause}\n"
        "Fix their sizes with --input-shape, or convert with --to jax"
    )


def _needs_64_bits(source: Source, sample: Feed) -> bool:
    ops = list(source.walk())
    variables = (n.variable for op in ops for n in (*op.reads(), *op.writes()) if n.variable)
    if any(v.numpy_dtype in (np.float64, np.complex128) for v in variables):
        return True
    try:
        with jax.enable_x64(False):
            check_untruncated("", (source.params, dict(sample)))
    except FeedError:
        return True
    return any(definition_of(op).traits.needs_x64 for op in ops)


def _function(source: Source, max_length: int) -> Any:
    computation = source.computation

    def ragged(values: Any, *offsets: Any) -> Ragged:
        sizes = [*(level.shape[0] - 1 for level in offsets[1:]), values.shape[0]]
        for level, below in zip(offsets, sizes, strict=True):
            lengths = jnp.diff(level)
            checks.check((lengths >= 0) & (lengths <= max_length), "a sequence is too long")
            checks.check((level[0] == 0) & (level[-1] <= below), "the offsets do not fit the rows")
        return Ragged(values, offsets, (max_length,) * len(offsets))

    def model(feed: Mapping[str, Any]) -> list[Any]:
        def body() -> Any:
            given = {name: ragged(*x) if isinstance(x, tuple) else x for name, x in feed.items()}
            return computation(source.params, given, KeySource.of(0), sizes=Sizes())

        with Options().tracing():
            fetches, _, outcome = traced_step(body, {})
        return [_result(untag(value), outcome) for value in fetches]

    model.__name__ = _NAME
    return model


def _result(value: Any, outcome: Outcome) -> Any:
    """A fetch as plain arrays. An artifact cannot raise, so a failed check spoils the values."""
    if isinstance(value, SparseRows):
        value = value.to_dense()
    if isinstance(value, Ragged):
        rows = _result(zero_padded(value).values, outcome)
        return (rows, *value.offsets) if value.offsets else (rows, value.num_rows)
    if value is None or hasattr(value, "unstacked"):
        return [_result(item, outcome) for item in (value.unstacked() if value else ())]
    return spoiled(jnp.asarray(value), outcome)


def _notes(source: Source, sizes: Signature, max_length: int, x64: bool) -> list[str]:
    notes = []
    for name, dims in sizes.dims.items():
        declared, offsets = source.expected[name].shape, sizes.sequences[name]
        note = f"{name!r} takes [{', '.join(dims)}]"
        note += "".join(f", offsets [{count} + 1]" for count in offsets)
        if any(size < 0 and dim.isdigit() for size, dim in zip(declared, dims, strict=True)):
            note += f": the model cannot be exported with all of {list(declared)} left open"
        notes.append(note)
    notes += [f"It needs {constraint}" for constraint in sizes.constraints]
    if any(sizes.sequences.values()):
        notes.append(f"A sequence may have up to {max_length} rows; --max-length changes that")
    return notes + ["Call it under jax.enable_x64()"] * x64
