"""Pictures of graphs, in Graphviz's language."""

from collections.abc import Callable, Collection

from fluidjax.ir.graph import Graph, OpNode, VarNode


def _quote(text: str) -> str:
    """A string that Graphviz shows as it is."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + "".join(c if c.isprintable() else r"\n" for c in escaped) + '"'


def _name_and_version(node: VarNode) -> str:
    return f"{node.name}\nversion {node.version}"


def to_graphviz(
    graph: Graph,
    label: Callable[[VarNode], str] = _name_and_version,
    marked: Collection[OpNode | VarNode] = (),
) -> str:
    """Ops as rectangles, values as ellipses, and hazards as dashed `dummy` nodes."""
    ops = {op: f"op_{index}" for index, op in enumerate(graph.ops)}
    variables = {node: f"var_{index}" for index, node in enumerate(graph.variables())}
    hazards = {node for op in graph.ops for node in op.waits}
    lines = []
    for node, name in variables.items():
        style = '"dummy", style=dashed' if node in hazards else _quote(label(node))
        lines.append(f"{name} [label={style}]")
        if node.producer in ops:
            lines.append(f"{ops[node.producer]} -> {name}")
    for op, name in ops.items():
        lines.append(f"{name} [label={_quote(op.type)}, shape=rect]")
        lines += [f"{variables[n]} -> {name}" for n in dict.fromkeys((*op.reads(), *op.waits))]
    named = [*ops.items(), *variables.items()]
    lines += [f"{name} [style=filled, fillcolor=yellow]" for node, name in named if node in marked]
    return "digraph G {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
