"""Programs as Fluid describes them, and as SSA graphs."""

from fluidjax.ir.graph import Graph, OpNode, VarNode
from fluidjax.ir.program import Block, Operator, Program, Variable

__all__ = ["Block", "Graph", "OpNode", "Operator", "Program", "VarNode", "Variable"]
