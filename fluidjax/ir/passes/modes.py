"""One program for several uses: training, testing and inference, fed rather than reading."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from fluidjax.errors import FluidError
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Graph, Operator, Program, VarNode
from fluidjax.ir.graph import free_variables
from fluidjax.ir.passes.prune import prune, prune_program
from fluidjax.ir.program import GRAD
from fluidjax.ir.roles import OpRole, has_role
from fluidjax.ops.registry import definitions, traits_of
from fluidjax.ops.versions import PADDLE_2
from fluidjax.values.arrays import is_inexact

AnyProgram = TypeVar("AnyProgram", bound=Program)


def for_training(program: Program, frozen: Collection[str] = ()) -> Program:
    """A copy in which dropout drops, and batch norm measures the batch.

    A layer keeps its statistics if they are `frozen`, or all of its weights are, here or as saved.
    """
    program, fixed = program.copy(), {*frozen, *_saved_frozen(program)}
    stored = {variable.name for variable in program.list_vars() if variable.persistable}
    for op in (op for block in program.blocks for op in block.ops):
        if not _takes(op, "is_test") or traits_of(op.type).calibrated:
            continue
        statistics = {
            slot: op.inputs.get(slot, ()) for slot in traits_of(op.type).statistics.split()
        }
        measured = {name for names in statistics.values() for name in names}
        weights = stored.intersection(op.input_arg_names) - measured
        is_frozen = bool(measured and (measured & {*frozen} or (weights and weights <= fixed)))
        op.set_attr("is_test", is_frozen)
        written = {slot.name for slot in definitions()[op.type].outputs}
        for slot, names in statistics.items():
            if f"{slot}Out" in written and not is_frozen:
                op.set_slots(outputs={**op.outputs, f"{slot}Out": names})
        # In Paddle 2, `eval()` sets this too. In Fluid it means that the layer was frozen.
        if _takes(op, "use_global_stats") and (is_frozen or program.paddle_version >= PADDLE_2):
            op.set_attr("use_global_stats", is_frozen)
    return program


def _saved_frozen(program: Program) -> set[str]:
    """Paddle 3 says so in the program, and Paddle 2 in a file beside it."""
    flagged = {
        v.name for v in program.list_vars() if v.proto.is_parameter and v.proto.stop_gradient
    }
    return flagged | (program.variable_info.frozen() if program.variable_info else set())


def for_test(program: AnyProgram) -> AnyProgram:
    """A copy whose ops are all in test mode."""
    program = program.copy()
    for op in (op for block in program.blocks for op in block.ops):
        if "is_test" in op.attrs or _takes(op, "is_test"):
            op.set_attr("is_test", True)
    return program


def _takes(op: Operator, attribute: str) -> bool:
    return op.type in definitions() and attribute in definitions()[op.type].attributes


def for_inference(program: AnyProgram) -> AnyProgram:
    """A copy in test mode, without the backward pass, the optimizer and its schedule."""
    program, training = for_test(program), OpRole.Backward | OpRole.Optimize | OpRole.LRSched
    for block in program.blocks:
        block.ops = [op for op in block.ops if not has_role(op, training)]
    return program


def without_readers(program: AnyProgram) -> AnyProgram:
    """A copy in which what a `py_reader` or a `DataLoader` gave is fed instead."""
    program = program.copy()
    block = program.global_block()
    readers = {name for name, variable in block.vars.items() if variable.kind == Kind.READER}
    block.ops = [
        op for op in block.ops if readers.isdisjoint(op.input_arg_names + op.output_arg_names)
    ]
    for name in readers:
        block.remove_var(name)
    return program


def free_inputs(graph: Graph, fetches: Sequence[VarNode] = ()) -> list[str]:
    """What the graph needs and only a batch can give, in the order of its use."""
    declared = graph.block.program.feed_names
    return [
        node.name
        for node in dict.fromkeys([*free_variables(graph.ops), *fetches])
        if node.producer is None and node.variable and node.variable.holds_data
        if not node.persistable and GRAD not in node.name
        # A block also captures what it is about to write.
        if node.name in declared
        or node.variable.proto.need_check_feed
        or graph.latest[node.name] is node
    ]


def input_names(program: Program) -> list[str]:
    """The feeds; where there are no feed ops, the free inputs, with what readers give."""
    if program.feed_names:
        return program.feed_names
    block = without_readers(program).global_block()
    return sorted(free_inputs(Graph(block)), key=list(block.vars).index)


def between(program: Program, feeds: Sequence[str] | None, fetches: Sequence[str]) -> Program:
    """A copy with only what `fetches` need. Without `feeds`, its inputs are found."""
    graph = Graph(program.global_block())
    needed = free_inputs(graph, prune(graph, feeds or (), fetches)[1])
    if feeds is None:
        feeds = [name for name in dict.fromkeys([*program.feed_names, *needed]) if name in needed]
    elif unfed := [name for name in needed if name not in feeds]:
        raise FluidError(f"the fetches also need {unfed}, which are not among the feeds")
    return prune_program(program, feeds, fetches)


def trainable_names(graph: Graph, params: Mapping[str, Any]) -> list[str]:
    """The floating-point parameters that the graph reads, less statistics and frozen ones."""
    read, measured = set[str](), set[str]()
    for op in graph.walk():
        measured.update(node.name for node in op.writes())
        for slot, nodes in op.inputs.items():
            group = measured if slot in traits_of(op.type).statistics.split() else read
            group.update(node.name for node in nodes if node)
    # Only Paddle 2 marks its parameters.
    marked = {v.name for v in graph.block.program.list_vars() if v.proto.is_parameter}
    learnt = (read & (marked or read)) - measured - _saved_frozen(graph.block.program)
    return [name for name, value in params.items() if name in learnt and is_inexact(value)]
