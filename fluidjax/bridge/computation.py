"""A program as a pure function: `(state, feed, keys) -> (fetches, updates)`."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from fluidjax.bridge.interpreter import Context, Environment, draws, evaluate, has_effects
from fluidjax.bridge.messages import describe_missing
from fluidjax.bridge.random import KeySource
from fluidjax.bridge.support import linked_graph, require_support
from fluidjax.ir import Graph, OpNode, Program, VarNode
from fluidjax.ir.graph import NodeSlots, free_variables
from fluidjax.ir.passes.prune import fetch_node, needed_ops, prune
from fluidjax.ops.registry import holds, traits_of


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
        _keep_frozen_statistics(linked_graph(graph))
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

    def copy(self) -> Computation:
        """The same computation on nodes of its own, for passes to rewrite."""

        @functools.cache
        def node(original: VarNode) -> VarNode:
            return dataclasses.replace(original, producer=None)

        def slots(original: NodeSlots) -> NodeSlots:
            return {slot: [n and node(n) for n in nodes] for slot, nodes in original.items()}

        @functools.cache
        def op(original: OpNode) -> OpNode:
            inputs, outputs = slots(original.inputs), slots(original.outputs)
            forward = original.forward and op(original.forward)
            return dataclasses.replace(original, inputs=inputs, outputs=outputs, forward=forward)

        graph = copy.copy(self.graph)
        graph.ops = list(map(op, self.ops))
        feeds, state, updates = (
            {name: node(n) for name, n in named.items()}
            for named in (self.feeds, self.state, self.updates)
        )
        return Computation(graph, feeds, list(map(node, self.fetches)), state, updates)

    @functools.cached_property
    def reads_variables(self) -> frozenset[str]:
        """The persistable tensors of its state."""
        kept = (node for node in self.state.values() if node.variable and node.persistable)
        return frozenset(node.name for node in kept if node.variable and node.variable.holds_data)

    @functools.cached_property
    def random_op(self) -> OpNode | None:
        """The first op whose result depends on the keys, if any does."""
        ops = (op for op in self.graph.walk() if not op.block)
        return next((op for op in ops if draws(op) and op.attrs.get("dropout_prob") != 0), None)

    @property
    def program(self) -> Program:
        return self.graph.block.program

    @property
    def ops(self) -> Sequence[OpNode]:
        return self.graph.ops

    @property
    def targets(self) -> list[VarNode]:
        return [*self.fetches, *self.updates.values()]

    def context(self, keys: KeySource, **more: Any) -> Context:
        return Context(self.graph.paddle_version, self.program.random_seed, keys, **more)

    def fetch(self, env: Environment) -> list[Any]:
        for node in self.fetches:
            if env.get(node) is None and not node.is_array:
                raise describe_missing(node)
        return [env.get(node) for node in self.fetches]

    def __call__(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], keys: KeySource, **context: Any
    ) -> tuple[list[Any], dict[str, Any]]:
        """Evaluate all the ops. Under a trace, this is the body of a `traced_step`."""
        env = {node: state.get(name) for name, node in self.state.items()}
        env |= {node: feed.get(name) for name, node in self.feeds.items()}
        evaluate(self.ops, env, self.context(keys, **context))
        written = {name: env.get(node) for name, node in self.updates.items()}
        return self.fetch(env), {name: x for name, x in written.items() if x is not None}


def _keep_frozen_statistics(graph: Graph) -> None:
    """What is written back unchanged is no update, so it counts as a weight and can be folded."""
    for op in reversed(graph.ops):
        traits = traits_of(op.type)
        if holds(traits.frozen, op.type, op.attrs):
            for node in (
                n for slot in traits.statistics.split() for n in op.inputs.get(slot, ()) if n
            ):
                if graph.latest[node.name].producer is op:
                    graph.latest[node.name] = node
