"""Looking at a program."""

import re
from collections.abc import Sequence

from fluidjax import ir
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import PathLike
from fluidjax.ir.graphviz import to_graphviz
from fluidjax.ir.roles import OpRole, has_role

__all__ = ["draw_block_graphviz", "pprint_block_codes", "pprint_program_codes"]


def pprint_block_codes(block: ir.Block, show_backward: bool = False) -> str:
    """A block's variables and ops, one on each line."""
    variables = (v for v in block.vars.values() if show_backward or "@GRAD" not in v.name)
    ops = (op for op in block.ops if show_backward or not has_role(op, OpRole.Backward))
    lines = [*map(ir.Variable.__repr__, variables), *map(ir.Operator.__repr__, ops)]
    return f"// block {block.idx}, in {block.parent_idx}\n" + "".join(f"{x}\n" for x in lines)


def pprint_program_codes(program: ir.Program) -> str:
    return "\n".join(map(pprint_block_codes, program.blocks))


def draw_block_graphviz(
    block: ir.Block, highlights: Sequence[str] | None = None, path: PathLike = "./temp.dot"
) -> None:
    """Write a block's graph, and colour the variables that match one of the patterns."""
    graph = ir.Graph(block)
    marked = {n for n in graph.variables() if any(re.match(p, n.name) for p in highlights or ())}
    with atomic_file(path) as file:
        file.write(to_graphviz(graph, marked=marked).encode())
