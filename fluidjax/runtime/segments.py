"""Running one segment: in NumPy, or compiled by XLA."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, definition_of, evaluate, is_random
from fluidjax.bridge.numpy_program import NumpyProgram
from fluidjax.bridge.partition import Segment, values_to_pin
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, traced_step
from fluidjax.ir import OpNode, VarNode
from fluidjax.native.rewriting import with_kernels
from fluidjax.numpy_tier import xla
from fluidjax.numpy_tier.eager import to_numpy
from fluidjax.numpy_tier.rules.control import iterations
from fluidjax.runtime import code_cache
from fluidjax.runtime.compilations import Compilation
from fluidjax.runtime.compiler import options_for
from fluidjax.runtime.options import Options
from fluidjax.runtime.ownership import InPlace
from fluidjax.runtime.places import sharding_on
from fluidjax.runtime.plan import Donations, Plan, Runnable, Transaction
from fluidjax.runtime.tiers import SAME_BUCKET, SAME_SHAPE, Count, History
from fluidjax.values import Ragged
from fluidjax.values.buckets import snugly_padded

_COMPILATIONS_BEFORE_WARNING = 16


class RecompileWarner:
    """Warns, once for a whole program, when some part of it keeps being compiled."""

    def __init__(self) -> None:
        self._warned = False

    def note(self, count: int, op: OpNode, cause: str) -> None:
        if count > _COMPILATIONS_BEFORE_WARNING and not self._warned:
            self._warned = True
            warnings.warn(f"{op} has been compiled {count} times, because {cause}", stacklevel=2)


@dataclasses.dataclass(frozen=True)
class Backend:
    """Where and how the segments of a program run.

    Attributes:
        stable: Inputs such as weights, whose shapes are not looked at unless a call fails.
    """

    device: Any
    options: Options
    stable: Collection[VarNode] = ()
    history: History = dataclasses.field(default_factory=History)
    warner: RecompileWarner = dataclasses.field(default_factory=RecompileWarner)

    @functools.cached_property
    def compiles_at_once(self) -> bool:
        """On a GPU, a step in NumPy could take longer than its compilation."""
        return self.options.tier == "xla" or self.device.platform != "cpu"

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
    """Runs its ops in NumPy, on real values. A sub-block is a plan of its own."""

    def __init__(self, segment: Segment, backend: Backend) -> None:
        self.segment, self._backend = segment, backend
        self.donated: Donations = {}
        self._program: NumpyProgram | None = None
        self._blocks: dict[tuple[VarNode, ...], Plan] = {}

    def run(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        self._program = self._program or NumpyProgram(
            self.segment.ops, self.segment.outputs, context
        )
        run_block = functools.partial(self._run_block, transaction)
        self._program.run(env, dataclasses.replace(context, run_block=run_block))
        return Outcome()

    def _run_block(
        self,
        transaction: Transaction,
        ops: Sequence[OpNode],
        targets: Sequence[VarNode],
        env: Environment,
        context: Context,
    ) -> None:
        if (key := tuple(targets)) not in self._blocks:
            weights = {n for op in ops for n in op.reads() if n.persistable and not n.producer}
            backend = dataclasses.replace(self._backend, stable=weights)
            growing = (op for op in ops if any(node.is_array for node in op.reads()))
            on_host = dict.fromkeys(growing, "its tensor array grows")
            self._blocks.setdefault(key, Plan(ops, targets, backend.runnable, on_host=on_host))
        env |= {node: to_numpy(x) for node, x in env.items() if isinstance(x, jax.core.Tracer)}
        context = dataclasses.replace(context, on_host=False, run_block=None)
        with jax.core.eval_context():
            self._blocks[key].run(env, context, transaction).throw()


class XlaSegment:
    """Compiles a segment for each shape of its inputs, value of its pins and bucket that repays it.

    NumPy answers until then.
    """

    def __init__(self, segment: Segment, backend: Backend, donated: Donations) -> None:
        self.segment, self._backend = segment, backend
        self.donated: Donations = donations_within(segment, donated)
        self._outputs = output_order(segment, self.donated)
        free = [n for n in segment.inputs if n not in segment.pinned and n not in self.donated]
        self._kept = [node for node in free if node in backend.stable]
        self._varying = [node for node in free if node not in backend.stable]
        self._random = any(map(is_random, segment.ops))
        self._has_blocks = any(op.block for op in segment.ops)
        self._from_host = [
            n for n in self._varying if n.producer and definition_of(n.producer).host
        ]
        parts = (
            *(op.type for op in segment.ops),
            *(n.name for n in (*segment.pinned, *segment.outputs)),
        )
        self._name = _digest(" ".join(parts))
        self._program: NumpyProgram | None = None
        self._compilations = 0
        self._last_key: tuple[Hashable, ...] = ()

    def run(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        history = self._backend.history
        try:
            return self._run(env, context, transaction)
        except Cut:
            if not history.stop_padding([node.name for node in self._from_host]):
                history.cut.add(self._name)
                raise
        # Compiling for each number of rows beats leaving XLA.
        return self.run(env, context, transaction)

    def _run(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        backend, varying = self._backend, list(map(env.get, self._varying))
        if self._from_host or Ragged in map(type, varying):
            varying = self._padded(env)
        pinned = [_to_host(env.get(node)) for node in self.segment.pinned]
        key = (*map(_signature, varying), *map(_contents, pinned))
        if backend.options.tier == "numpy" or not xla.is_usable():
            return self._run_in_numpy(env, context, transaction, Count())
        patience = SAME_BUCKET if Ragged in map(type, varying) else SAME_SHAPE
        count = backend.history.count(self._name, _digest(key), patience, backend.compiles_at_once)
        keys = context.keys
        seeds = np.array([keys.seed, *keys.path], np.uint32) if self._random else None

        def arguments() -> tuple[Any, ...]:
            return list(map(env.get, self.donated)), list(map(env.get, self._kept)), varying, seeds

        def compile() -> Compilation:
            count.compilation = self._compile(key, arguments(), pinned, context)
            return count.compilation

        if not 0 < count.due <= count.calls:
            if count.due and not count.compilation:
                compile().start()
            return self._run_in_numpy(env, context, transaction, count)
        transaction.before_xla()
        try:
            outputs, outcome = _call(count.compilation or compile(), arguments(), transaction)
        except _StateChanged:
            outputs, outcome = _call(compile(), arguments(), transaction)
        except Exception:
            count.compilation = None
            raise
        env.update(zip(self._outputs, outputs, strict=True))
        return outcome  # type: ignore[no-any-return]

    def _padded(self, env: Environment) -> list[Any]:
        """The varying inputs in their bucket. Rows from the host count as ragged once they vary."""
        history, given = self._backend.history, {node: env.get(node) for node in self._varying}
        for node in self._from_host:
            x: Any = given[node]
            if isinstance(x, np.ndarray) and x.ndim and history.rows_vary(node.name, len(x)):
                given[node] = Ragged(x, (), ())  # type: ignore[arg-type]
        return list(history.buckets.pad(given).values())

    def _run_in_numpy(
        self, env: Environment, context: Context, transaction: Transaction, count: Count
    ) -> Outcome:
        ops, in_place = self.segment.ops, InPlace(transaction.before_overwriting)
        self._program = self._program or NumpyProgram(ops, self._outputs, context, self.donated)
        # The trace of a loop holds only for one size of its sequences, so it should meet few.
        given = ((node, env.get(node)) for node in self._varying if self._has_blocks)
        local = env | {node: snugly_padded(x) for node, x in given if isinstance(x, Ragged)}
        loops = iterations.get()
        try:
            work = self._program.run(
                local, context, lambda n, places: in_place.lend(env[n], places)
            )
        except BaseException:
            in_place.undo()
            raise
        count.add(work, iterations.get() - loops)
        env.update((node, local[node]) for node in self._outputs)
        env.update((new, in_place.updated(env[old], env[new])) for old, new in self.donated.items())
        return Outcome()

    def _compile(
        self, key: tuple[Hashable, ...], arguments: Any, pinned: Sequence[Any], context: Context
    ) -> Compilation:
        segment, backend, sharding = self.segment, self._backend, sharding_on(self._backend.device)
        inputs = [*self.donated, *self._kept, *self._varying, *segment.pinned]
        pinned = jax.tree.map(np.array, pinned)
        specs = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
        )
        version, program_seed = context.paddle_version, context.program_seed
        has_kernels = backend.options.has_kernels(backend.device)

        def step(donated: list[Any], kept: list[Any], varying: list[Any], seeds: Any) -> Any:
            env = dict(zip(inputs, [*donated, *kept, *varying, *pinned], strict=True))
            seed, *path = (0,) if seeds is None else seeds
            traced = Context(
                version, program_seed, KeySource(seed, tuple(path)), shortcuts=has_kernels
            )
            try:
                return trace_segment(segment.ops, self._outputs, self.donated, env, traced)
            except Cut as cut:
                raise Cut(cut.op, cut.reason, values_to_pin(cut.wanted, segment.ops, env)) from None

        def build() -> Any:
            # With `keep_unused`, the lowered text says all that a call depends on.
            function = with_kernels(step) if has_kernels else step
            jitted = jax.jit(function, donate_argnums=0, out_shardings=sharding, keep_unused=True)
            with jax.enable_x64(True), backend.options.tracing(), backend.options.limiting():
                with xla.unforked:
                    lowered = (traced := jitted.trace(*specs)).lower()
                training, on_cpu = (
                    any(op.forward for op in segment.ops),
                    backend.device.platform == "cpu",
                )
                options = options_for(traced.jaxpr.jaxpr, training) if on_cpu else {}
                if backend.options.threads == 1 and on_cpu:
                    options = options | {"xla_cpu_multi_thread_eigen": False}
                return code_cache.compiled(lowered, options, backend.device)

        if backend.compiles_at_once:
            self._note(key)
        return Compilation(build)

    def _note(self, key: tuple[Hashable, ...]) -> None:
        self._compilations += 1
        keyed = zip([*self._varying, *self.segment.pinned], key, self._last_key, strict=False)
        culprit = next((node for node, now, before in keyed if now != before), None)
        self._last_key = key
        op = next(
            (op for op in self.segment.ops if culprit in list(op.reads())), self.segment.ops[0]
        )
        what = "value" if culprit in self.segment.pinned else "shape"
        subject = repr(culprit.name) if culprit else "its inputs"
        self._backend.warner.note(self._compilations, op, f"the {what} of {subject} keeps changing")


class _StateChanged(Exception):
    """Some variable no longer has the shape or the dtype that the code was compiled for."""


def _call(compilation: Compilation, arguments: Sequence[Any], transaction: Transaction) -> Any:
    compiled = compilation.result()
    if arguments[0]:
        transaction.before_overwriting()
    try:
        return compiled(*arguments)
    except TypeError as error:
        raise _StateChanged from error


@functools.lru_cache(maxsize=1024)
def _digest(key: Hashable) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]
