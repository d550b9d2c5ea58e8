"""`--to stablehlo`: a `jax.export` artifact that holds the weights, for CPU and CUDA."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir, passmanager, serialize_portable_artifact
from jax.extend.mlir.dialects import stablehlo as dialect
from jax.interpreters import mlir

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import definition_of
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, spoiled, traced_step, zero_padded
from fluidjax.bridge.symbolic import Sizes
from fluidjax.bridge.wide import computes_int64, wide_dtypes
from fluidjax.errors import FluidError, UnsupportedError
from fluidjax.ir import OpNode
from fluidjax.ops import checks
from fluidjax.runtime.options import Options
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import untag
from fluidjax_converters.samples import Shapes
from fluidjax_converters.signatures import Signature, candidates, most_general
from fluidjax_converters.sources import Feed, Source

PLATFORMS = ("cpu", "cuda")
# The artifact's `fun_name`, which versions how it takes feeds and returns fetches.
_NAME = "fluidjax_v1"
_EXPIRY = (
    f"JAX promises to load it only in releases up to 6 months newer than {jax.__version__}. "
    "Keep the Paddle model, and convert again after that"
)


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
    x64 = x64 or _needs_64_bits(source)
    function, failures = jax.jit(_function(source, max_length)), list[Exception]()
    seed = [np.uint32(0)] if source.computation.random_op else []

    def attempt(signature: Signature) -> tuple[jax.export.Exported, Signature] | None:
        try:
            with jax.enable_x64(x64):
                specs = signature.specs(source)
                return jax.export.export(function, platforms=PLATFORMS)(specs, *seed), signature
        except (FluidError, ValueError, TypeError, NotImplementedError) as error:
            # A failure at sizes such as `32*size2` would only puzzle whoever reads it.
            if not failures or "*" not in str(signature.dims):
                failures.append(error)
            return None

    if found := most_general(candidates(source, shapes, sample), attempt):
        exported, signature = found
        return _portable(exported), _notes(source, exported, signature, max_length)
    last = failures[-1]
    cause = f"{last.op}: {last.reason}" if isinstance(last, Cut) else str(last).partition("\n")[0]
    declared = (shapes.get(name, expected.shape) for name, expected in source.expected.items())
    if all(size >= 0 for shape in declared for size in shape):
        raise UnsupportedError(f"the model cannot be one XLA computation. {cause}")
    raise UnsupportedError(
        f"the model cannot be exported with its dimensions left open. {cause}\n"
        "Fix their sizes with --input-shape, or convert with --to jax"
    )


def _needs_64_bits(source: Source) -> bool:
    ops = list(source.walk())
    nodes = [*source.computation.feeds.values(), *source.computation.fetches]
    nodes += [node for op in ops for node in (*op.reads(), *op.writes())]
    return bool(wide_dtypes({node.name: node for node in nodes})) or computes_int64(ops)


def _portable(exported: jax.export.Exported) -> jax.export.Exported:
    """Without the tracebacks, which name this machine's files, and with a word on its expiry."""
    with mlir.make_ir_context():
        module = exported.mlir_module(serialized=False)
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        module.operation.attributes["fluidjax.expiry"] = ir.StringAttr.get(_EXPIRY)
        # As old a version as JAX itself writes for.
        age = dialect.StablehloCompatibilityRequirement.WEEK_4
        version = dialect.get_version_from_compatibility_requirement(age)
        code = serialize_portable_artifact(module, version, True)
    return dataclasses.replace(exported, mlir_module_serialized=code)


def _function(source: Source, max_length: int) -> Any:
    computation = source.computation

    def ragged(values: Any, *offsets: Any) -> Ragged:
        sizes = [*(level.shape[0] - 1 for level in offsets[1:]), values.shape[0]]
        for level, below in zip(offsets, sizes, strict=True):
            lengths = jnp.diff(level)
            checks.check((lengths >= 0) & (lengths <= max_length), "a sequence is too long")
            checks.check((level[0] == 0) & (level[-1] <= below), "the offsets do not fit the rows")
        return Ragged(values, offsets, (max_length,) * len(offsets))

    def model(feed: Mapping[str, Any], seed: Any = 0) -> list[Any]:
        def body() -> Any:
            given = {name: ragged(*x) if isinstance(x, tuple) else x for name, x in feed.items()}
            return computation(source.params, given, KeySource.of(seed, seed), sizes=Sizes())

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
    # No boolean is invalid, so where a check can fail they are 0.0, 1.0 or NaN.
    as_float = value.dtype == bool and outcome.status is not None
    return spoiled(jnp.asarray(value, np.float32 if as_float else None), outcome)


def _notes(
    source: Source, exported: jax.export.Exported, sizes: Signature, max_length: int
) -> list[str]:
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
    if op := source.computation.random_op:
        notes.append(f"It takes a uint32 seed after the feed, since {op.type} draws random numbers")
    fetched = (node.variable for node in source.computation.fetches if node.variable)
    if all(aval.dtype != bool for aval in exported.out_avals):
        booleans = [variable.name for variable in fetched if variable.numpy_dtype == np.bool_]
        notes += [f"{name!r} is 0.0 or 1.0, so that bad input can make it NaN" for name in booleans]
    if any(aval.dtype.itemsize > 4 for aval in (*exported.in_avals, *exported.out_avals)):
        notes.append("Call it under jax.enable_x64()")
    return [*notes, _EXPIRY]
