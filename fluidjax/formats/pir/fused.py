"""The ops of Paddle 3's passes for which Paddle 2 had no fused op."""

from fluidjax.formats.pir.builder import Builder, Untranslatable, Value
from fluidjax.formats.pir.compounds import rule


def _plus(b: Builder, x: Value, addend: Value | None) -> Value:
    return b.op("elementwise_add", X=x, Y=addend) if addend else x


@rule("fused_bias_residual_layernorm")
def residual_and_norm(
    b: Builder,
    x: Value,
    bias: Value | None,
    residual: Value | None,
    scale: Value | None,
    shift: Value | None,
    *,
    epsilon: float,
    residual_alpha: float,
    begin_norm_axis: int,
    quant_scale: float,
    quant_round_type: int,
    quant_max_bound: float,
    quant_min_bound: float,
) -> tuple[Value, Value]:
    """The norm, and the sum that it is of. The last three attributes only serve `quant_scale`."""
    if quant_scale > 0 or not (scale or shift):
        raise Untranslatable(
            "only a norm with weights, whose result is not quantised, is supported"
        )
    if residual and residual_alpha != 1:
        residual = b.op("scale", X=residual, scale=residual_alpha)
    total = _plus(b, _plus(b, x, bias), residual)
    settings = {"epsilon": epsilon, "begin_norm_axis": begin_norm_axis}
    return b.op("layer_norm", "Y", None, X=total, Scale=scale, Bias=shift, **settings), total
