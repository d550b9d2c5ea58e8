"""Ops that pad to the longest sequence, whose length XLA would have to know."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.sequence import layout
from fluidjax.values import Ragged
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import as_size


def _length(wanted: Any, lengths: Array) -> Any:
    is_longest = is_static([wanted]) and wanted < 0
    return as_size(jnp.max(lengths, initial=0)) if is_longest else wanted


@stand_in("sequence_pad")
def sequence_pad(x: Ragged, pad_value: Array, *, padded_length: int) -> Any:
    return layout.sequence_pad(x, pad_value, padded_length=_length(padded_length, x.lengths))


@stand_in("sequence_mask")
def sequence_mask(lengths: Array, *, maxlen: Any, out_dtype: int) -> Any:
    return layout.sequence_mask(lengths, maxlen=_length(maxlen, lengths), out_dtype=out_dtype)
