"""Sending values along the edges of a graph, as PGL and `paddle.geometric.send_*` do."""

import functools
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.segment_pooling import PoolType, pool_segments
from fluidjax.ops.traits import Indices

MessageOp: TypeAlias = Literal["ADD", "MUL"]

receiving_op = functools.partial(
    op,
    overrides={"out_size": "Out_size"},
    contents={"Src_index": Indices("X"), "Dst_index": Indices("X")},
)


def _at_nodes(x: Array, nodes: Array) -> Array:
    check_index(nodes, x.shape[0], "node")
    return jnp.take(x, nodes.ravel(), 0, mode="clip")


def _message(x: Array, y: Array, kind: MessageOp) -> Array:
    """Both have a row for each edge, and their features broadcast."""
    if x.shape[0] != y.shape[0]:
        raise ValueError(f"one operand has {x.shape[0]} edges, and the other {y.shape[0]}")
    rank = max(x.ndim, y.ndim)
    x, y = (jnp.expand_dims(each, range(1, 1 + rank - each.ndim)) for each in (x, y))
    return x + y if kind == "ADD" else x * y


def _receive(
    x: Array, messages: Array, targets: Array, out_size: Sequence[int], kind: PoolType
) -> Array:
    if targets.size != messages.shape[0]:
        raise ValueError(f"there are {messages.shape[0]} sources, but {targets.size} destinations")
    count = out_size[0] if out_size and out_size[0] > 0 else x.shape[0]
    check_index(targets, count, "node")
    return pool_segments(messages, targets.ravel(), count, kind)


@receiving_op("graph_send_recv", inputs="X Src_index Dst_index")
def graph_send_recv(
    x: Array,
    sources: Array,
    targets: Array,
    *,
    reduce_op: PoolType = "SUM",
    pool_type: PoolType = "SUM",
    out_size: Sequence[int] = (),
) -> Array:
    """Until Paddle 2.4, `reduce_op` was called `pool_type`."""
    kind = pool_type if reduce_op == "SUM" else reduce_op
    return _receive(x, _at_nodes(x, sources), targets, out_size, kind)


@receiving_op("graph_send_ue_recv", inputs="X Y Src_index Dst_index")
def graph_send_ue_recv(
    x: Array,
    edges: Array,
    sources: Array,
    targets: Array,
    *,
    message_op: MessageOp = "ADD",
    reduce_op: PoolType = "SUM",
    out_size: Sequence[int] = (),
) -> Array:
    messages = _message(_at_nodes(x, sources), edges, message_op)
    return _receive(x, messages, targets, out_size, reduce_op)


@op(
    "graph_send_uv",
    inputs="x y src_index dst_index",
    outputs="out",
    contents={"src_index": Indices("x"), "dst_index": Indices("y")},
)
def graph_send_uv(
    x: Array, y: Array, sources: Array, targets: Array, *, message_op: MessageOp = "ADD"
) -> Array:
    return _message(_at_nodes(x, sources), _at_nodes(y, targets), message_op)
