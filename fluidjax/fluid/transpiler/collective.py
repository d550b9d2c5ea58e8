"""Putting collective ops into a program, so that a plain executor in each trainer can run it."""

from collections.abc import Sequence

from fluidjax.fluid.framework import Program, default_main_program, default_startup_program
from fluidjax.fluid.framework.block import Block
from fluidjax.fluid.framework.enums import VarType
from fluidjax.ir import Graph
from fluidjax.ir.roles import OpRole, is_optimizer
from fluidjax.parallel.builder import gradients_in, parameters_of

__all__ = ["GradAllReduce", "LocalSGD"]


class Collective:
    """Has every trainer start from the first one's parameters. `nrings` has no effect."""

    def __init__(self, nrings: int = 2) -> None:
        self.nrings = nrings

    def transpile(
        self,
        startup_program: Program | None,
        main_program: Program | None,
        rank: int,
        endpoints: str | Sequence[str],
        current_endpoint: str,
        wait_port: bool = True,
    ) -> None:
        nranks = len(endpoints.split(",") if isinstance(endpoints, str) else endpoints)
        main = (main_program or default_main_program()).global_block()
        startup = (startup_program or default_startup_program()).global_block()
        communicator = startup.create_var(name="nccl_id", type=VarType.RAW)
        startup.append_op("c_comm_init", {"X": communicator}, {}, {"nranks": nranks, "rank": rank})
        for parameter in startup.all_parameters():
            _insert(startup, len(startup.ops), "c_broadcast", parameter.name, OpRole.Forward)
        self._rewrite(main, nranks)

    def _rewrite(self, block: Block, nranks: int) -> None:
        raise NotImplementedError


class GradAllReduce(Collective):
    """Averages the trainers' gradients."""

    def _rewrite(self, block: Block, nranks: int) -> None:
        for gradient in gradients_in(Graph(block), parameters_of(block.program)):
            assert gradient.producer is not None
            after = [op is gradient.producer.source for op in block.ops].index(True) + 1
            _average(block, after, gradient.name, nranks, OpRole.Backward)


class LocalSGD(Collective):
    """Averages the trainers' parameters after each has taken its own step."""

    def _rewrite(self, block: Block, nranks: int) -> None:
        updates = filter(is_optimizer, block.ops)
        for name in dict.fromkeys(name for op in updates for name in op.inputs["Param"]):
            _average(block, len(block.ops), name, nranks, OpRole.Optimize)


def _average(block: Block, index: int, name: str, nranks: int, role: OpRole) -> None:
    _insert(block, index, "c_allreduce_sum", name, role)
    _insert(block, index + 1, "scale", name, role, scale=1 / nranks)


def _insert(block: Block, index: int, type: str, name: str, role: OpRole, **attrs: float) -> None:
    variable = block.var(name)
    block._insert_op(index, type, {"X": variable}, {"Out": variable}, attrs | {"op_role": role})
