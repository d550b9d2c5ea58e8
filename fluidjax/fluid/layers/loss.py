"""Losses."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Constant, NumpyArrayInitializer
from fluidjax.fluid.layers import nn
from fluidjax.fluid.layers.builder import Layer, apply, frozen, one_of

__all__ = [
    "bpr_loss", "center_loss", "cross_entropy", "edit_distance", "hsigmoid", "huber_loss",
    "kldiv_loss", "margin_rank_loss", "mse_loss", "nce", "npair_loss", "rank_loss",
    "sampled_softmax_with_cross_entropy", "sigmoid_cross_entropy_with_logits",
    "softmax_with_cross_entropy", "square_error_cost", "teacher_student_sigmoid_loss", "warpctc",
]  # fmt: skip


def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """-log of the probability that `input` gives each label."""
    arguments = {"X": input, "Label": label, "ignore_index": ignore_index}
    if soft_label:
        return apply("cross_entropy", None, "Y", soft_label=True, **arguments)
    return apply("cross_entropy2", None, "Y XShape MatchX", **arguments)


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """The `cross_entropy` of the softmax of `logits`, and if asked that softmax too."""
    softmax, loss = Layer("softmax_with_cross_entropy").ops_from("Softmax Loss", locals())
    return (loss, softmax) if return_softmax else loss


def sigmoid_cross_entropy_with_logits(
    x: Variable,
    label: Variable,
    ignore_index: int = -100,
    name: str | None = None,
    normalize: bool = False,
) -> Variable:
    """The binary cross-entropy of each logit."""
    return Layer("sigmoid_cross_entropy_with_logits", name).ops_from("Out", locals())[0]


def teacher_student_sigmoid_loss(
    input: Variable,
    label: Variable,
    soft_max_up_bound: float = 15.0,
    soft_max_lower_bound: float = -15.0,
) -> Variable:
    """The cross-entropy of a logit against a click and a teacher's score, both coded in `label`."""
    layer = Layer("teacher_student_sigmoid_loss")
    out = layer.create_variable(dtype=input.dtype)
    return layer.ops_from("Y", locals(), X=input, Y=out)[0]


def kldiv_loss(
    x: Variable, target: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """target * (log(target) - x), reduced by "mean", "sum", "batchmean" or "none"."""
    return apply("kldiv_loss", name, "Loss", X=x, Target=target, reduction=reduction)


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """(input - label) squared."""
    layer = Layer("square_error_cost")
    return layer.op("square", X=layer.op("elementwise_sub", X=input, Y=label))


def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `square_error_cost`."""
    return nn.reduce_mean(square_error_cost(input, label))


def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Quadratic within `delta` of the label, and linear beyond."""
    return Layer("huber_loss").ops("huber_loss", "Residual Out", X=input, Y=label, delta=delta)[-1]


def bpr_loss(input: Variable, label: Variable, name: str | None = None) -> Variable:
    """Bayesian personalised ranking: the labelled class against each of the others."""
    return apply("bpr_loss", name, "Y", X=input, Label=label)


def rank_loss(
    label: Variable, left: Variable, right: Variable, name: str | None = None
) -> Variable:
    """The cross-entropy of sigmoid(left - right) against `label`."""
    return apply("rank_loss", name, Label=label, Left=left, Right=right)


def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """max(0, margin - label * (left - right))."""
    inputs = {"Label": label, "X1": left, "X2": right}
    return apply("margin_rank_loss", name, "Out Activated", margin=margin, **inputs)


def npair_loss(
    anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002
) -> Variable:
    """The cross-entropy of all similarities against equality of labels, and a penalty on norms."""
    count = labels.shape[0]
    grid = nn.expand(nn.reshape(labels, [count, 1], inplace=True), [1, count])
    same = Layer("equal").op("equal", "Out:bool!", X=grid, Y=nn.transpose(grid, [1, 0]))
    same = same.astype("float32")
    target = same / nn.reduce_sum(same, 1, keep_dim=True)
    first, second = (nn.reduce_mean(nn.reduce_sum(nn.square(x), 1)) for x in (anchor, positive))
    penalty = (first + second) * 0.25 * l2_reg
    similarity = nn.matmul(anchor, positive, transpose_y=True)
    losses = softmax_with_cross_entropy(similarity, target, soft_label=True)
    return penalty + nn.reduce_mean(nn.reduce_sum(target * losses, 0))


def center_loss(
    input: Variable,
    label: Variable,
    num_classes: int,
    alpha: float | Variable,
    param_attr: Any,
    update_center: bool = True,
) -> Variable:
    """Half the squared distance of each row from its class's centre, which moves by `alpha`."""
    layer = Layer("center_loss")
    centers = frozen(layer.create_parameter(param_attr, [num_classes, input.shape[1]], input.dtype))
    if not isinstance(alpha, Variable):
        options = {"shape": [1], "persistable": True, "initializer": Constant(alpha)}
        alpha = frozen(layer.create_variable(name="centerloss_alpha", **options))
    state = {"Centers": centers, "CentersOut": centers, "CenterUpdateRate": alpha}
    attrs = {"cluster_num": num_classes, "need_update": update_center}
    outputs = "SampleCenterDiff Loss"
    return layer.ops("center_loss", outputs, X=input, Label=label, **state, **attrs)[-1]


def warpctc(
    input: Variable,
    label: Variable,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Variable:
    """The CTC loss of each sequence of logits. With lengths, they are padded and time-major."""
    arguments = {"Logits": input, "Label": label, "blank": blank, "norm_by_times": norm_by_times}
    if input_length is not None and label_length is not None:
        arguments |= {"LogitsLength": input_length, "LabelLength": label_length}
    return apply("warpctc", None, "Loss WarpCTCGrad", **arguments)


def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """The Levenshtein distance of each pair of sequences, and the number of pairs."""
    layer = Layer("edit_distance")
    if ignored_tokens:
        input = layer.op("sequence_erase", X=input, tokens=ignored_tokens)
        label = layer.op("sequence_erase", X=label, tokens=ignored_tokens)
    inputs = {"Hyps": input, "Refs": label}
    if input_length is not None and label_length is not None:
        inputs |= {"HypsLength": input_length, "RefsLength": label_length}
    outputs = "Out:float32 SequenceNum:int64"
    return layer.ops("edit_distance", outputs, normalized=normalized, **inputs)


def _alias_table(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's method: for each bucket, the class that fills it up, and its own class's share."""
    share = probabilities * len(probabilities)
    alias = np.full(len(share), -1, np.int32)
    under, over = (collections.deque(np.flatnonzero(side)) for side in (share < 1, share > 1))
    while under and over:
        taker, giver = under.popleft(), over.popleft()
        alias[taker] = giver
        share[giver] = share[giver] + share[taker] - 1
        if share[giver] != 1:
            (under if share[giver] < 1 else over).append(giver)
    return alias, np.where(alias < 0, 1, share).astype(np.float32)


def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Noise-contrastive estimation: the true class against a few that are drawn at random."""
    layer, classes = Layer("nce", name), int(num_total_classes)
    weight = layer.create_parameter(param_attr, [classes, input.shape[1]], input.dtype)
    bias = layer.create_parameter(bias_attr, [classes, 1], input.dtype, is_bias=True)
    noise = noise_arguments(layer, classes, num_neg_samples, sampler, custom_dist, seed, is_sparse)
    given = {"Input": input, "Label": label, "SampleWeight": sample_weight}
    return contrast_with_noise(layer, Weight=weight, Bias=bias, **given, **noise)


def noise_arguments(
    layer: Layer,
    classes: int,
    num_neg_samples: int | None,
    sampler: str,
    custom_dist: Sequence[float] | None,
    seed: int,
    is_sparse: bool,
) -> dict[str, Any]:
    """The arguments of an `nce` op that say how it draws."""
    samplers = "uniform", "log_uniform", "custom_dist"
    one_of("sampler", sampler, *samplers)
    negatives = 10 if num_neg_samples is None else int(num_neg_samples)
    arguments: dict[str, Any] = {"num_total_classes": classes, "num_neg_samples": negatives}
    arguments |= {"sampler": samplers.index(sampler), "seed": seed}
    if sampler == "custom_dist":
        if custom_dist is None or len(custom_dist) != classes:
            raise BuildError(f"custom_dist must give a probability for each of {classes} classes")
        tables = np.array(custom_dist, np.float32), *_alias_table(np.array(custom_dist, float))
        for slot, table in zip(("Probs", "Alias", "AliasProbs"), tables, strict=True):
            attr = NumpyArrayInitializer(table)
            constant = layer.create_parameter(attr, table.shape, table.dtype)
            arguments[f"CustomDist{slot}"] = frozen(constant)
    return arguments | {"is_sparse": is_sparse, "remote_prefetch": is_sparse}


def contrast_with_noise(layer: Layer, **arguments: Any) -> Variable:
    cost = layer.op("nce", "Cost SampleLogits SampleLabels:int64", **arguments)
    mean: Variable = cost / (arguments["num_neg_samples"] + 1)
    return mean


def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """The cost of the binary choices that lead to each label, in a complete tree or your own."""
    if not (path_table is not None) == (path_code is not None) == bool(is_custom):
        raise BuildError("is_custom=True, path_table and path_code go together")
    layer, nodes = Layer("hierarchical_sigmoid", name), num_classes - (not is_custom)
    weight = layer.create_parameter(param_attr, [nodes, input.shape[1]], input.dtype)
    bias = layer.create_parameter(bias_attr, [nodes, 1], input.dtype, is_bias=True)
    tree = {"PathTable": path_table, "PathCode": path_code, "num_classes": num_classes}
    sparsity = dict.fromkeys(("is_sparse", "remote_prefetch"), is_sparse and is_custom)
    inputs = {"X": input, "Label": label, "W": weight, "Bias": bias}
    return layer.op(layer.layer_type, "Out PreOut", W_Out=weight, **inputs, **tree, **sparsity)


def sampled_softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Variable | None = None,
    customized_probabilities: Variable | None = None,
    seed: int = 0,
) -> Variable:
    """`softmax_with_cross_entropy` over the true classes and `num_samples` drawn ones."""
    layer, dtype = Layer("sample_logits"), logits.dtype
    given = (customized_samples, customized_probabilities) if use_customized_samples else None
    samples, probabilities = given or (layer.temporary("int64"), layer.temporary(dtype))
    scores, positions, target = (layer.temporary(kind) for kind in (dtype, "int64", dtype))
    layer.ops_from(
        "LogitsDim LabelsDim",
        locals(),
        Labels=label,
        Samples=samples,
        Probabilities=probabilities,
        SampledLogits=scores,
        SampledLabels=positions,
    )
    layer.op("one_hot", X=positions, Out=target, depth=num_samples + 1)
    type = "softmax_with_cross_entropy"
    attrs = {"soft_label": True, "ignore_index": 0, "numeric_stable_mode": False}
    return layer.op(type, "Loss Softmax", Logits=scores, Label=target, **attrs) / num_true
