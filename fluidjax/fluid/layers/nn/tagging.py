"""Layers for labelling sequences, and those of `layers.nn` that work on their LoD."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import Layer, apply
from fluidjax.fluid.layers.nn.indexing import topk
from fluidjax.fluid.layers.nn.shaping import squeeze
from fluidjax.fluid.param_attr import ParamAttr

__all__ = [
    "add_position_encoding", "chunk_eval", "crf_decoding", "ctc_greedy_decoder", "linear_chain_crf",
    "lod_append", "lod_reset", "row_conv",
]  # fmt: skip


def linear_chain_crf(
    input: Variable, label: Variable, param_attr: Any = None, length: Variable | None = None
) -> Variable:
    """-log of the likelihood of each sequence's labels, under learnt transitions between tags."""
    layer, tags = Layer("linear_chain_crf"), input.shape[-1]
    transition = layer.create_parameter(param_attr, [tags + 2, tags], input.dtype)
    inputs = {"Emission": input, "Transition": transition, "Label": label, "Length": length}
    outputs = "Alpha EmissionExps TransitionExps LogLikelihood"
    return layer.ops("linear_chain_crf", outputs, **inputs)[-1]


def crf_decoding(
    input: Variable, param_attr: Any, label: Variable | None = None, length: Variable | None = None
) -> Variable:
    """The likeliest tags under the transitions that `param_attr` names, or where they are right."""
    layer = Layer("crf_decoding")
    transition = layer.get_parameter(ParamAttr._to_attr(param_attr).name)
    inputs = {"Emission": input, "Transition": transition, "Label": label, "Length": length}
    return layer.op("crf_decoding", "ViterbiPath:int64", **inputs)


def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """Precision, recall and F1, then the numbers of inferred, labelled and correct chunks."""
    return Layer("chunk_eval").ops_from(
        "Precision:float32 Recall:float32 F1-Score:float32 "
        "NumInferChunks:int64 NumLabelChunks:int64 NumCorrectChunks:int64",
        locals(),
        Inference=input,
    )


def ctc_greedy_decoder(
    input: Variable,
    blank: int,
    input_length: Variable | None = None,
    padding_value: int = 0,
    name: str | None = None,
) -> Variable | tuple[Variable, ...]:
    """The likeliest class at each step, less repeats and blanks; if padded, the lengths too."""
    layer, (_, best) = Layer("ctc_greedy_decoder", name), topk(input, 1)
    if input_length is None:
        return layer.op("ctc_align", "Output", Input=best, blank=blank)
    inputs = {"Input": squeeze(best, [2]), "InputLength": input_length}
    attrs = {"blank": blank, "padding_value": padding_value}
    return layer.ops("ctc_align", "Output OutputLength", **inputs, **attrs)


def row_conv(
    input: Variable, future_context_size: int, param_attr: Any = None, act: str | None = None
) -> Variable:
    """For each feature, a learnt sum over a row and the next few of its sequence."""
    layer, shape = Layer("row_conv", act=act), [future_context_size + 1, input.shape[-1]]
    weight = layer.create_parameter(param_attr, shape, input.dtype)
    return layer.append_activation(layer.op("row_conv", X=input, Filter=weight))


def add_position_encoding(
    input: Variable, alpha: float, beta: float, name: str | None = None
) -> Variable:
    """alpha * input + beta * the sines and cosines of each position."""
    return apply("add_position_encoding", name, X=input, alpha=alpha, beta=beta)


def lod_reset(
    x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None
) -> Variable:
    """`x` with the LoD that `y` has or holds, or else with `target_lod`."""
    if y is None and target_lod is None:
        raise BuildError("lod_reset needs y or target_lod")
    return apply("lod_reset", X=x, Y=y, target_lod=target_lod if y is None else None)


def lod_append(x: Variable, level: Sequence[int] | Variable) -> Variable:
    """`x` with one more level of LoD, the innermost."""
    offsets = {"Y" if isinstance(level, Variable) else "target_lod": level}
    return Layer("lod_append").op("lod_reset", X=x, append=True, **offsets)
