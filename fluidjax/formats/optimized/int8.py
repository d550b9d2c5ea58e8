"""Integer kernels, simulated: a quantised tensor becomes floats that hold its levels.

oneDNN's scales multiply: a value `x` has the level `x * scale + shift`.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from fluidjax.formats.optimized.fusions import scaled
from fluidjax.formats.optimized.rewrite import Rewrite
from fluidjax.values.dtypes import FLOAT32, INT8, INT32

Rule: TypeAlias = Callable[[Rewrite], str]
Range: TypeAlias = tuple[float, float]
SIGNED, UNSIGNED = (-128.0, 127.0), (0.0, 255.0)

# The slot of each kernel's weight, and the axis of its output channels.
_WEIGHTED = {
    "conv2d": ("Filter", 0),
    "fused_conv2d": ("Filter", 0),
    "fc": ("W", 1),
    "mul": ("Y", 1),
}
_BINARY = "elementwise_add elementwise_mul elementwise_sub matmul matmul_v2".split()
_MOVERS = "concat flatten2 nearest_interp nearest_interp_v2 reshape2 slice split squeeze2".split()


def _round(
    op: Rewrite, x: str, scales: Sequence[float] = (1,), axis: int = -1, bits: int = 16
) -> str:
    """`x * scales`, with halves rounded to even as oneDNN rounds them, which `round` does not."""
    ranges = op.constant([((1 << bits - 1) - 1) / scale for scale in scales])
    zeros = op.constant([0] * len(scales), INT32)
    settings = {"quant_axis": axis if len(scales) > 1 else -1, "bit_length": bits}
    return op.pointwise("quantize_linear", x, Scale=ranges, ZeroPoint=zeros, **settings)


def _divided(op: Rewrite, x: str, scales: Sequence[float], axis: int) -> str:
    return op.pointwise("elementwise_div", x, Y=op.constant(scales), axis=axis)


class Levels:
    """Follows which variables hold levels, through the ops of a program in their order."""

    def __init__(self, rounds_bias: bool) -> None:
        self.ranges: dict[str, Range] = {}
        self._rounds_bias = rounds_bias

    def quantize(self, op: Rewrite) -> str:
        x, shift = op.take("Input"), op.take("Shift", 0.0)
        if op.take("bfloat16"):  # float32 is at least as close to the model
            return op.pointwise("assign", x)
        limits = SIGNED if op.take("is_negative_input") and not shift else UNSIGNED
        return self._saturate(op, scaled(op, x, op.take("Scale", 1.0), shift), limits)

    def dequantize(self, op: Rewrite) -> str:
        scale, shift = 1 / op.take("Scale", 1.0), op.take("Shift", 0.0)
        return op.pointwise("scale", op.take("Input"), scale=scale, bias=-shift * scale)

    def requantize(self, op: Rewrite) -> str:
        x, ratio = op.take("Input"), op.take("Scale_out", 1.0) / op.take("Scale_in", 1.0)
        before, after = op.take("Shift_in", 0.0), op.take("Shift_out", 0.0)
        limits = UNSIGNED if before or after else self.ranges[x]
        return self._saturate(op, scaled(op, x, ratio, after - before * ratio), limits)

    def around(self, op: Rewrite, rule: Rule) -> str:
        """Apply the rule for an op in floating point to one that may take or give levels."""
        held = [self.ranges[x] for xs in op.inputs.values() for x in xs if x in self.ranges]
        type = op.type.removeprefix("fused_")
        if type in ("transpose", "transpose2"):
            return self._transpose(op, rule, held)
        if not held or type in ("shape", "prior_box"):
            op.take("force_fp32_output")
            return rule(op)
        if type in _WEIGHTED or type in _BINARY:
            return self._compute(op, rule, held[0])
        if type == "pool2d":
            return self._saturate(op, rule(op), held[0])
        if type not in _MOVERS:
            raise ValueError("it needs oneDNN's int8 kernel; use the model from before that pass")
        for name in op.result, *op.outputs["Out"]:
            self._holds(op, name, held[0])
        return rule(op)

    def _transpose(self, op: Rewrite, rule: Rule, held: list[Range]) -> str:
        scale, shift, dtype = (
            op.take("scale", 1.0),
            op.take("shift", 0.0),
            op.take("output_data_type"),
        )
        if dtype == "fp32":
            return scaled(op, rule(op), scale, -shift * scale)
        if dtype:
            limits = SIGNED if dtype == "int8" else UNSIGNED
            return self._saturate(op, scaled(op, rule(op), scale, shift), limits)
        if held:
            self._holds(op, op.result, held[0])
        return rule(op)

    def _compute(self, op: Rewrite, rule: Rule, first: Range) -> str:
        limits = self._result_range(op, first)
        for name in "scale_x", "scale_y", "scale_out":  # as `mul` and the fused ops spell them
            if name in op.attrs:
                op.attrs[name.capitalize()] = op.take(name)
        result_scale = op.take("Activation_scale", op.take("Scale_out", 1.0))
        residual = op.take("Sum_scale", 1 / (op.take("Scale_in_eltwise") or 1.0))
        steps = {"ResidualData": residual}
        if op.type in _WEIGHTED:
            self._quantize_weights(op, *_WEIGHTED[op.type])
        else:
            steps |= {slot: 1 / op.take(f"Scale_{slot.lower()}", 1.0) for slot in "XY"}
        for slot, step in steps.items():
            if slot in op.inputs and op.inputs[slot][0] in self.ranges:
                op.inputs[slot] = [scaled(op, op.take(slot), step)]
        if op.take("force_fp32_output"):
            return rule(op)
        return self._saturate(op, scaled(op, rule(op), result_scale), limits)

    def _result_range(self, op: Rewrite, first: Range) -> Range:
        activation = op.attrs.get("fuse_activation") or op.attrs.get("activation_type")
        limits = (
            UNSIGNED if activation in ("relu", "relu6") or op.attrs.get("fuse_relu") else SIGNED
        )
        if "conv" in op.type and "ResidualData" in op.inputs:  # the sum overwrites the residual
            return self.ranges.get(op.inputs["ResidualData"][0], limits)
        return first if "elementwise" in op.type else limits

    def _quantize_weights(self, op: Rewrite, slot: str, axis: int) -> None:
        """Round the weight and the bias, in units that turn the input's levels back into values."""
        scales = op.take("Scale_weights") or op.take("Scale_y") or [1.0]
        input_scale = op.take("Scale_in") or op.take("Scale_x") or 1.0
        units = bias_scales = [scale * input_scale for scale in scales]
        if steps := op.take("Output_shift_scale"):  # 2.3 to 2.5 work these out beforehand
            units, bias_scales = [1 / step for step in steps], op.take("Bias_scales")
            if scales == [1.0]:  # and may store integers, which they still declare as floats
                for stored, dtype in (slot, INT8), ("Bias", INT32):
                    for name in op.inputs.get(stored, ()):
                        op.declared(name).data_type = dtype
                        widen_weights(op, {name})
        op.inputs[slot] = [_divided(op, _round(op, op.take(slot), scales, axis, 8), units, axis)]
        if "Bias" in op.inputs and "conv" in op.type and self._rounds_bias:
            bias = op.add("reshape2", X=op.take("Bias"), shape=[-1])
            bias = op.add("elementwise_mul", X=bias, Y=op.constant(bias_scales), axis=0)
            op.inputs["Bias"] = [_divided(op, op.add("round", X=bias), units, 0)]

    def _saturate(self, op: Rewrite, x: str, limits: Range) -> str:
        self._holds(op, op.result, limits)
        return _round(op, op.pointwise("clip", x, min=limits[0], max=limits[1]))

    def _holds(self, op: Rewrite, name: str, limits: Range) -> None:
        self.ranges[name] = limits
        op.declared(name).data_type = FLOAT32


def widen_weights(op: Rewrite, names: set[str]) -> None:
    """Let the op read as floats those of its weights that are stored as integers."""
    for slot, (name, *_) in op.inputs.items():
        if name in names:
            stored = op.declared(name)
            op.inputs[slot] = [op.add("cast", X=name, in_dtype=stored.data_type, out_dtype=FLOAT32)]
            op.declare(op.inputs[slot][0], stored.dims)


def mobile_quantize(op: Rewrite) -> str:
    """`TransformForMobilePass` gives the simulating ops the names of oneDNN's."""
    op.take("window_size")
    if "InScale" not in op.inputs:
        return op.remainder("fake_quantize_abs_max")
    op.attrs["is_test"] = True
    op.take("Iter")
    op.outputs.pop("OutScales", None)
    return op.remainder("fake_quantize_moving_average_abs_max")


def mobile_dequantize(op: Rewrite) -> str:
    if "Scales" not in op.inputs:
        return op.remainder("fake_dequantize_max_abs")
    op.attrs.setdefault("quant_bits", [8] * len(op.inputs["Scales"]))
    return op.remainder("fake_channel_wise_dequantize_max_abs")
