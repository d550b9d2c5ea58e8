"""For each of JAX's primitives, its form in ONNX. Importing the families registers them."""

from fluidjax_converters.onnx_model.rules import (  # noqa: F401
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
)
