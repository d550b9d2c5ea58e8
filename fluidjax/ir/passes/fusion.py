"""Fusion: a convolution or product with constant weights takes in the ops that follow it.

Arithmetic with a constant for each channel goes into the weights and the bias. Then a residual and
an activation may follow, which the kernel applies.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

from fluidjax.ir.graph import Graph, NodeSlots, OpNode, VarNode, overriding_inputs
from fluidjax.ops.registry import definitions, settings

# A smaller matrix is not worth packing.
_SMALLEST_MATRIX = 1024
# With fewer tiles of 4x4 pixels, reading Winograd's larger filters costs more than it saves.
_FEWEST_TILES = 16
# They are four times the size, so this bounds the product of the channel counts.
_MOST_FOR_WINOGRAD = 256 * 256

_ARITHMETIC = {
    "elementwise_mul": "*",
    "elementwise_div": "/",
    "elementwise_add": "+",
    "elementwise_sub": "-",
}


def _activated(name: str, *numbers: float) -> dict[str, Any]:
    return {"activation": name, "numbers": list(numbers)}


# From an op's attributes to the fused op's, or to None if it cannot take them.
_ACTIVATIONS: dict[str, Callable[..., dict[str, Any] | None]] = {
    "relu": lambda **_: {"bounds": [0.0, math.inf]},
    "relu6": lambda threshold, **_: {"bounds": [0.0, threshold]} if threshold > 0 else None,
    "brelu": lambda t_min, t_max, **_: {"bounds": [t_min, t_max]} if t_min < t_max else None,
    "leaky_relu": lambda alpha, **_: _activated("leaky_relu", alpha) if 0 <= alpha <= 1 else None,
    "hard_sigmoid": lambda slope, offset, **_: _activated("hard_sigmoid", slope, offset),
    "hard_swish": lambda offset, threshold, scale, **_: (
        _activated("hard_swish", offset, threshold, 1 / scale)
        if min(scale, threshold) > 0
        else None
    ),
    "sigmoid": lambda **_: _activated("sigmoid"),
    "swish": lambda beta, **_: _activated("swish", beta),
    "silu": lambda beta, **_: _activated("swish", beta),
    "gelu": lambda approximate, **_: _activated("gelu_by_tanh" if approximate else "gelu"),
}


def fuse_layers(graph: Graph, constants: Collection[VarNode], targets: Collection[VarNode]) -> None:
    """Rewrite, in place, a pruned channels-last graph. What is differentiated stays as it is."""
    readers = collections.defaultdict(list)
    for op in graph.ops:
        for node in op.reads():
            readers[node].append(op)
    used, taken = {*readers, *targets}, {op.forward for op in graph.ops}
    replaced: dict[OpNode, list[OpNode]] = {}
    for op in graph.ops:
        if op in taken or op.forward or not (layer := _start(op, constants)):
            continue
        while layer.result not in targets and len(readers[layer.result]) == 1:
            (reader,) = readers[layer.result]
            results = [node for node in reader.writes() if node in used]
            if reader in taken or len(results) != 1 or not layer.take(reader, constants):
                break
            layer.ops.append(reader)
            layer.result = results[0]
        taken.update(layer.ops)
        replaced |= {op: [] for op in layer.ops} | {layer.ops[-1]: list(layer.fused())}
    graph.ops = [new for op in graph.ops for new in replaced.get(op, [op])]


def _source(node: VarNode) -> tuple[VarNode, list[int] | None]:
    """The value that `node` is another layout of, and the transposition."""
    if node.producer and node.producer.type == "relayout":
        return next(node.producer.reads()), node.producer.attrs["axis"]
    return node, None


def _declared(node: VarNode) -> tuple[int, ...] | None:
    """The shape of a float32 value, if the program tells."""
    source, order = _source(node)
    if not (source.variable and source.is_float32):
        return None
    shape = source.variable.shape
    return tuple(shape[axis] for axis in order) if order and len(order) == len(shape) else shape


@dataclasses.dataclass
class _Layer:
    """A run of ops that becomes one.

    Attributes:
        packing: The attributes of `pack_weights`.
        keeps_lod: Whether the result has the LoD of the input, which has been every op's first.
    """

    ops: list[OpNode]
    x: VarNode
    weights: VarNode
    result: VarNode
    rank: int
    outputs: int
    packing: dict[str, Any]
    attrs: dict[str, Any]
    steps: list[tuple[str, VarNode | float]] = dataclasses.field(default_factory=list)
    residual: VarNode | None = None
    keeps_lod: bool = True

    def take(self, op: OpNode, constants: Collection[VarNode]) -> bool:
        """Take in the result's only reader, if it can be."""
        if op.forward or self.attrs.keys() & {"bounds", "activation"}:
            return False
        if any(overriding_inputs(definitions()[op.type], op)):
            return False
        attrs, others = settings(op.type, op.attrs), [n for n in op.reads() if n is not self.result]
        if op.type in _ACTIVATIONS:
            self.attrs |= (activation := _ACTIVATIONS[op.type](**attrs) or {})
            return bool(activation)
        if self.residual:
            return False
        if op.type in _ARITHMETIC:
            return self._take_arithmetic(op, others[0], attrs["axis"], constants)
        if op.type == "scale_and_shift" and all(node in constants for node in others):
            self.steps += [("*", op.inputs["Scale"][0] or 1.0), ("+", op.inputs["Bias"][0] or 0.0)]
        elif op.type == "scale":
            steps = [("*", attrs["scale"]), ("+", attrs["bias"])]
            self.steps += steps if attrs["bias_after_scale"] else steps[::-1]
        elif op.type == "dropout" and attrs["is_test"]:
            scales = attrs["dropout_implementation"] != "upscale_in_train"
            self.steps.append(("*", 1 - attrs["dropout_prob"] * scales))
        else:
            return False
        return True

    def _take_arithmetic(
        self, op: OpNode, other: VarNode, axis: int, constants: Collection[VarNode]
    ) -> bool:
        step, is_first, shape = (
            _ARITHMETIC[op.type],
            op.inputs["X"][0] is self.result,
            _declared(other),
        )
        if other not in constants:
            # An image that is written channels-last has no declaration of its own.
            is_whole = len(shape) == self.rank if shape else other.variable is None
            if not (step == "+" and is_whole and axis in (-1, 0) and self.keeps_lod):
                return False
            self.residual, self.keeps_lod = other, is_first
            return True
        if shape is None or len(shape) > self.rank or not (is_first or step in "+*"):
            return False
        is_last = axis in (-1, self.rank - len(shape)) and shape[-1:] == (self.outputs,)
        if min(shape, default=1) < 1 or math.prod(shape) != (self.outputs if is_last else 1):
            return False
        self.steps.append((step, _source(other)[0]))
        self.keeps_lod &= is_first
        return True

    def fused(self) -> Iterator[OpNode]:
        first, name = self.ops[0], self.weights.name
        steps = [(step, x) for step, x in self.steps if (step, x) not in (("*", 1), ("+", 0))]
        operands = [x if isinstance(x, VarNode) else VarNode(f"{name}@{x}") for _, x in steps]
        for (_, x), node in zip(steps, operands, strict=True):
            if x is not node:
                yield OpNode("fill_constant", {}, {"Out": [node]}, {"shape": [1], "value": x})
        inputs: NodeSlots = {"Weights": [self.weights], "Operands": [*operands]}
        packed: NodeSlots = {
            slot: [VarNode(f"{name}@{slot.lower()}")] for slot in ("Packed", "Bias")
        }
        packing = self.packing | {"steps": "".join(step for step, _ in steps)}
        yield OpNode("pack_weights", inputs, packed, packing, first.index, first.source)
        inputs = {"Input": [self.x], **packed, "Residual": [self.residual] * bool(self.residual)}
        kind = "fused_layer" if self.keeps_lod else "fused_layer_added"
        yield OpNode(kind, inputs, {"Out": [self.result]}, self.attrs, first.index, first.source)


def _start(op: OpNode, constants: Collection[VarNode]) -> _Layer | None:
    if op.type not in ("conv2d_channels_last", "mul", "fc", "matmul", "matmul_v2"):
        return None
    x, given = (op.inputs[slot.name][0] for slot in definitions()[op.type].inputs[:2])
    attrs, result = settings(op.type, op.attrs), next(op.writes())
    if not (x and given and given in constants and (shape := _declared(given)) and min(shape) > 0):
        return None
    weights, order = _source(given)
    if op.type == "conv2d_channels_last":
        if attrs["fuse_relu_before_depthwise_conv"] or len(shape) != 4:
            return None
        if attrs["filter_format"] == "OIHW":
            order, shape = [2, 3, 1, 0], shape[:1]
        kept = {
            name: attrs[name] for name in ("strides", "paddings", "padding_algorithm", "dilations")
        }
        suits = {*attrs["strides"], *attrs["dilations"]} == {1} and _has_enough_tiles(op)
        packing = {
            "order": order,
            "groups": attrs["groups"],
            "most_for_winograd": _MOST_FOR_WINOGRAD * suits,
        }
        return _Layer([op], x, weights, result, 4, shape[-1], packing, kept)

    unusual = "transpose_x trans_x padding_weights fused_reshape_out".split()
    counts = attrs.get("y_num_col_dims", 1), attrs.get("head_number", 1), len(shape) - 1
    columns = attrs.get("x_num_col_dims") or attrs.get("in_num_col_dims") or -1
    rank = columns + 1 if columns > 0 else len(_declared(x) or ())
    if any(map(attrs.get, unusual)) or set(counts) != {1} or order or rank < 2:
        return None
    if math.prod(shape) < _SMALLEST_MATRIX:
        return None
    order = [1, 0] if attrs.get("transpose_y") or attrs.get("trans_y") else [0, 1]
    layer = _Layer(
        [op],
        x,
        weights,
        result,
        rank,
        shape[order[1]],
        {"order": order},
        {"x_num_col_dims": columns},
    )
    layer.steps.append(("*", attrs.get("alpha", 1.0)))
    for bias in filter(None, op.inputs.get("Bias", ())):
        if bias not in constants:
            return None
        layer.steps.append(("+", bias))
    if attrs.get("activation_type"):
        layer.attrs |= _ACTIVATIONS[attrs["activation_type"]]() or {}
    return layer


def _has_enough_tiles(op: OpNode) -> bool:
    """Whether the declared image has enough 4x4 tiles. A size left open counts as large."""
    names = op.source.outputs.get("Output") if op.source else ()
    variable = op.source.block.find_var(names[0]) if op.source and names else None
    shape = variable.shape if variable else ()
    sizes = shape[1:3] if op.attrs.get("data_format") == "NHWC" else shape[2:]
    return min(sizes, default=-1) < 0 or math.prod(-(-n // 4) for n in sizes) >= _FEWEST_TILES
