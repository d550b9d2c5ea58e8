"""An executable for callers who have an x64 mode of their own."""

from collections.abc import Mapping
from typing import Any

from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import Outcome, spoiled, zero_padded
from fluidjax.bridge.wide import Leaving, computes_int64, wide_dtypes, wide_step
from fluidjax.bridge.x64 import unshared
from fluidjax.cache import count_compilation
from fluidjax.ir import VarNode
from fluidjax.runtime.executable import Executable
from fluidjax.values.tagged import untag


class ExactExecutable(Executable):
    """Its `apply` computes int64 in 64 bits, whatever the caller's mode."""

    def apply(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: KeySource
    ) -> tuple[list[Any], dict[str, Any], Outcome]:
        return super().apply({name: unshared(value) for name, value in state.items()}, feed, keys)

    def _step(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: Any, on_host: bool = False
    ) -> tuple[list[Any], dict[str, Any], Outcome]:
        pure, targets = self._pure, set(self._pure.targets)
        if not computes_int64(pure.ops):
            return super()._step(state, feed, keys, on_host)

        def body(state: Mapping[str, Any], feed: Mapping[str, Any], leaving: Leaving) -> Any:
            # A check after the optimizer's ops would cost a copy of each sparse table.
            def on_write(node: VarNode, value: Any) -> None:
                if node in targets:
                    leaving(repr(node.name), value)

            feed = {name: zero_padded(value) for name, value in feed.items()}
            return pure(state, feed, keys, on_host=on_host, on_write=on_write)

        with self.options.tracing():
            dtypes = wide_dtypes({**pure.state, **pure.feeds})
            fetches, updates, outcome = wide_step(body, state, feed, dtypes)
        if not on_host:
            count_compilation()
        return [spoiled(zero_padded(untag(x)), outcome) for x in fetches], updates, outcome
