"""Layers for recommendation and text matching."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import Variable, convert_np_dtype_to_dtype_
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layers import nn
from fluidjax.fluid.layers.builder import Layer, apply, frozen
from fluidjax.fluid.layers.utils import convert_to_list
from fluidjax.ir.schemas import schemas

__all__ = [
    "fused_elemwise_activation", "fused_embedding_seq_pool", "match_matrix_tensor",
    "multiclass_nms2", "partial_concat", "partial_sum", "rank_attention", "search_pyramid_hash",
    "sequence_topk_avg_pooling", "shuffle_batch", "tdm_child", "tdm_sampler", "tree_conv",
    "var_conv_2d",
]  # fmt: skip


def shuffle_batch(x: Variable, seed: int | Variable | None = None) -> Variable:
    """The rows of `x`, in a new order at every step."""
    layer, attrs = Layer("shuffle_batch"), {}
    if not isinstance(seed, Variable):
        fallback = layer.main_program.random_seed
        first = (fallback or np.random.randint(-65536, 65535)) if seed is None else seed
        name, attrs = unique_name.generate("shuffle_batch_seed"), {"startup_seed": first}
        seed = layer.create_variable(name=name, dtype="int64", persistable=True)
    return layer.op("shuffle_batch", "Out ShuffleIdx:int64", X=x, Seed=seed, SeedOut=seed, **attrs)


def partial_concat(input: Any, start_index: int = 0, length: int = -1) -> Variable:
    """The same columns of several matrices, side by side."""
    return apply("partial_concat", X=input, start_index=start_index, length=length)


def partial_sum(input: Any, start_index: int = 0, length: int = -1) -> Variable:
    """The sum of the same columns of several matrices."""
    return apply("partial_sum", X=input, start_index=start_index, length=length)


def fused_embedding_seq_pool(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The sum of each sequence's embeddings."""
    layer = Layer(type := "fused_embedding_seq_pool")
    table = layer.create_parameter(param_attr, size, dtype)
    padding = -1 if padding_idx is None else padding_idx + size[0] * (padding_idx < 0)
    attrs = {"is_sparse": is_sparse, "combiner": combiner, "padding_idx": padding}
    return layer.op(type, Ids=input, W=table, **attrs)


def multiclass_nms2(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """As `multiclass_nms`, and if asked for, which box each detection is."""
    results = Layer("multiclass_nms2", name).ops_from("Out! Index:int64!", locals())
    return results if return_index else results[0]


def match_matrix_tensor(
    x: Variable,
    y: Variable,
    channel_num: int,
    act: str | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Bilinear scores for every pair of words of two sequences, and `x` times the weights."""
    layer = Layer(type := "match_matrix_tensor", name, act=act)
    weights = layer.create_parameter(param_attr, [x.shape[-1], channel_num, y.shape[-1]], dtype)
    scores, left = layer.ops(type, "Out Tmp!", X=x, Y=y, W=weights, dim_t=channel_num)
    return layer.append_activation(scores), left


def var_conv_2d(
    input: Variable,
    row: Variable,
    col: Variable,
    input_channel: int,
    output_channel: int,
    filter_size: Any,
    stride: Any = 1,
    param_attr: Any = None,
    act: str | None = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """A convolution of images whose heights and widths are the lengths of `row` and `col`."""
    layer = Layer("var_conv_2d", name, act=act)
    height, width = convert_to_list(filter_size, 2, "filter_size")
    down, across = convert_to_list(stride, 2, "stride")
    shape = [output_channel, input_channel * height * width]
    attrs = {"InputChannel": input_channel, "OutputChannel": output_channel}
    attrs |= {"KernelH": height, "KernelW": width, "StrideH": down, "StrideW": across}
    filters = layer.create_parameter(param_attr, shape, dtype)
    out = layer.op("var_conv_2d", "Out Col!", X=input, ROW=row, COLUMN=col, W=filters, **attrs)
    return layer.append_activation(out)


def sequence_topk_avg_pooling(
    input: Variable, row: Variable, col: Variable, topks: Sequence[int], channel_num: int
) -> Variable:
    """For each row and channel of such images, the mean of the k greatest, for each k."""
    arguments = {"ROW": row, "COLUMN": col, "topks": topks, "channel_num": channel_num}
    return apply("sequence_topk_avg_pooling", None, "Out pos!", X=input, **arguments)


def tdm_child(
    x: Variable, node_nums: int, child_nums: int, param_attr: Any = None, dtype: Any = "int32"
) -> tuple[Variable, ...]:
    """The children of some nodes of a tree, and which of them are leaves."""
    layer = Layer("tdm_child")
    tree = layer.create_parameter(param_attr, [node_nums, 3 + child_nums], dtype, False, Constant())
    attrs = {"child_nums": child_nums, "dtype": convert_np_dtype_to_dtype_(dtype)}
    return layer.ops("tdm_child", "Child LeafMask", X=x, TreeInfo=frozen(tree), **attrs)


def tdm_sampler(
    x: Variable,
    neg_samples_num_list: Sequence[int],
    layer_node_num_list: Sequence[int],
    leaf_node_num: int,
    tree_travel_attr: Any = None,
    tree_layer_attr: Any = None,
    output_positive: bool = True,
    output_list: bool = True,
    seed: int = 0,
    tree_dtype: Any = "int32",
    dtype: Any = "int32",
) -> tuple[Any, ...]:
    """At each level of a tree, a leaf's ancestor and random others: nodes, labels and a mask."""
    layer, levels = Layer("tdm_sampler"), len(layer_node_num_list)
    pairs = zip(neg_samples_num_list, layer_node_num_list, strict=False)
    if len(neg_samples_num_list) != levels or any(wanted >= have for wanted, have in pairs):
        raise ValueError(
            f"cannot draw {neg_samples_num_list} negatives from levels of {layer_node_num_list}"
        )
    offsets = [0, *itertools.accumulate(layer_node_num_list)]

    def table(attr: Any, *shape: int) -> Any:
        return layer.create_parameter(attr, shape, tree_dtype, False, Constant())

    results = layer.ops_from(
        "Out! Labels! Mask!",
        locals(),
        Travel=table(tree_travel_attr, leaf_node_num, levels),
        Layer=table(tree_layer_attr, offsets[-1], 1),
        layer_offset_lod=offsets,
        dtype=convert_np_dtype_to_dtype_(dtype),
    )
    if not output_list:
        return results

    def columns(start: int, end: int) -> list[Variable]:
        parts = [nn.slice(result, [1], [start], [end]) for result in results]
        return [frozen(nn.reshape(part, [-1, end - start, 1])) for part in parts]

    ends = itertools.accumulate(count + bool(output_positive) for count in neg_samples_num_list)
    by_level = itertools.starmap(columns, itertools.pairwise([0, *ends]))
    return tuple(map(list, zip(*by_level, strict=True)))


def fused_elemwise_activation(
    x: Variable,
    y: Variable,
    functor_list: str | Sequence[str],
    axis: int = -1,
    scale: float = 0.0,
    save_intermediate_out: bool = True,
) -> Variable:
    """A binary op and an activation in one. The first of `functor_list` is the outer."""
    functor_list = functor_list.split(",") if isinstance(functor_list, str) else functor_list
    return Layer("fused_elemwise_activation").ops_from("Out IntermediateOut", locals())[0]


def tree_conv(
    nodes_vector: Variable,
    edge_set: Variable,
    output_size: int,
    num_filters: int = 1,
    max_depth: int = 2,
    act: str | None = "tanh",
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Variable:
    """A convolution of each node of a tree with its descendants."""
    layer = Layer("tree_conv", name, act=act, bias_attr=bias_attr)
    shape = [nodes_vector.shape[2], 3, output_size, num_filters]
    filter = layer.create_parameter(param_attr, shape, nodes_vector.dtype)
    return layer.append_activation(layer.append_bias_op(layer.ops_from("Out", locals())[0]))


def search_pyramid_hash(
    input: Variable,
    num_emb: int,
    space_len: int,
    pyramid_layer: int,
    rand_len: int,
    drop_out_percent: float,
    is_training: int,
    use_filter: bool,
    white_list_len: int,
    black_list_len: int,
    seed: int,
    lr: float,
    param_attr: Any = None,
    param_attr_wl: Any = None,
    param_attr_bl: Any = None,
    name: str | None = None,
    distribute_update_vars: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """A hashed embedding of each n-gram. Its gradient op trains the table, at the rate `lr`."""
    layer, distribute_update_vars = Layer("search_pyramid_hash", name), None
    sizes = {"W": space_len + rand_len, "WhiteList": white_list_len, "BlackList": black_list_len}
    tables = {
        slot: frozen(layer.create_parameter(attr, [size, 1], dtype))
        for (slot, size), attr in zip(
            sizes.items(), (param_attr, param_attr_wl, param_attr_bl), strict=True
        )
    }
    attrs = {name: x for name, x in locals().items() if name in schemas()["pyramid_hash"].defaults}
    return layer.op("pyramid_hash", f"Out:{dtype} DropPos X_Temp_Out", X=input, **tables, **attrs)


def rank_attention(
    input: Variable,
    rank_offset: Variable,
    rank_param_shape: Sequence[int],
    rank_param_attr: Any,
    max_rank: int = 3,
) -> Variable:
    """Each advertisement's features, weighted by its rank and by the others' on its page."""
    layer = Layer("rank_attention")
    rank_param = layer.create_parameter(rank_param_attr, rank_param_shape, input.dtype)
    return layer.ops_from("Out", locals(), X=input)[0]
