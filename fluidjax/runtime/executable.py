"""Executable: a computation made ready for one device. Whatever runs a program goes through it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, is_random
from fluidjax.bridge.partition import Segment
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, spoiled, traced_step, zero_padded
from fluidjax.bridge.wide import Leaving, check_untruncated, computes_int64, wide_dtypes, wide_step
from fluidjax.bridge.x64 import unshared
from fluidjax.cache import count_compilation, shared_property
from fluidjax.errors import FeedError
from fluidjax.ir import Program, VarNode
from fluidjax.ir.graph import free_variables
from fluidjax.native.rewriting import with_kernels
from fluidjax.numpy_tier import xla
from fluidjax.runtime.constants import Constants
from fluidjax.runtime.feeds import feed_specs
from fluidjax.runtime.optimize import optimize
from fluidjax.runtime.options import Options
from fluidjax.runtime.ownership import HeldSignals, host_copy
from fluidjax.runtime.plan import Donations, Plan, Runnable, Transaction
from fluidjax.runtime.scope import ANYWHERE
from fluidjax.runtime.segments import Backend
from fluidjax.runtime.tiers import History
from fluidjax.values.tagged import untag

_NO_KEYS = KeySource.of(0)


class State(Protocol):
    """Where a run finds its variables: a `Scope`, or a model's parameters."""

    def lock(self) -> Any: ...
    def read(self, name: str, device: Any) -> Any: ...
    def write(self, name: str, value: Any, device: Any) -> None: ...
    def next_keys(self, program: Program) -> KeySource: ...


class Executable:
    """Runs a computation again and again: on a scope with `run`, or purely with `apply`.

    Args:
        strict: Whether every feed is held to its declared rank and kind of number.
        history: That of the runs so far, if they were another executable's.
        changing: Weights that another program updates, and of which nothing is worked out ahead.
    """

    def __init__(
        self,
        computation: Computation,
        device: Any,
        options: Options,
        *,
        strict: bool = False,
        history: History | None = None,
        changing: frozenset[str] = frozenset(),
    ) -> None:
        self.computation, self.device, self.options = computation, device, options
        self.feed_specs, self.history = feed_specs(computation, strict), history or History()
        self._is_random = any(map(is_random, computation.ops))
        self._traces, self._ran_xla, self._changing = True, False, changing

    def adapted(self) -> "Executable":
        """Itself after a run, or a successor if that has shown more weights to keep changing."""
        if not (changing := self._constants.changing):
            return self
        changing |= self._changing
        return Executable(self.computation, self.device, self.options, changing=changing)

    def convert(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds that are used, checked and in the declared types."""
        return {name: spec.convert(feed[name]) for name, spec in self.feed_specs.items()}

    @shared_property
    def optimized(self) -> Computation:
        """The computation as `run` has it, after the passes."""
        return optimize(self.computation, self.device.platform, self.options, self._weights)

    @property
    def _weights(self) -> list[str]:
        state, changing = self.computation.state, {*self.computation.updates, *self._changing}
        return [name for name, node in state.items() if node.persistable and name not in changing]

    @shared_property
    def _constants(self) -> Constants:
        weights = self._weights if self.options.optimize else ()
        return Constants(self.optimized, weights)

    @property
    def _donations(self) -> Donations:
        state, updates = self.optimized.state, self.optimized.updates
        fetched = set(self.optimized.fetches)
        return {
            n: updates[name] for name, n in state.items() if name in updates and n not in fetched
        }

    @shared_property
    def _plan(self) -> Plan:
        computation, ops = self.optimized, self._constants.rest
        stable = {*computation.state.values(), *self._constants.nodes}
        backend = Backend(self.device, self.options, stable, self.history)
        # XLA takes far longer over a startup program as a whole than over its few kinds of op.
        initialises = computation.updates and not any(any(op.reads()) for op in ops)
        one_by_one = dict.fromkeys(ops if initialises else (), "it runs once")
        return Plan(ops, computation.targets, backend.runnable, self._donations, one_by_one)

    @property
    def segments(self) -> list[Segment]:
        """How `run` is split between XLA and the host. A run may find that one has to be cut."""
        return [runnable.segment for runnable in self._plan.runnables]

    def run(self, state: State, feed: Mapping[str, Any]) -> list[Any]:
        """The fetches for a converted feed. The state gets all its updates, or none.

        A fetch may still share memory with the feed: `to_user` makes it the caller's own.
        """
        computation = self.optimized
        if not computation.fetches:
            feed = host_copy(feed)  # Nothing waits for the step, which may outlast this call.
        with state.lock(), jax.enable_x64(True), self.options.limiting(), HeldSignals() as signals:
            keys = state.next_keys(computation.program) if self._is_random else _NO_KEYS
            env = {node: feed[name] for name, node in computation.feeds.items()}
            run = _Run(self, state, env, computation.context(keys), signals)
            outcome = self._execute(env, run.context, run)
            fetches = computation.fetch(env)
            run.commit(outcome)
            fetches = list(map(self._release, computation.fetches, fetches))
        outcome.throw()
        if fetches:
            _wait(run.last_result)
        return fetches

    @shared_property
    def _unfolded_state(self) -> list[tuple[str, VarNode]]:
        read = {*free_variables(self._constants.rest), *self.optimized.targets}
        return [(name, node) for name, node in self.optimized.state.items() if node in read]

    def _bind_state(self, env: Environment, state: State, context: Context, device: Any) -> None:
        env.update([(node, state.read(name, device)) for name, node in self._unfolded_state])
        self._constants.bind(env, state.read, device, context)

    def _execute(self, env: Environment, context: Context, transaction: Transaction) -> Outcome:
        return self._plan.run(env, context, transaction)

    def _write(self, state: State, name: str, value: Any) -> None:
        state.write(name, value, self.device)

    def _release(self, node: VarNode, value: Any) -> Any:
        """A fetch that may outlive the lock, after which a step may overwrite the state."""
        return host_copy(jax.device_get(value)) if node.persistable else value

    def apply(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: KeySource
    ) -> tuple[list[Any], dict[str, Any], Outcome]:
        """The fetches and the updates as a pure function, in the types of the caller's x64 mode.

        A failed check raises if its outcome is known. If that is traced, the fetches are spoiled
        and the updates are the old values.
        """
        xla.require_usable("a JAX function")
        needed = self.computation.state
        if lacking := [name for name, n in needed.items() if n.persistable and name not in state]:
            raise FeedError(
                f"the parameters lack {lacking[0]!r} ({len(lacking)} are missing in all)"
            )
        state = {name: unshared(state[name]) for name in needed if name in state}
        for name, value in (*state.items(), *feed.items()):
            check_untruncated(name, value)
        try:
            result = self._jitted(state, dict(feed), keys) if self._traces else None
        except Cut:
            self._traces, result = False, None
        # Op by op, whatever the caller has not traced is known.
        fetches, updates, outcome = result or self._step(state, feed, keys, on_host=True)
        outcome.throw()
        if any(isinstance(x, np.ndarray) for x in jax.tree.leaves((state, feed))):
            _wait((fetches, updates))
        return fetches, updates, outcome

    @shared_property
    def _pure(self) -> Computation:
        return optimize(self.computation, self.device.platform, self.options)

    @shared_property
    def _jitted(self) -> Any:
        has_kernels = self.options.has_kernels(self.device)
        return jax.jit(with_kernels(self._step) if has_kernels else self._step)

    def _step(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: Any, on_host: bool = False
    ) -> tuple[list[Any], dict[str, Any], Outcome]:
        pure, targets = self._pure, set(self._pure.targets)

        def body(state: Mapping[str, Any], feed: Mapping[str, Any], **more: Any) -> Any:
            feed = {name: zero_padded(value) for name, value in feed.items()}
            return pure(state, feed, keys, on_host=on_host, **more)

        def wide_body(state: Mapping[str, Any], feed: Mapping[str, Any], leaving: Leaving) -> Any:
            # A check after the optimizer's ops would cost a copy of each sparse table.
            def on_write(node: VarNode, value: Any) -> None:
                if node in targets:
                    leaving(repr(node.name), value)

            return body(state, feed, on_write=on_write)

        with self.options.tracing():
            if computes_int64(pure.ops):
                dtypes = wide_dtypes({**pure.state, **pure.feeds})
                fetches, updates, outcome = wide_step(wide_body, state, feed, dtypes)
            else:
                fetches, updates, outcome = traced_step(lambda: body(state, feed), state)
        if not on_host:
            count_compilation()
        return [spoiled(zero_padded(untag(x)), outcome) for x in fetches], updates, outcome


class _Run(Transaction):
    """One run's hold on its state.

    Attributes:
        last_result: A value that is ready once all that the run has started has finished.
    """

    def __init__(
        self,
        executable: Executable,
        state: State,
        env: Environment,
        context: Context,
        signals: HeldSignals,
    ) -> None:
        self._executable, self._state, self._env, self._signals = executable, state, env, signals
        self.context, self.last_result = context, None
        self._pending, self._ran_xla = dict(executable.optimized.updates), False
        # NumPy reads arrays wherever they are, so the state moves only for compiled code.
        self._bind(executable.device if executable._ran_xla and xla.is_usable() else ANYWHERE)

    def _bind(self, device: Any) -> None:
        self._device = device
        self._executable._bind_state(self._env, self._state, self.context, device)

    def before_xla(self) -> None:
        self._ran_xla = True
        if self._device is ANYWHERE:
            self._bind(self._executable.device)

    def before_overwriting(self) -> None:
        self._signals.hold()

    def launch(self, runnable: Runnable, env: Environment, context: Context) -> Outcome:
        if runnable.segment.waits and env is self._env:
            # A reader's thread may have to run a program on this scope before it has a batch.
            self._state.lock().__exit__(None, None, None)
            try:
                return runnable.run(env, context, self)
            finally:
                self._state.lock().__enter__()
                self._bind(self._device)
        outcome = runnable.run(env, context, self)
        if runnable.donated:
            self._store([old.name for old in runnable.donated])
        self.last_result = next(map(env.get, runnable.segment.outputs), None)
        return outcome

    def commit(self, outcome: Outcome) -> None:
        """Store the updates that did not take the place of their old values."""
        self._executable._ran_xla = self._ran_xla
        if self._pending:
            outcome.throw()
            self._store(list(self._pending))

    def _store(self, names: Sequence[str]) -> None:
        self._signals.hold()
        for name in names:
            node = self._pending.pop(name)
            if (value := self._env.get(node)) is None:
                continue
            # XLA's results are nobody else's, and nor are those of NumPy's that are writeable.
            if not node.producer:
                value = host_copy(jax.device_get(value))
            elif not (
                value.flags.writeable if type(value) is np.ndarray else isinstance(value, jax.Array)
            ):
                value = host_copy(value)
            self._executable._write(self._state, name, value)


def _wait(value: Any) -> None:
    """On a CPU, XLA reads the caller's own arrays, which are borrowed only until we return."""
    for leaf in [value] if isinstance(value, jax.Array) else jax.tree.leaves(value):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            leaf.block_until_ready()
            return
