"""`--to stablehlo`: a `jax.export` artifact that holds the weights, for CPU and CUDA."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, definition_of, evaluate
from fluidjax.bridge.random import Stream
from fluidjax.bridge.symbolic import Sizes
from fluidjax.errors import FeedError, FluidError, UnsupportedError
from fluidjax.ir import OpNode
from fluidjax.ops import checks
from fluidjax.runtime.feeds import check_untruncated
from fluidjax.runtime.options import Options
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact
from fluidjax.values.tagged import untag
from fluidjax_converters.samples import Shapes, shape_of
from fluidjax_converters.sources import Feed, Source

PLATFORMS = ("cpu", "cuda")

# What a network that halves an image, and perhaps doubles it again, may ask of the image's sides:
# to be a multiple of the first number, and at least the second.
_SIDES = ((1, 1), (1, 8), (1, 16), (1, 32), (2, 2), (4, 4), (8, 8), (16, 16), (32, 32), (64, 64))


def obstacles(source: Source) -> Iterator[tuple[OpNode, str]]:
    """The ops that cannot be part of one XLA computation, with the reasons."""
    for op in source.walk():
        definition = definition_of(op)
        if definition.host:
            yield op, f"it runs on the host, since {definition.host}"
        elif definition.type == "print":
            yield op, "it calls back into Python"


@dataclasses.dataclass(frozen=True)
class _Signature:
    """One way to spell the open dimensions.

    Attributes:
        dims: For each feed, a number or a symbolic expression per axis.
        sequences: For each ragged feed, the number of entries at each level.
    """

    dims: Mapping[str, Sequence[str]]
    sequences: Mapping[str, Sequence[str]]
    constraints: Sequence[str] = ()


def export(
    source: Source, shapes: Shapes, sample: Feed, max_length: int, x64: bool
) -> tuple[jax.export.Exported, list[str]]:
    """The artifact, with as many dimensions left open as can be, and what its user must know.

    Args:
        shapes: The sizes at which to fix the dimensions that cannot be symbolic.
        sample: Inputs that the artifact has to accept.
    """
    x64 = x64 or _needs_64_bits(source, sample)
    function, failures = jax.jit(_function(source, max_length)), []
    with jax.enable_x64(x64):
        for sizes in _candidates(source, shapes, sample):
            try:
                exported = jax.export.export(function, platforms=PLATFORMS)(_specs(source, sizes))
            except (FluidError, ValueError, TypeError, NotImplementedError) as error:
                failures.append(error)
                continue
            return exported, _notes(source, sizes, max_length, x64)
    if isinstance(cut := failures[-1], Cut) and not _is_about_sizes(source, shapes):
        raise UnsupportedError(f"{cut.op} cannot be part of one XLA computation: {cut.reason}")
    cause = (
        f"{cut.op}: {cut.reason}" if isinstance(cut, Cut) else str(cut).partition("\nSee http")[0]
    )
    raise UnsupportedError(
        f"the model cannot be exported with its dimensions left open. {cause}\n"
        "Fix their sizes with --input-shape, or convert with --to jax"
    )


def _is_about_sizes(source: Source, shapes: Shapes) -> bool:
    declared = (shapes.get(name, expected.shape) for name, expected in source.expected.items())
    return any(size < 0 for shape in declared for size in shape)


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
    return any("hash" in op.type for op in ops)


def _levels(source: Source, name: str, sample: Feed) -> int:
    if name in sample:
        return len(getattr(sample[name], "offsets", ()))
    variable = source.computation.feeds[name].variable
    return variable.lod_level if variable else 0


def _candidates(source: Source, shapes: Shapes, sample: Feed) -> Iterator[_Signature]:
    """From the most general to the least, and only those that suit the sample."""
    declared = {name: expected.shape for name, expected in source.expected.items()}
    levels = {name: _levels(source, name, sample) for name in declared}
    seen: list[_Signature] = []

    def spell(
        sharing: int, multiple: int = 1, least: int = 1, fixed_from: int | None = None
    ) -> Iterator[_Signature]:
        """`sharing` says which sizes are equal: 0 the batch, 1 each axis too, 2 all the rest."""
        dims, sequences, constraints, values = {}, {}, {}, dict[str, int]()
        for index, (name, shape) in enumerate(declared.items()):
            suffix = f"_{index}" if not sharing and len(declared) > 1 else ""
            actual = shape_of(sample[name]) if name in sample else ()
            chosen = shapes.get(name, shape)
            spelt = []
            for axis, size in enumerate(shape):
                fixed = (
                    fixed_from is not None
                    and axis >= fixed_from
                    and not (levels[name] and not axis)
                )
                if size >= 0 or (fixed and chosen[axis] >= 0):
                    spelt.append(str(chosen[axis] if chosen[axis] >= 0 else size))
                    continue
                symbol = f"size{axis}{suffix}" if sharing < 2 else "size"
                if axis == 0:
                    symbol = f"rows{suffix}" if levels[name] else "batch"
                elif least > multiple:
                    constraints[f"{symbol} >= {least}"] = None
                spelt.append(f"{multiple}*{symbol}" if axis and multiple > 1 else symbol)
                if actual:
                    unsuited = axis and (actual[axis] % multiple or actual[axis] < least)
                    if unsuited or values.setdefault(symbol, actual[axis]) != actual[axis]:
                        return
            dims[name] = spelt
            below = [f"sequences{level}{suffix}" for level in range(1, levels[name])]
            sequences[name] = ["batch", *below][: levels[name]]
        if (sizes := _Signature(dims, sequences, list(constraints))) not in seen:
            seen.append(sizes)
            yield sizes

    for sharing in range(3):
        yield from spell(sharing)
    for multiple, least in _SIDES:
        yield from spell(1, multiple, least)
    for fixed_from in (1, 0):
        for sharing in range(2):
            yield from spell(sharing, fixed_from=fixed_from)
    if not seen:
        raise FeedError("the inputs differ in their first dimension. Fix it with --input-shape")


def _specs(source: Source, sizes: _Signature) -> dict[str, Any]:
    scope = jax.export.SymbolicScope(sizes.constraints)

    def spec(dims: Sequence[str], dtype: Any) -> Any:
        shape = jax.export.symbolic_shape(", ".join(dims), scope=scope)
        return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))

    specs = {}
    for name, dims in sizes.dims.items():
        values = spec(dims, source.expected[name].dtype)
        offsets = [spec([f"{count} + 1"], np.int32) for count in sizes.sequences[name]]
        specs[name] = (values, *offsets) if offsets else values
    return specs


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
        with Options().tracing(), checks.collect() as collector:
            feed = {name: ragged(*x) if isinstance(x, tuple) else x for name, x in feed.items()}
            env = computation.bind(source.params, feed)
            version = source.program.paddle_version
            evaluate(computation.ops, env, Context(version, Stream(0, (0,)), sizes=Sizes()))
        return [_result(untag(value), collector.status) for value in computation.fetch(env)]

    return model


def _result(value: Any, status: Any) -> Any:
    """A fetch as plain arrays. An artifact cannot raise, so a failed check spoils the values."""
    if isinstance(value, SparseRows):
        value = value.to_dense()
    if isinstance(value, Ragged):
        rows = _result(value.masked(np.zeros((), value.values.dtype)), status)
        return (rows, *value.offsets) if value.offsets else (rows, value.num_rows)
    if value is None or hasattr(value, "unstacked"):
        return [_result(item, status) for item in (value.unstacked() if value else ())]
    value = jnp.asarray(value)
    if status is None or value.dtype == bool:
        return value
    spoilt = jnp.nan if is_inexact(value) else jnp.iinfo(value.dtype).min
    return jnp.where(status[0] == 0, value, jnp.asarray(spoilt, value.dtype))


def _notes(source: Source, sizes: _Signature, max_length: int, x64: bool) -> list[str]:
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
