"""From a program's graph to the graph that every device runs, with collectives in it."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import jax

from fluidjax.errors import FluidError, UnsupportedError
from fluidjax.formats.atomic import atomic_file
from fluidjax.ir import Graph, Operator, OpNode, Program, VarNode
from fluidjax.ir.graphviz import to_graphviz
from fluidjax.ir.passes.branches import starts_backward_pass
from fluidjax.ir.passes.prune import fetch_node
from fluidjax.ir.program import GRAD
from fluidjax.ir.roles import OpRole, has_role, is_optimizer, seeds_loss
from fluidjax.ops.registry import definitions, forward_type, holds, traits_of
from fluidjax.parallel.replicas import AXIS
from fluidjax.parallel.sharding import shard_optimizers
from fluidjax.parallel.splitting import Splitting
from fluidjax.parallel.strategy import BuildStrategy

# More feeds: whether this device has a share of the batch, how many devices have a share of the
# same batch, and how many batches there are. With servers, each trainer's is a batch of its own.
ACTIVE, NUM_ACTIVE, NUM_BATCHES = COUNTS = "@ACTIVE", "@NUM_ACTIVE", "@NUM_BATCHES"
# Graph attributes, with the length of each variable that is held in shards: by the devices of each
# process, and by all those of the job.
SHARDED, SPLIT = "sharded", "split tables"
# The op that stands where a trainer would send a gradient to the servers.
MEAN = "mean_over_trainers"

Builder: TypeAlias = Callable[[Graph], Graph]

_Scale = BuildStrategy.GradientScaleStrategy


def create_builder(
    places: Collection[object],
    loss_name: str | None,
    parameter_names: Collection[str],
    strategy: BuildStrategy,
    splitting: Splitting | None = None,
) -> Builder:
    """The multi-device builder, in a printer if the strategy has a path, and in a checker.

    Args:
        places: Those of this process.
        loss_name: None for a program that does not train, or that has its own collectives.
        splitting: How to split sparse tables, if at all.
    """
    builder: Builder = MultiDeviceBuilder(
        len(places), loss_name, parameter_names, strategy, splitting
    )
    if strategy.debug_graphviz_path:
        builder = Printer(builder, str(strategy.debug_graphviz_path), len(places))
    return Checker(builder)


@dataclasses.dataclass(frozen=True)
class Checker:
    """Rejects a graph in which some op could never run."""

    builder: Builder

    def __call__(self, graph: Graph) -> Graph:
        graph = self.builder(graph)
        graph.check()
        return graph


@dataclasses.dataclass(frozen=True)
class Printer:
    """Draws the graph before and after."""

    builder: Builder
    prefix: str
    num_places: int

    def __call__(self, graph: Graph) -> Graph:
        self._write("_original_graph", to_graphviz(graph))
        graph = self.builder(graph)
        sharded = graph.get(SHARDED) | graph.get(SPLIT)

        def label(node: VarNode) -> str:
            where = "sharded over" if node.name in sharded else "on each of"
            return f"{node.name}\n{where} {self.num_places} places\nversion {node.version}"

        self._write("_multi_devices_graph", to_graphviz(graph, label))
        return graph

    def _write(self, suffix: str, text: str) -> None:
        with atomic_file(self.prefix + suffix) as file:
            file.write(text.encode())


@dataclasses.dataclass(frozen=True)
class MultiDeviceBuilder:
    """Rewrites a graph, in place, before its gradient ops are linked."""

    num_places: int
    loss_name: str | None
    parameter_names: Collection[str]
    strategy: BuildStrategy
    splitting: Splitting | None = None

    def __call__(self, graph: Graph) -> Graph:
        is_alone = self.num_places == jax.process_count() == 1
        if not is_alone and any(op.block and starts_backward_pass(op.block) for op in graph.ops):
            raise UnsupportedError(
                "a backward pass inside a branch cannot run on several places, which might take "
                "different branches. Return the loss from the branch, and minimize it outside"
            )
        for name in COUNTS:
            graph.initial[name] = graph.latest[name] = VarNode(name)
        means = [op for op in graph.ops if op.type == MEAN]
        if self.loss_name is not None:
            fetch_node(graph, self.loss_name)
        if trains := self.loss_name is not None or bool(means):
            self._scale_loss_gradient(graph)
            gradients = gradients_in(graph, self.parameter_names)
            self._sum(graph, self._weigh(graph, means, gradients) if means else gradients)
        graph.set(SPLIT, split := self.splitting(graph) if self.splitting else {})
        reduces = trains and self.strategy.reduce_strategy == BuildStrategy.ReduceStrategy.Reduce
        graph.set(SHARDED, shard_optimizers(graph, self.num_places, split) if reduces else {})
        for op in graph.walk():
            if self.strategy.sync_batch_norm and traits_of(_ruling_type(op.type)).pools_batch:
                op.attrs["use_sync_bn"] = True
            if _is_collective(op):
                op.attrs["axis_name"] = AXIS
        _protect_idle_devices(graph)
        return graph

    def _scale_loss_gradient(self, graph: Graph) -> None:
        scale = self.strategy.gradient_scale_strategy
        for op in [op for op in graph.ops if seeds_loss(op)]:
            (seed,) = op.writes()
            if scale == _Scale.Customized:
                graph.ops.remove(op)
                seed.producer, graph.initial[seed.name] = None, seed
            elif scale == _Scale.CoeffNumDevice:
                scaled, after = _next_version(seed), graph.ops.index(op) + 1
                _redirect(graph, graph.ops[after:], {seed: scaled})
                inputs = {"X": [seed], "Count": [graph.initial[NUM_ACTIVE]]}
                graph.ops.insert(after, OpNode("divide_by_devices", inputs, {"Out": [scaled]}))  # type: ignore[arg-type]

    def _weigh(self, graph: Graph, means: list[OpNode], gradients: list[VarNode]) -> list[VarNode]:
        """Turn each of `means` into this device's term of it, and return those."""
        counts = [graph.initial[NUM_BATCHES]]
        if self.num_places > 1 and any(op.inputs["X"][0] not in gradients for op in means):
            # A trainer clips the gradient of its whole batch, which each of its places then has.
            self._sum(graph, gradients, group=self.num_places)
            counts.append(graph.initial[NUM_ACTIVE])
        for op in means:
            op.type, op.inputs["Count"] = "divide_by_devices", list(counts)
            del op.attrs["trainers"]
        return [node for op in means for node in op.writes()]

    def _sum(self, graph: Graph, gradients: list[VarNode], **attrs: int) -> None:
        """Sum each gradient before anything reads it: at once or, to fuse, as late as can be."""
        sums = {node: _next_version(node) for node in gradients}
        _redirect(graph, graph.ops, sums)
        ops: list[OpNode] = []
        pending: dict[VarNode, VarNode] = {}

        def flush() -> None:
            if pending:
                inputs = {"X": list(pending.values()), "Active": [graph.initial[ACTIVE]]}
                ops.append(OpNode("sum_gradients", inputs, {"Out": list(pending)}, dict(attrs)))  # type: ignore[arg-type]
                pending.clear()

        for op in graph.ops:
            if any(node in pending for node in op.reads()):
                flush()
            ops.append(op)
            for node in filter(sums.__contains__, op.writes()):
                pending[sums[node]] = node
                if self.strategy.fuse_all_reduce_ops is False:
                    flush()
        flush()
        graph.ops = ops


def _ruling_type(type: str) -> str:
    """The type whose definition an op runs, or differentiates."""
    return type if type in definitions() else forward_type(type) or type


def _is_collective(op: Operator | OpNode) -> bool:
    """Whether the op, or the one that it is the gradient of, exchanges values between devices."""
    definition = definitions().get(_ruling_type(op.type))
    if definition is None or "axis_name" not in definition.attributes:
        return False
    return holds(definition.traits.pools_batch or True, definition.type, op.attrs)


def pools_batch(op: OpNode) -> bool:
    """Whether every device's rows count in the result of this op of a built graph."""
    return "axis_name" in op.attrs and bool(traits_of(op.type).pools_batch)


def has_collectives(program: Program) -> bool:
    """Whether a program was transpiled to exchange values by itself."""
    ops = (op for block in program.blocks for op in block.ops)
    return has_servers(program) or any(
        _is_collective(op) and not traits_of(_ruling_type(op.type)).pools_batch for op in ops
    )


def has_servers(program: Program) -> bool:
    """Whether a program was transpiled for a job with parameter servers."""
    return any(op.type == MEAN for op in program.global_block().ops)


def parameters_of(program: Program) -> list[str]:
    """The variables that a program trains. One read from a file does not mark them otherwise."""
    variables = program.global_block().vars
    return [name for name, v in variables.items() if v.persistable and name + GRAD in variables]


def gradients_in(graph: Graph, parameter_names: Collection[str]) -> list[VarNode]:
    """The parameters' gradients, as the backward pass leaves them for clipping and the rest."""
    marked: list[tuple[str, VarNode]] = []
    last: dict[str, VarNode] = {}
    for op in graph.ops:
        if has_role(op, OpRole.Backward) and not has_role(op, OpRole.Optimize):
            written = {node.name: node for node in op.writes()}
            names = op.attrs.get("op_role_var") or ()
            pairs = zip(names[::2], names[1::2], strict=False)
            marked += [(owner, written[name]) for owner, name in pairs if name in written]
            last |= written
    unmarked = set(parameter_names) - {owner for owner, _ in marked}
    found = [last[name + GRAD] for name in sorted(unmarked) if name + GRAD in last]
    return list(dict.fromkeys([*(node for _, node in marked), *found]))


def check_loss(program: Program, loss_name: str | None) -> None:
    """Refuse an unknown loss, or none for a program whose copies would then drift apart."""
    graph = Graph(program.global_block())
    if loss_name is not None:
        try:
            fetch_node(graph, loss_name)
        except FluidError as error:
            raise FluidError(f"the loss is unknown: {error}") from None
        return
    if any(map(is_optimizer, graph.walk())) and not has_collectives(program):
        raise FluidError("the program trains, so data parallelism needs its loss_name")


def _protect_idle_devices(graph: Graph) -> None:
    """Guard each variable that a device updates from its own share alone."""
    from_batch = {node for node in graph.initial.values() if not node.persistable}
    from_others: set[VarNode] = set()
    for op in graph.ops:
        if not from_batch.isdisjoint(op.reads()):
            from_batch.update(op.writes())
        if "axis_name" in op.attrs or not from_others.isdisjoint(op.reads()):
            from_others.update(op.writes())
    for name, old in graph.initial.items():
        new = graph.latest[name]
        if old.persistable and new in from_batch and new not in from_others:
            graph.latest[name] = _next_version(new)
            inputs = {"X": [new], "Old": [old], "Active": [graph.initial[ACTIVE]]}
            graph.ops.append(OpNode("unless_idle", inputs, {"Out": [graph.latest[name]]}))  # type: ignore[arg-type]


def _next_version(node: VarNode) -> VarNode:
    return VarNode(node.name, node.version + 1, node.variable)


def _redirect(graph: Graph, ops: Collection[OpNode], new: Mapping[VarNode, VarNode]) -> None:
    """Have `ops`, and fetches, read new values in place of old ones."""
    for op in ops:
        op.inputs = {s: [n and new.get(n, n) for n in nodes] for s, nodes in op.inputs.items()}
    graph.latest = {name: new.get(node, node) for name, node in graph.latest.items()}
