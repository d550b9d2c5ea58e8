"""`--to fluid`: a model in another layout, or cut down to some feeds and fetches."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidjax.errors import FluidError, FormatError
from fluidjax.formats.files import has_file
from fluidjax.formats.models import Layout, write_model
from fluidjax.formats.programs import read_program
from fluidjax.formats.variables import saved_variables
from fluidjax.ir import Graph, Program
from fluidjax.ir.graph import free_variables
from fluidjax.ir.passes.prune import prune, prune_program
from fluidjax.ir.training import is_training


def pruned(program: Program, feeds: Sequence[str] | None, fetches: Sequence[str] | None) -> Program:
    """The program between these variables. A training program becomes one for inference."""
    if feeds is None and fetches is None:
        return program
    if not (fetches := fetches or program.fetch_names):
        raise FluidError("the program has no fetch op, so name the variables to fetch")
    if is_training(program):
        program = _for_inference(program)
    graph = Graph(program.global_block())
    given, targets = prune(graph, feeds or (), fetches)
    inputs = [*free_variables(graph.ops), *(node for node in targets if node.producer is None)]
    declared = program.feed_names
    needed = [
        node.name
        for node in dict.fromkeys(inputs)
        if node not in given and node.variable and node.variable.holds_data and not node.persistable
        if node.name in declared or graph.latest[node.name] is node
    ]
    if feeds is None:
        feeds = [name for name in dict.fromkeys([*declared, *needed]) if name in needed]
    elif needed:
        raise FluidError(f"the fetches also need {needed}, which are not among the feeds")
    return prune_program(program, feeds, fetches)


def _for_inference(program: Program) -> Program:
    """A copy without the backward pass and the optimizer, whose ops are in test mode."""
    program = program.copy()
    backward_or_optimize = 0x3
    for block in program.blocks:
        block.ops = [
            op for op in block.ops if not op.attrs.get("op_role", 0) & backward_or_optimize
        ]
        for op in block.ops:
            if "is_test" in op.attrs or op.type in ("batch_norm", "dropout"):
                op.set_attr("is_test", True)
    return program


def export(program: Program, params: Mapping[str, Any], folder: Path, layout: Layout) -> None:
    path = folder / "model" if layout == "pdmodel" else folder
    write_model(path, program.to_proto(), params, layout=layout)


def check_no_other_model(output: Path, draft: Path) -> None:
    """Files of another layout that stayed behind could be loaded in place of the new ones."""
    rivals = ["__model__", "__params__", *(path.name for path in output.glob("*.pdmodel"))]
    if has_file(draft, "__params__"):
        rivals += saved_variables(read_program(draft / "__model__"))
    for name in rivals:
        if has_file(output, name) and not has_file(draft, name):
            raise FormatError(
                f"{output / name} is of another layout. Remove it, or choose another folder"
            )
