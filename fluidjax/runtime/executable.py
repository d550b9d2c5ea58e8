"""Executable: a computation made ready for one device. Whatever runs a program goes through it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context, Environment, is_random
from fluidjax.bridge.partition import Segment
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, spoiled, traced_step, zero_padded
from fluidjax.errors import FeedError
from fluidjax.ir import Program, VarNode
from fluidjax.runtime.cache import count_compilation, shared_property
from fluidjax.runtime.constants import Constants
from fluidjax.runtime.feeds import check_untruncated, feed_specs
from fluidjax.runtime.optimize import optimize
from fluidjax.runtime.options import Options
from fluidjax.runtime.ownership import HeldSignals, host_copy
from fluidjax.runtime.plan import Donations, Launch, Plan, Runnable
from fluidjax.runtime.segments import Backend
from fluidjax.values.buckets import Buckets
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
        buckets: The sizes that ragged inputs have been padded to.
    """

    def __init__(
        self,
        computation: Computation,
        device: Any,
        options: Options,
        *,
        strict: bool = False,
        buckets: Buckets | None = None,
    ) -> None:
        self.computation, self.device, self.options = computation, device, options
        self.feed_specs, self.buckets = feed_specs(computation, strict), buckets or Buckets()
        self._is_random = any(map(is_random, computation.ops))
        self._traces = True

    def convert(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds that are used, checked and in the declared types."""
        return {name: spec.convert(feed[name]) for name, spec in self.feed_specs.items()}

    @shared_property
    def optimized(self) -> Computation:
        """The computation as `run` has it, after the passes."""
        return optimize(self.computation, self.device.platform, self.options, self._weights)

    @property
    def _weights(self) -> list[str]:
        state, updates = self.computation.state, self.computation.updates
        return [name for name, node in state.items() if node.persistable and name not in updates]

    @shared_property
    def _constants(self) -> Constants:
        weights = self._weights if self.options.optimize else ()
        return Constants(self.optimized, weights, self.device, self.options)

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
        backend = Backend(self.device, self.options, stable, self.buckets)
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
        with state.lock(), jax.enable_x64(True), HeldSignals() as signals:
            keys = state.next_keys(computation.program) if self._is_random else _NO_KEYS
            env, context = self._bind_feed(feed), computation.context(keys)
            self._bind_state(env, state, context)
            pending, last = dict(computation.updates), None

            def launch(runnable: Runnable, env: Environment, context: Context) -> Outcome:
                nonlocal last
                if runnable.segment.waits:
                    outcome = _unlocked(state, runnable.run, env, context)
                    self._bind_state(env, state, context)
                    return outcome
                if runnable.donated:
                    signals.hold()
                outcome, last = runnable.run(env, context), runnable
                for old in runnable.donated:
                    if (new := env[pending.pop(old.name)]) is not None:
                        self._write(state, old.name, new)
                return outcome

            outcome = self._execute(env, context, launch)
            fetches = computation.fetch(env)
            if pending:
                outcome.throw()
                signals.hold()
                for name, node in pending.items():
                    if env.get(node) is not None:
                        self._write(state, name, self._own(node, env[node]))
            fetches = list(map(self._release, computation.fetches, fetches))
        outcome.throw()
        if fetches and last is not None and last.segment.outputs:
            _wait(env[last.segment.outputs[0]])
        return fetches

    def _bind_feed(self, feed: Mapping[str, Any]) -> Environment:
        return {node: feed[name] for name, node in self.optimized.feeds.items()}

    def _bind_state(self, env: Environment, state: State, context: Context) -> None:
        device = self.device
        env.update(
            [(node, state.read(name, device)) for name, node in self.optimized.state.items()]
        )
        self._constants.bind(env, context)

    def _execute(self, env: Environment, context: Context, launch: Launch) -> Outcome:
        return self._plan.run(env, context, launch)

    def _write(self, state: State, name: str, value: Any) -> None:
        state.write(name, value, self.device)

    def _own(self, node: VarNode, value: Any) -> Any:
        """An update for the state to keep. XLA's results are fresh, but others may be aliases."""
        return host_copy(value if node.producer else jax.device_get(value))

    def _release(self, node: VarNode, value: Any) -> Any:
        """A fetch that may outlive the lock, after which a step may overwrite the state."""
        return host_copy(jax.device_get(value)) if node.persistable else value

    def apply(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: KeySource
    ) -> tuple[list[Any], dict[str, Any], Outcome]:
        """The fetches and the updates as a pure function, in the caller's x64 mode.

        A failed check raises if its outcome is known. If that is traced, the fetches are spoiled
        and the updates are the old values.
        """
        needed = self.computation.state
        if lacking := [name for name, n in needed.items() if n.persistable and name not in state]:
            raise FeedError(
                f"the parameters lack {lacking[0]!r} ({len(lacking)} are missing in all)"
            )
        state = {name: state[name] for name in needed if name in state}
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
        return jax.jit(self._step)

    def _step(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: Any, on_host: bool = False
    ) -> tuple[list[Any], dict[str, Any], Outcome]:
        feed = {name: zero_padded(value) for name, value in feed.items()}
        with self.options.tracing():
            body = functools.partial(self._pure, state, feed, keys, on_host=on_host)
            fetches, updates, outcome = traced_step(body, state)
        if not on_host:
            count_compilation()
        return [spoiled(zero_padded(untag(x)), outcome) for x in fetches], updates, outcome


def _unlocked(state: State, run: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """A reader's thread may have to run a program on this scope before it has a batch to give."""
    lock = state.lock()
    lock.__exit__(None, None, None)
    try:
        return run(*arguments)
    finally:
        state.lock().__enter__()


def _wait(value: Any) -> None:
    """On a CPU, XLA reads the caller's own arrays, which are borrowed only until we return."""
    for leaf in [value] if isinstance(value, jax.Array) else jax.tree.leaves(value):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            leaf.block_until_ready()
            return
