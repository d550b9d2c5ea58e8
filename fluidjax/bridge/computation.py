"""A program as a pure function: `(state, feed, stream) -> (fetches, updates)`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fluidjax.bridge.interpreter import Context, Environment, evaluate, has_effects
from fluidjax.bridge.messages import describe_missing
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.support import linked_graph, require_support
from fluidjax.ir import Graph, OpNode, Program, VarNode
from fluidjax.ir.graph import free_variables
from fluidjax.ir.passes.prune import fetch_node, needed_ops, prune


@dataclasses.dataclass(frozen=True, eq=False)
class Computation:
    """The ops that one way of running a program needs, checked and ready to be traced.

    Attributes:
        feeds: The fed values, by name.
        state: The other values that are read before they are written.
        updates: The last values of the persistable variables that are written.
    """

    graph: Graph
    feeds: Mapping[str, VarNode]
    fetches: Sequence[VarNode]
    state: Mapping[str, VarNode]
    updates: Mapping[str, VarNode]

    @classmethod
    def of_step(cls, graph: Graph, feeds: Sequence[str], fetches: Sequence[str]) -> Computation:
        """What an executor runs: all that reaches a fetch or a persistable variable."""
        linked_graph(graph)
        targets = [fetch_node(graph, name) for name in fetches]
        unwritten = {name: node for name, node in graph.latest.items() if node.producer is None}
        inputs = unwritten | graph.initial
        given = {name: inputs[name] for name in feeds if name in inputs}
        updates = {
            name: node
            for name, node in graph.latest.items()
            if node.persistable and (node.producer or name in given)
        }
        graph.ops = needed_ops(graph.ops, [*targets, *updates.values()], keep=has_effects)
        return cls._checked(graph, given, targets, updates)

    @classmethod
    def of_model(
        cls, program: Program, feeds: Sequence[str], fetches: Sequence[str]
    ) -> Computation:
        """What a model runs: only the ops between the feeds and the fetches, with no update."""
        graph = linked_graph(Graph(program.global_block()))
        given, targets = prune(graph, feeds, fetches)
        return cls._checked(graph, dict(zip(feeds, given, strict=True)), targets, {})

    @classmethod
    def _checked(
        cls,
        graph: Graph,
        feeds: Mapping[str, VarNode],
        fetches: Sequence[VarNode],
        updates: Mapping[str, VarNode],
    ) -> Computation:
        require_support(graph.ops, fetches)
        inputs = [*free_variables(graph.ops), *(n for n in fetches if n.producer is None)]
        state = {node.name: node for node in inputs if node is not feeds.get(node.name)}
        return cls(graph, feeds, fetches, state, updates)

    @property
    def ops(self) -> Sequence[OpNode]:
        return self.graph.ops

    @property
    def targets(self) -> list[VarNode]:
        return [*self.fetches, *self.updates.values()]

    def bind(self, state: Mapping[str, Any], feed: Mapping[str, Any]) -> Environment:
        env = {node: state.get(name) for name, node in self.state.items()}
        return env | {node: feed.get(name) for name, node in self.feeds.items()}

    def fetch(self, env: Environment) -> list[Any]:
        for node in self.fetches:
            if env.get(node) is None and not node.is_array:
                raise describe_missing(node)
        return [env.get(node) for node in self.fetches]

    def __call__(
        self,
        state: Mapping[str, Any],
        feed: Mapping[str, Any],
        stream: KeySource,
        *,
        on_host: bool = False,
    ) -> tuple[list[Any], dict[str, Any]]:
        """Evaluate all the ops. Under a trace, wrap this in `checks.collect`."""
        env = self.bind(state, feed)
        evaluate(self.ops, env, Context(self.graph.paddle_version, stream, on_host))
        written = {name: env.get(node) for name, node in self.updates.items()}
        return self.fetch(env), {name: x for name, x in written.items() if x is not None}
