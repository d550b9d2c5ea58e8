"""Running one segment: compiled by XLA and cached, or op by op on the host."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, definition_of, evaluate, is_random
from fluidjax.bridge.partition import Segment, values_to_pin
from fluidjax.bridge.random import KeySource
from fluidjax.ir import OpNode, VarNode
from fluidjax.ops import checks
from fluidjax.runtime.cache import Cache, count_compilation
from fluidjax.runtime.compiler import jit_with_cpu_options
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import sharding_on
from fluidjax.values import Ragged
from fluidjax.values.buckets import Bucket, choose_bucket
from fluidjax.values.ragged import unpadded

_SHAPES_KEPT = 32
_BUCKETS_KEPT = 16
_COMPILATIONS_BEFORE_WARNING = 16


@dataclasses.dataclass(frozen=True)
class Target:
    """Where and how segments are compiled.

    Attributes:
        stable: Inputs such as weights, whose shapes are left for `jax.jit` to watch.
    """

    device: Any
    options: Options
    stable: Collection[VarNode]


class RecompileWarner:
    """Warns, once for a whole plan, when some part of it keeps being compiled."""

    def __init__(self) -> None:
        self._warned = False

    def note(self, count: int, op: OpNode, cause: str) -> None:
        count_compilation()
        if count > _COMPILATIONS_BEFORE_WARNING and not self._warned:
            self._warned = True
            warnings.warn(f"{op} has been compiled {count} times, because {cause}", stacklevel=2)


def _signature(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype
    leaves, structure = jax.tree.flatten(value)
    return structure, tuple(getattr(leaf, "shape", None) for leaf in leaves)


def _to_host(value: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, value)


class HostSegment:
    def __init__(self, segment: Segment, target: Target, churn: RecompileWarner) -> None:
        self.segment, self._target, self._churn = segment, target, churn
        # JAX ops that run on the host are still compiled, piece by piece, for each new shape.
        self._eager = [op for op in segment.ops if not definition_of(op).host and not op.block]
        self._seen: Cache[None] = Cache(_SHAPES_KEPT)
        self._count = 0

    def run(self, env: Environment, context: Context) -> None:
        stable = self._target.stable
        local = {
            n: env.get(n) if n in stable else _to_host(env.get(n)) for n in self.segment.inputs
        }
        with jax.default_device(self._target.device), self._target.options.tracing():
            evaluate(self.segment.ops, local, dataclasses.replace(context, on_host=True))
        env.update({node: _to_host(local.get(node)) for node in self.segment.outputs})
        if eager := [op for op in self._eager if not definition_of(op).folds]:
            touched = (node for op in eager for node in (*op.reads(), *op.writes()))
            shapes = tuple(_signature(local.get(n)) for n in touched if not n.is_array)
            self._seen.get(shapes, lambda: self._note(eager[0]))

    def _note(self, op: OpNode) -> None:
        self._count += 1
        self._churn.note(self._count, op, "it runs at the exact size of inputs whose size varies")


@dataclasses.dataclass
class _Compiled:
    function: Callable[..., Any]
    messages: list[tuple[object, str]]


class XlaSegment:
    """Compiles a segment once for each shape of its inputs, value of its pins and bucket.

    Args:
        donated: For each input that may be overwritten, the output that takes its place.
    """

    def __init__(
        self,
        segment: Segment,
        target: Target,
        churn: RecompileWarner,
        donated: Mapping[VarNode, VarNode],
    ) -> None:
        self.segment, self._target, self._churn = segment, target, churn
        free = [node for node in segment.inputs if node not in segment.pinned]
        replaced = {donated[n]: n for n in free if n in target.stable and n in donated}
        self.donated = {replaced[new]: new for new in segment.outputs if new in replaced}
        # JAX gives each donated buffer to the first output of its shape, so these go first.
        self._outputs = list(dict.fromkeys([*self.donated.values(), *segment.outputs]))
        self._kept = [node for node in free if node in target.stable and node not in self.donated]
        self._varying = [node for node in free if node not in target.stable]
        self._random = any(map(is_random, segment.ops))
        self._cache: Cache[dict[Bucket | None, _Compiled]] = Cache(_SHAPES_KEPT)
        self._count = 0
        self._last_key: tuple[Hashable, ...] = ()
        # Dense results of host ops, such as boxes, are padded once their rows are seen to vary.
        self._rows = {
            n: None for n in self._varying if n.producer and definition_of(n.producer).host
        }
        self._padded_rows: set[VarNode] = set()

    def run(self, env: Environment, context: Context) -> Callable[[], None] | None:
        """Start the computation. The function returned, if any, raises if a check failed."""
        try:
            return self._run(env, context)
        except Cut:
            if not self._padded_rows:
                raise
            # Compiling for each number of rows beats leaving XLA.
            self._rows, self._padded_rows = {}, set()
            return self._run(env, context)

    def _run(self, env: Environment, context: Context) -> Callable[[], None] | None:
        varying: list[Any] = [env.get(node) for node in self._varying]
        if self._rows:
            varying = list(map(self._pad_if_rows_vary, self._varying, varying))
        ragged = {i: unpadded(x) for i, x in enumerate(varying) if _is_host_ragged(x)}
        pinned = [_to_host(env.get(node)) for node in self.segment.pinned]
        key = (
            *(
                _ragged_signature(ragged[i]) if i in ragged else _signature(x)
                for i, x in enumerate(varying)
            ),
            *map(_contents, pinned),
        )
        buckets = self._cache.get(key, dict)
        bucket = None
        if ragged:
            batch = list(ragged.values())
            bucket = choose_bucket(batch, [known for known in list(buckets) if known])
            for index, padded in zip(ragged, bucket.pad(batch), strict=True):
                varying[index] = padded
        compiled = buckets.get(bucket)
        if compiled is None:
            if len(buckets) >= _BUCKETS_KEPT:
                buckets.pop(next(iter(buckets)), None)
            compiled = buckets.setdefault(bucket, self._compile(key, pinned, context))
        stream = context.stream
        seeds = np.array([stream.seed, *stream.path], np.uint32) if self._random else None
        donated, kept = [env.get(n) for n in self.donated], [env.get(n) for n in self._kept]
        outputs, status = compiled.function(donated, kept, varying, seeds)
        env.update(zip(self._outputs, outputs, strict=True))
        return None if status is None else lambda: checks.raise_if_failed(status, compiled.messages)

    def _pad_if_rows_vary(self, node: VarNode, value: Any) -> Any:
        if node not in self._rows or not isinstance(value, np.ndarray) or not value.ndim:
            return value
        if self._rows[node] not in (None, len(value)):
            self._padded_rows.add(node)
        self._rows[node] = len(value)  # type: ignore[assignment]
        return Ragged(value, (), ()) if node in self._padded_rows else value  # type: ignore[arg-type]

    def _compile(
        self, key: tuple[Hashable, ...], pinned: Sequence[Any], context: Context
    ) -> _Compiled:
        segment, messages = self.segment, list[tuple[object, str]]()
        inputs = [*self.donated, *self._kept, *self._varying, *segment.pinned]
        pinned = jax.tree.map(np.array, pinned)
        version, program_seed = context.paddle_version, context.stream.program_seed

        def step(donated: list[Any], kept: list[Any], varying: list[Any], seeds: Any) -> Any:
            env = dict(zip(inputs, [*donated, *kept, *varying, *pinned], strict=True))
            seed, *path = (0,) if seeds is None else seeds
            traced = Context(version, KeySource(seed, tuple(path), program_seed))
            with self._target.options.tracing(), checks.collect() as collector:
                try:
                    evaluate(segment.ops, env, traced)
                except Cut as cut:
                    raise Cut(
                        cut.op, cut.reason, values_to_pin(cut.wanted, segment.ops, env)
                    ) from None
                for old, new in self.donated.items():
                    env[new] = collector.keep_if_failed(env.get(new), env[old])
            messages[:] = collector.messages
            self._note(key)
            return [env.get(node) for node in self._outputs], collector.status

        function = jit_with_cpu_options(
            step,
            self._target.device.platform,
            training=any(op.forward for op in segment.ops),
            donate_argnums=0,
            out_shardings=sharding_on(self._target.device),
        )
        return _Compiled(function, messages)

    def _note(self, key: tuple[Hashable, ...]) -> None:
        self._count += 1
        keyed = zip([*self._varying, *self.segment.pinned], key, self._last_key, strict=False)
        culprit = next((node for node, now, before in keyed if now != before), None)
        self._last_key = key
        op = next(
            (op for op in self.segment.ops if culprit in list(op.reads())), self.segment.ops[0]
        )
        what = "value" if culprit in self.segment.pinned else "shape"
        subject = repr(culprit.name) if culprit else "its inputs"
        self._churn.note(self._count, op, f"the {what} of {subject} keeps changing")


def _is_host_ragged(value: Any) -> bool:
    if not isinstance(value, Ragged):
        return False
    return not isinstance(value.offsets[0] if value.offsets else value.count, jax.Array)


def _ragged_signature(x: Ragged) -> Hashable:
    return (
        len(x.offsets),
        x.offsets[0].shape if x.offsets else None,
        x.values.shape[1:],
        x.values.dtype,
    )


def _contents(value: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(value)
    return structure, tuple((leaf.shape, leaf.dtype, leaf.tobytes()) for leaf in leaves)
