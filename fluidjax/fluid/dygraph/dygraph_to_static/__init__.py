"""Turning a Python function, with its conditions and loops on tensors, into a program."""

from fluidjax.fluid.dygraph.dygraph_to_static.program_translator import ProgramTranslator

__all__ = ["ProgramTranslator"]
