"""Running one segment: compiled by XLA and cached, or op by op on the host."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, definition_of, evaluate, is_random
from fluidjax.bridge.partition import Segment, values_to_pin
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, traced_step
from fluidjax.ir import OpNode, VarNode
from fluidjax.runtime.cache import Cache, count_compilation
from fluidjax.runtime.compiler import jit_with_cpu_options
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import sharding_on
from fluidjax.runtime.plan import Donations, Plan, Runnable
from fluidjax.values import Ragged
from fluidjax.values.buckets import Buckets

_SHAPES_KEPT = 32
_COMPILATIONS_BEFORE_WARNING = 16


class RecompileWarner:
    """Warns, once for a whole program, when some part of it keeps being compiled."""

    def __init__(self) -> None:
        self._warned = False

    def note(self, count: int, op: OpNode, cause: str) -> None:
        count_compilation()
        if count > _COMPILATIONS_BEFORE_WARNING and not self._warned:
            self._warned = True
            warnings.warn(f"{op} has been compiled {count} times, because {cause}", stacklevel=2)


@dataclasses.dataclass(frozen=True)
class Backend:
    """Where and how the segments of a program run.

    Attributes:
        stable: Inputs such as weights, whose shapes are left for `jax.jit` to watch.
    """

    device: Any
    options: Options
    stable: Collection[VarNode] = ()
    buckets: Buckets = dataclasses.field(default_factory=Buckets)
    warner: RecompileWarner = dataclasses.field(default_factory=RecompileWarner)

    def runnable(self, segment: Segment, donated: Donations) -> Runnable:
        return HostSegment(segment, self) if segment.on_host else XlaSegment(segment, self, donated)


def donations_within(segment: Segment, donated: Donations) -> dict[VarNode, VarNode]:
    """Those that a segment can make."""
    inputs, outputs = set(segment.inputs) - set(segment.pinned), set(segment.outputs)
    return {old: new for old, new in donated.items() if old in inputs and new in outputs}


def trace_segment(
    ops: Sequence[OpNode],
    outputs: Sequence[VarNode],
    donated: Donations,
    env: Environment,
    context: Context,
) -> tuple[list[Any], Outcome]:
    def body() -> tuple[None, Environment]:
        evaluate(ops, env, context)
        return None, {new: env.get(new) for new in donated.values()}

    _, updates, outcome = traced_step(body, {new: env[old] for old, new in donated.items()})
    return list(map((env | updates).get, outputs)), outcome


def output_order(segment: Segment, donated: Donations) -> list[VarNode]:
    """JAX gives each donated buffer to the first output of its shape, so its heirs go first."""
    return list(dict.fromkeys([*donated.values(), *segment.outputs]))


def _signature(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype
    if isinstance(value, Ragged):
        return value.sizes, value.bounds, value.count is None, _signature(value.values)
    leaves, structure = jax.tree.flatten(value)
    return structure, tuple(getattr(leaf, "shape", None) for leaf in leaves)


def _contents(value: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(value)
    return structure, tuple((leaf.shape, leaf.dtype, leaf.tobytes()) for leaf in leaves)


def _to_host(value: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, value)


class HostSegment:
    """Runs its ops one by one, on exact values. A sub-block is a plan of its own."""

    def __init__(self, segment: Segment, backend: Backend) -> None:
        self.segment, self._backend = segment, backend
        self.donated: Donations = {}
        # JAX ops that run on the host are still compiled, piece by piece, for each new shape.
        plain = (op for op in segment.ops if not op.block)
        self._eager = [
            op for op in plain if not (definition_of(op).host or definition_of(op).folds)
        ]
        self._seen: Cache[None] = Cache(_SHAPES_KEPT)
        self._count = 0
        self._blocks: dict[tuple[VarNode, ...], Plan] = {}

    def run(self, env: Environment, context: Context) -> Outcome:
        stable = self._backend.stable
        local = {
            n: env.get(n) if n in stable else _to_host(env.get(n)) for n in self.segment.inputs
        }
        context = dataclasses.replace(context, on_host=True, run_block=self._run_block)
        with jax.default_device(self._backend.device), self._backend.options.tracing():
            evaluate(self.segment.ops, local, context)
        env.update({node: _to_host(local.get(node)) for node in self.segment.outputs})
        if self._eager:
            touched = (node for op in self._eager for node in (*op.reads(), *op.writes()))
            shapes = tuple(_signature(local.get(n)) for n in touched if not n.is_array)
            self._seen.get(shapes, self._note)
        return Outcome()

    def _note(self) -> None:
        self._count += 1
        cause = "it runs at the exact size of inputs whose size varies"
        self._backend.warner.note(self._count, self._eager[0], cause)

    def _run_block(
        self, ops: Sequence[OpNode], targets: Sequence[VarNode], env: Environment, context: Context
    ) -> None:
        if (key := tuple(targets)) not in self._blocks:
            weights = {n for op in ops for n in op.reads() if n.persistable and not n.producer}
            backend = dataclasses.replace(self._backend, stable=weights)
            growing = (op for op in ops if any(node.is_array for node in op.reads()))
            on_host = dict.fromkeys(growing, "its tensor array grows")
            self._blocks.setdefault(key, Plan(ops, targets, backend.runnable, on_host=on_host))
        self._blocks[key].run(env, dataclasses.replace(context, on_host=False)).throw()


class XlaSegment:
    """Compiles a segment once for each shape of its inputs, value of its pins and bucket."""

    def __init__(self, segment: Segment, backend: Backend, donated: Donations) -> None:
        self.segment, self._backend = segment, backend
        self.donated: Donations = donations_within(segment, donated)
        self._outputs = output_order(segment, self.donated)
        free = [n for n in segment.inputs if n not in segment.pinned and n not in self.donated]
        self._kept = [node for node in free if node in backend.stable]
        self._varying = [node for node in free if node not in backend.stable]
        self._random = any(map(is_random, segment.ops))
        self._cache: Cache[Callable[..., Any]] = Cache(_SHAPES_KEPT)
        self._count = 0
        self._last_key: tuple[Hashable, ...] = ()
        # Dense results of host ops, such as boxes, are padded once their rows are seen to vary.
        self._rows: dict[VarNode, int | None] = {
            n: None for n in self._varying if n.producer and definition_of(n.producer).host
        }
        self._padded_rows: set[VarNode] = set()

    def run(self, env: Environment, context: Context) -> Outcome:
        try:
            return self._run(env, context)
        except Cut:
            if not self._padded_rows:
                raise
            # Compiling for each number of rows beats leaving XLA.
            self._rows, self._padded_rows = {}, set()
            return self._run(env, context)

    def _run(self, env: Environment, context: Context) -> Outcome:
        given = {node: env.get(node) for node in self._varying}
        for node in self._rows:
            given[node] = self._ragged_if_rows_vary(node, given[node])
        varying = list(self._backend.buckets.pad(given).values())
        pinned = [_to_host(env.get(node)) for node in self.segment.pinned]
        key = (*map(_signature, varying), *map(_contents, pinned))
        compiled = self._cache.get(key, lambda: self._compile(key, pinned, context))
        keys = context.keys
        seeds = np.array([keys.seed, *keys.path], np.uint32) if self._random else None
        donated, kept = list(map(env.get, self.donated)), list(map(env.get, self._kept))
        outputs, outcome = compiled(donated, kept, varying, seeds)
        env.update(zip(self._outputs, outputs, strict=True))
        return outcome  # type: ignore[no-any-return]

    def _ragged_if_rows_vary(self, node: VarNode, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or not value.ndim:
            return value
        if self._rows[node] not in (None, len(value)):
            self._padded_rows.add(node)
        self._rows[node] = len(value)
        return Ragged(value, (), ()) if node in self._padded_rows else value  # type: ignore[arg-type]

    def _compile(
        self, key: tuple[Hashable, ...], pinned: Sequence[Any], context: Context
    ) -> Callable[..., Any]:
        segment, backend = self.segment, self._backend
        inputs = [*self.donated, *self._kept, *self._varying, *segment.pinned]
        pinned = jax.tree.map(np.array, pinned)

        def step(donated: list[Any], kept: list[Any], varying: list[Any], seeds: Any) -> Any:
            env = dict(zip(inputs, [*donated, *kept, *varying, *pinned], strict=True))
            seed, *path = (0,) if seeds is None else seeds
            traced = Context(
                context.paddle_version, context.program_seed, KeySource(seed, (*path,))
            )
            try:
                with backend.options.tracing():
                    result = trace_segment(segment.ops, self._outputs, self.donated, env, traced)
            except Cut as cut:
                raise Cut(cut.op, cut.reason, values_to_pin(cut.wanted, segment.ops, env)) from None
            self._note(key)
            return result

        return jit_with_cpu_options(
            step,
            backend.device.platform,
            training=any(op.forward for op in segment.ops),
            donate_argnums=0,
            out_shardings=sharding_on(backend.device),
        )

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
        self._backend.warner.note(self._count, op, f"the {what} of {subject} keeps changing")
