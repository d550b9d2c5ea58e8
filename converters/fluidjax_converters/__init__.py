"""Exporters that turn a Fluid model into something that needs no Paddle."""

from fluidjax_converters.comparison import Difference
from fluidjax_converters.conversion import Conversion, convert

__all__ = ["Conversion", "Difference", "convert"]
