"""IrGraph: a program's graph, for scripts to walk and to draw."""

from __future__ import annotations

import dataclasses
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from fluidjax import ir
from fluidjax.errors import UnsupportedError
from fluidjax.fluid.framework.descs import OpDesc, ProgramDesc, VarDesc
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import PathLike, reporting
from fluidjax.ir.graph import consumers
from fluidjax.ir.graphviz import to_graphviz


class Graph(ir.Graph):
    """The graph of a copy of a program. Edits to the descs of its nodes go to that copy."""

    def __init__(self, desc: ProgramDesc) -> None:
        super().__init__(desc._program.copy().global_block())
        self.readers = consumers(self.ops)

    def to_program(self) -> ir.Program:
        return self.block.program.copy()


@dataclasses.dataclass(frozen=True)
class IrNode:
    node: Any
    _graph: Graph

    def id(self) -> int:
        return id(self.node)

    def is_op(self) -> bool:
        return isinstance(self.node, ir.OpNode)

    def is_var(self) -> bool:
        return not self.is_op()

    def is_ctrl_var(self) -> bool:
        return False


class IrVarNode(IrNode):
    """One value of a variable. It has the methods of the variable's desc."""

    def var(self) -> VarDesc:
        return VarDesc(self.node.variable)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.var(), name)

    @property
    def inputs(self) -> list[IrOpNode]:
        return [IrOpNode(op, self._graph) for op in [self.node.producer] if op]

    @property
    def outputs(self) -> list[IrOpNode]:
        return [IrOpNode(op, self._graph) for op in self._graph.readers.get(self.node, ())]


class IrOpNode(IrNode):
    """One op. It has the methods of the op's desc."""

    def op(self) -> OpDesc:
        return OpDesc(self.node.source)

    def __getattr__(self, name: str) -> Any:
        hidden = name in ("set_attr", "rename_input", "rename_output")
        return getattr(self.op(), "_" * hidden + name)

    def name(self) -> str:
        return str(self.node.source.type)

    @property
    def inputs(self) -> list[IrVarNode]:
        return [IrVarNode(node, self._graph) for node in dict.fromkeys(self.node.reads())]

    @property
    def outputs(self) -> list[IrVarNode]:
        return [IrVarNode(node, self._graph) for node in dict.fromkeys(self.node.writes())]


class IrGraph:
    def __init__(self, graph: Graph, for_test: bool = False) -> None:
        self.graph, self._for_test = graph, for_test

    def is_test(self) -> bool:
        return self._for_test

    def clone(self) -> IrGraph:
        return IrGraph(Graph(ProgramDesc(self.graph.block.program)), self._for_test)

    def to_program(self) -> ir.Program:
        return self.graph.to_program()

    def all_op_nodes(self) -> set[IrOpNode]:
        return {IrOpNode(op, self.graph) for op in self.graph.ops}

    def all_var_nodes(self) -> set[IrVarNode]:
        return {IrVarNode(node, self.graph) for node in self.graph.variables() if node.variable}

    def all_persistable_nodes(self) -> set[IrVarNode]:
        return {node for node in self.all_var_nodes() if node.persistable()}

    def all_nodes(self) -> set[IrNode]:
        return {*self.all_op_nodes(), *self.all_var_nodes()}

    def topology_sort(self) -> list[IrOpNode]:
        return [IrOpNode(op, self.graph) for op in self.graph.sorted_ops()]

    def has_circle(self) -> bool:
        return False

    def draw(
        self,
        save_path: PathLike,
        name: str,
        marked_nodes: IrNode | Iterable[IrNode] | None = None,
        remove_ctr_var: bool = True,
    ) -> None:
        """Write `name`.dot into the folder `save_path`, and a PDF too if Graphviz is installed."""
        marked = [marked_nodes] if isinstance(marked_nodes, IrNode) else marked_nodes or ()
        for op in self.graph.ops if remove_ctr_var else ():
            op.waits = []
        with reporting("make the folder", save_path):
            Path(save_path).mkdir(parents=True, exist_ok=True)
        path = Path(save_path, f"{name}.dot").absolute()
        with atomic_file(path) as file:
            file.write(to_graphviz(self.graph, marked={each.node for each in marked}).encode())
        if dot := shutil.which("dot"):
            subprocess.run([dot, "-Tpdf", path, "-o", path.with_suffix(".pdf")], check=True)

    def _rewire(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "the nodes of an IrGraph cannot be added, linked or removed. Edit the program, with "
            "Block._insert_op, Block._remove_op and Operator._rename_input"
        )

    create_op_node = create_op_node_from_desc = create_var_node = link_to = _rewire
    create_persistable_node = create_var_node_from_desc = create_control_dep_var = _rewire
    update_input_link = update_output_link = safe_remove_nodes = _rewire
