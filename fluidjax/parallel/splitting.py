"""The pass that splits sparse tables, and their optimizers' state, by rows over all the devices."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from fluidjax.ir import Graph, OpNode, VarNode
from fluidjax.ir.graph import consumers
from fluidjax.ir.roles import is_optimizer
from fluidjax.parallel.sharding import private_accumulators

_LOOKUPS = "lookup_table", "lookup_table_v2"
_GRADIENTS = "lookup_table_grad", "lookup_table_v2_grad"
# What weight decay is made of. Each works on a shard as it does on the whole.
_ELEMENTWISE = "scale", "sign", "sum"


@dataclasses.dataclass
class _Uses:
    """All that a graph does with a table.

    Attributes:
        state: The table and its accumulators.
        incoming: Where a whole gradient meets what is split.
    """

    table: VarNode
    state: list[VarNode]
    lookups: list[OpNode] = dataclasses.field(default_factory=list)
    gradients: list[OpNode] = dataclasses.field(default_factory=list)
    incoming: list[tuple[OpNode, VarNode]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Splitting:
    """Rewrites a graph whose gradients are summed, and returns the height of each split variable.

    A table stays whole if anything but a sparse lookup or an elementwise update reads it.

    Attributes:
        interleaved: Whether the devices take a row each in turn, which spreads frequent ids. If
            not, each takes one run of rows, and only a table that divides evenly is split.
        whole: The names that are fed or fetched.
    """

    devices: int
    interleaved: bool = True
    whole: Collection[str] = ()

    def __call__(self, graph: Graph) -> dict[str, int]:
        heights: dict[str, int] = {}
        for table in self._tables(graph):
            assert table.variable is not None
            (height, width), readers = table.variable.shape, consumers(graph.ops)
            if not (uses := self._uses(graph, table, readers)):
                continue
            layout = {"height": height, "run": 1 if self.interleaved else height // self.devices}
            _fetch_rows(graph, uses, layout)
            for op in uses.gradients:
                op.type, op.attrs = "rows_gradient", _role(op) | {"height": height, "width": width}
                del op.inputs["W"]
            for op, gradient in uses.incoming:
                is_private = len(readers[gradient]) == 1 and not self._is_seen(gradient)
                _shard_gradient(graph, op, gradient, layout, is_private)
            heights |= {node.name: height for node in uses.state}
        return heights

    def _is_seen(self, node: VarNode) -> bool:
        return node.persistable or node.name in self.whole

    def _tables(self, graph: Graph) -> list[VarNode]:
        def divides(shape: Sequence[int]) -> bool:
            fits = len(shape) == 2 and 1 < self.devices <= shape[0]
            return fits and (self.interleaved or shape[0] % self.devices == 0)

        looked_up = (op.inputs["W"][0] for op in graph.ops if op.type in _LOOKUPS)
        return [
            node
            for node in dict.fromkeys(looked_up)
            if node and node.variable and node.persistable and node.producer is None
            if divides(node.variable.shape)
        ]

    def _uses(
        self, graph: Graph, table: VarNode, readers: Mapping[VarNode, Sequence[OpNode]]
    ) -> _Uses | None:
        uses, split = _Uses(table, [table]), {table}
        for op in graph.ops:
            if split.isdisjoint(op.reads()):
                continue
            if op.inputs.get("W") == [table] and op.attrs.get("is_sparse"):
                if op.type not in (*_LOOKUPS, *_GRADIENTS):
                    return None
                (uses.lookups if op.type in _LOOKUPS else uses.gradients).append(op)
                continue
            if op.type in _ELEMENTWISE:
                operands, written = op.inputs["X"], list(op.writes())
            elif is_optimizer(op) and op.inputs["Param"] == [table]:
                accumulators = private_accumulators(op, graph, readers)
                if not accumulators and (op.type != "sgd" or op.inputs.get("MasterParam")):
                    return None
                uses.state += accumulators
                kept = {node.name for node in uses.state}
                operands, written = op.inputs["Grad"], [n for n in op.writes() if n.name in kept]
            else:
                return None
            uses.incoming += [(op, node) for node in operands if node and node not in split]
            split.update(written)
        split.update(uses.state)
        names = {node.name for node in uses.state}
        escapes = (n.name in self.whole if n.name in names else self._is_seen(n) for n in split)
        overwritten = (graph.latest[name] not in split for name in names)
        return None if any(escapes) or any(overwritten) else uses


def split_variables(graph: Graph) -> list[str]:
    """The variables that a job will split, of a graph that has not been built for one."""
    return list(Splitting(devices=2)(graph))


def _role(op: OpNode) -> dict[str, Any]:
    return {"op_role": op.attrs.get("op_role", 0)}


def _batches(graph: Graph, lookups: Sequence[OpNode]) -> Iterator[list[OpNode]]:
    """Runs of lookups that can share one exchange, since the first has the ids of all at hand."""
    position: dict[OpNode | None, int] = {op: index for index, op in enumerate(graph.ops)}
    batch: list[OpNode] = []
    for op in lookups:
        ready = max(position.get(node.producer, -1) for node in op.reads())
        if batch and (ready >= position[batch[0]] or _padding(op) != _padding(batch[0])):
            yield batch
            batch = []
        batch.append(op)
    if batch:
        yield batch


def _padding(lookup: OpNode) -> int:
    return int(lookup.attrs.get("padding_idx", -1))


def _fetch_rows(graph: Graph, uses: _Uses, layout: dict[str, int]) -> None:
    """Have each lookup read a table of just the rows that its batch has asked for."""
    name = uses.table.name
    for batch in list(_batches(graph, uses.lookups)):
        ids = [op.inputs["Ids"][0] for op in batch]
        rows, found = VarNode(f"{name}@ROWS"), VarNode(f"{name}@FOUND")
        places: list[VarNode | None] = [VarNode(f"{node and node.name}@PLACES") for node in ids]
        attrs = {"height": layout["height"], "padding_idx": _padding(batch[0])}
        outputs = {"Rows": [rows], "Places": places}
        at, source = graph.ops.index(batch[0]), batch[0].source
        graph.ops[at:at] = [
            OpNode("list_rows", {"Ids": ids}, outputs, attrs, source=source),  # type: ignore[arg-type]
            OpNode(
                "fetch_rows", {"Rows": [rows], "Shard": [uses.table]}, {"Out": [found]}, {**layout}
            ),
        ]
        for op, place in zip(batch, places, strict=True):
            op.inputs, op.attrs = {"Ids": [place], "W": [found]}, op.attrs | {"padding_idx": -1}


def _shard_gradient(
    graph: Graph, op: OpNode, gradient: VarNode, layout: dict[str, int], is_private: bool
) -> None:
    """Give `op` this device's rows of a gradient. Unless another op needs it, it is never whole."""
    shard, summing = VarNode(f"{gradient.name}@SHARD"), gradient.producer
    type, inputs = "own_rows", {"X": list[VarNode | None]([gradient])}
    if is_private and summing and summing.type == "sum_gradients":
        at = summing.outputs["Out"].index(gradient)
        del summing.outputs["Out"][at]
        type, inputs = "send_rows", summing.inputs | {"X": [summing.inputs["X"].pop(at)]}
        if graph.latest[gradient.name] is gradient:
            del graph.latest[gradient.name]
        if not summing.inputs["X"]:
            graph.ops.remove(summing)
    graph.ops.insert(
        graph.ops.index(op), OpNode(type, inputs, {"Out": [shard]}, _role(op) | layout)
    )
    op.inputs = {s: [shard if n is gradient else n for n in ns] for s, ns in op.inputs.items()}
