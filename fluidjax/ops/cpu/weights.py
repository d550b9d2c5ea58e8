"""Work on weights that need be done only once."""

from jax import Array

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.values.arrays import namespace


@op(
    "batch_norm_terms",
    inputs="Scale Bias Mean Variance",
    outputs="Gain Shift",
    folds=True,
    internal=True,
)
def batch_norm_terms(
    scale: Array, bias: Array, mean: Array, variance: Array, *, epsilon: float = 1e-5
) -> tuple[Array, Array]:
    """Batch norm on stored statistics, as a product and a sum."""
    gain = scale / namespace(variance).sqrt(variance + epsilon)
    return gain, bias - mean * gain


@op("scale_and_shift", inputs="X Scale Bias", rows=ROW_WISE, internal=True)
def scale_and_shift(x: Array, gain: Array, shift: Array) -> Array:
    if x.shape[-1] != gain.size:
        raise ValueError(f"batch norm has {gain.size} channels, but its input has {x.shape[-1]}")
    return (x * gain + shift).astype(x.dtype)
