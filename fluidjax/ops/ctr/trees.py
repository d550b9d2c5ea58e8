"""Ops on trees: those of tree-based retrieval (TDM), and tree convolution. Node 0 means none."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.sequence.segments import keep, take
from fluidjax.values.dtypes import INT32, dtype_of


@op("tdm_child", inputs="X TreeInfo", outputs="Child LeafMask", rows=ROW_WISE, lod="Child LeafMask")
def tdm_child(x: Array, tree: Array, *, child_nums: int, dtype: int = INT32) -> tuple[Array, Array]:
    """A row of `tree` holds a node's item (0 unless it is a leaf), layer, parent and children."""
    if tree.shape[1] < 3 + child_nums:
        raise ValueError(f"TreeInfo has too few columns for {child_nums} children")
    check_index(x, tree.shape[0], "the node")
    children = take(tree, x)[..., 3 : 3 + child_nums]
    has_children = (x != 0) & (children[..., 0] != 0)
    children = keep(has_children, children)
    check_index(children, tree.shape[0], "the child")
    is_leaf = keep(has_children, jnp.asarray(tree)[children, 0] != 0)
    return children.astype(dtype_of(dtype)), is_leaf.astype(dtype_of(dtype))


def _distinct(key: Array, rows: int, count: int, size: int) -> Array:
    """For each row, `count` different numbers below `size`, by Floyd's algorithm."""
    draw_key, order_key = jax.random.split(key)
    tops = jnp.arange(size - count, size, dtype=np.int32)
    draws = jax.random.randint(draw_key, (rows, count), 0, tops + 1, np.int32)

    def add(k: Array, chosen: Array) -> Array:
        taken = (chosen == draws[:, k, None]).any(axis=1)
        return chosen.at[:, k].set(jnp.where(taken, tops[k], draws[:, k]))

    chosen = lax.fori_loop(0, count, add, jnp.full_like(draws, -1))
    return jax.random.permutation(order_key, chosen, axis=1, independent=True)


def _negatives(key: Array, nodes: Array, positive: Array, count: int) -> Array:
    """For each `positive`, `count` other `nodes`: draw one too many, and drop it if it is there."""
    if count >= len(nodes):
        raise ValueError(f"cannot draw {count} negatives from a layer of {len(nodes)} nodes")
    drawn = take(nodes, _distinct(key, len(positive), count + 1, len(nodes)))
    passed = jnp.cumsum(drawn == positive[:, None], axis=1) > 0
    return jnp.where(passed[:, :-1], drawn[:, 1:], drawn[:, :-1])


@op("tdm_sampler", inputs="X Travel Layer", outputs="Out Labels Mask", rows=ROW_WISE, lod="")
def tdm_sampler(
    x: Array,
    travel: Array,
    nodes: Array,
    *,
    rng: Array,
    output_positive: bool = True,
    neg_samples_num_list: Sequence[int] = (),
    layer_offset_lod: Sequence[int] = (),
    dtype: int = INT32,
) -> tuple[Array, ...]:
    """For each layer, the node on the path to the item `x`, then others drawn without repeats."""
    depth = len(neg_samples_num_list)
    if travel.shape[1] != depth or len(layer_offset_lod) <= depth:
        raise ValueError(f"Travel and layer_offset_lod must both describe {depth} layers")
    check_index(x, travel.shape[0], "the item")
    paths, layers = take(travel, x.reshape(x.shape[0])), []
    for k, count in enumerate(neg_samples_num_list):
        positive, (start, end) = paths[:, k], layer_offset_lod[k : k + 2]
        in_layer = (positive == 0) | (positive >= start) & (positive <= end)
        check(in_layer, f"the node {{}} of Travel is not in layer {k}", positive)
        others = _negatives(jax.random.fold_in(rng, k), nodes.ravel()[start:end], positive, count)
        samples = jnp.hstack([positive[:, None], others])
        labels = jnp.zeros_like(samples).at[:, 0].set(1)
        parts = (samples, labels, jnp.ones_like(samples))
        layers.append([keep(positive != 0, p[:, 0 if output_positive else 1 :]) for p in parts])
    return tuple(jnp.hstack(parts).astype(dtype_of(dtype)) for parts in zip(*layers, strict=True))


def _family(edges: Array, size: int) -> tuple[Array, Array, Array]:
    """For each node from 0 to `size`: its parent, its number of parents, and where it stands
    among its siblings, from 0 for the first to 1 for the last."""
    parent, child = edges.T
    order = jnp.argsort(parent, stable=True)
    parent, child = parent[order], child[order]
    first, end = (jnp.searchsorted(parent, parent, side) for side in ("left", "right"))
    place = (jnp.arange(len(parent)) - first) / jnp.maximum(end - first - 1, 1)
    place = jnp.where(end - first == 1, 0.5, place)
    nodes = jnp.zeros(size + 1, edges.dtype)
    counts = nodes.at[child].add(child != 0)
    return nodes.at[child].set(parent), counts, nodes.astype(place.dtype).at[child].set(place)


@op("tree_conv", inputs="NodesVector EdgeSet Filter", rows=RowWise("NodesVector EdgeSet"), lod="")
def tree_conv(x: Array, edges: Array, filter: Array, *, max_depth: int = 2) -> Array:
    """Convolve each node with its descendants, under a blend of a left, right and top filter.

    Nodes are numbered from 1. The list of `edges` ends at the first that has a 0.
    """
    batch, size, _ = x.shape
    present = (edges != 0).all(axis=2)
    edges = keep(jnp.cumsum(~present, axis=1) == 0, edges)
    check_index(edges, size + 1, "the node")
    parent, parents, place = jax.vmap(_family, (0, None))(edges, size)
    nodes = jnp.arange(1, size + 1)
    check(parents[:, 1:] <= 1, "EdgeSet is not a tree: node {} has several parents", nodes)

    patches = jnp.zeros((*x.shape, 3), x.dtype).at[..., 2].set(x)
    ancestor = jnp.broadcast_to(nodes, (batch, size))
    for depth in range(1, max_depth):
        ancestor = jnp.take_along_axis(parent, ancestor, axis=1)
        check(ancestor != nodes, "EdgeSet is not a tree: node {} descends from itself", nodes)
        top = 1 - depth / max_depth
        left = (1 - top) * place[:, 1:].astype(x.dtype)
        blend = jnp.stack([left, (1 - top) * (1 - left), jnp.full_like(left, top)], axis=2)
        target = patches.at[jnp.arange(batch)[:, None], jnp.where(ancestor, ancestor - 1, size)]
        patches = target.add(x[..., None] * blend[:, :, None], mode="drop")
    in_tree = nodes <= present.sum(axis=1, keepdims=True) + 1
    return jnp.tensordot(keep(in_tree, patches), filter, 2)
