"""What an engineer would call a block, and the weights in it."""

import collections
import inspect
from collections.abc import Sequence

from fluidjax.bridge.interpreter import definition_of
from fluidjax.ir import OpNode, VarNode
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.repeats import Block, Step, Use, reads, writes

_WORDS = {
    "conv2d_channels_last": "conv",
    "conv2d_transpose": "deconv",
    "batch_norm": "bn",
    **dict.fromkeys(["mul", "matmul", "matmul_v2", "fc"], "linear"),
    "elementwise_mul": "affine",
    **dict.fromkeys(["elementwise_add", "reshape", "unsqueeze", "relayout"], ""),
}


def word(op: OpNode) -> str:
    """A name for the op's result."""
    return text.identifier(_WORDS.get(_function(op)) or _function(op).removeprefix("elementwise_"))


def _function(op: OpNode) -> str:
    name = definition_of(op).function.__name__
    if name == "conv2d_channels_last" and op.attrs.get("groups", 1) > 1:
        return "depthwise" if op.source and "depthwise" in op.source.type else "grouped_conv"
    return name if name in _WORDS else "reverse_" * op.attrs.get("is_reverse", 0) + name


def block_name(block: Block) -> str:
    use = block.uses[0]
    if block.is_layer or _is_activated_layer(use):
        words = dict.fromkeys(_WORDS.get(name, name) for name in map(_function, use.ops))
        return text.identifier("_".join(filter(None, words)), "layer")
    kinds = collections.Counter(map(_function, use.ops))
    if kinds["softmax"] and kinds["matmul"] + kinds["matmul_v2"] > 1:
        return "transformer_layer" if kinds["layer_norm"] > 1 else "attention"
    readers = [step for step in use.steps if use.inputs and use.inputs[0] in reads(step)]
    if readers[1:]:
        joins = {_function(step) for step in readers if isinstance(step, OpNode)}
        if "elementwise_add" in joins:
            return "residual_block"
        if "elementwise_mul" in joins and any(op.type == "pool2d" for op in use.ops):
            return "squeeze_excite"
        if not joins and "elementwise_add" in map(_function, use.ops[-2:]):
            return "projection_block"
    return "separable_block" if kinds["depthwise"] else "block"


def plural(block: Block) -> str:
    return block.name + ("s" if block.name.endswith(("block", "layer")) else "_layers")


def _is_activated_layer(use: Use) -> bool:
    match use.steps:
        case [Use(block=layer), OpNode() as last]:
            return layer.is_layer and len(use.inputs) == len(reads(last)) == 1
    return False


def attention_roles(steps: Sequence[Step]) -> dict[Step, str]:
    """The steps that lead to the queries, keys and values of a softmax, and to its result."""
    producers = {node: step for step in steps for node in writes(step)}
    products = [x for x in steps if isinstance(x, OpNode) and x.type in ("matmul", "matmul_v2")]

    def chain(node: VarNode) -> list[Step]:
        """Back from a value, to the nearest layer or product."""
        if (step := producers.get(node)) is None:
            return []
        ends = isinstance(step, Use) or step in products or not reads(step)
        return [step, *([] if ends else chain(reads(step)[0]))]

    roles: dict[Step, str] = {}
    for product in products:
        weights, value = map(chain, reads(product))
        if "softmax" in (getattr(x, "type", "") for x in weights) and weights[-1] in products:
            query, key = map(chain, reads(weights[-1]))
            chains = {"scores": weights, "query": query, "key": key, "value": value}
            if len({x[-1] if x else None for x in (query, key, value)}) == 3:
                roles |= {step: name for name, chosen in chains.items() for step in chosen}
    return roles


def role(op: OpNode, weight: VarNode) -> str:
    """The weight's key in its block's params."""
    definition = definition_of(op)
    pairs = zip(definition.inputs, inspect.signature(definition.function).parameters, strict=False)
    name = next((name for slot, name in pairs if weight in op.inputs.get(slot.name, ())), "weight")
    if len(name) == 1:
        name = "scale" if op.type == "elementwise_mul" else "bias"
        name = name if _WORDS.get(_function(op)) in ("", "affine") else "weight"
    return name
