"""The few ops that ONNX needs in a form of their own. Importing the families registers them.

Engines fuse only the operators that they know, and ONNX can hold shapes that depend on values,
which XLA cannot. Every other op reaches ONNX through its primitives.
"""

from fluidjax_converters.onnx_model.ops import (  # noqa: F401
    beams,
    control,
    detection,
    layers,
    proposals,
    recurrent,
    selection,
    sequences,
    shapes,
    slicing,
)
