"""The programs of a parameter-server job, which runs as one synchronous job of its trainers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluidjax.fluid.clip import ON_TRAINERS
from fluidjax.fluid.framework import Program
from fluidjax.fluid.framework.block import Block
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.transpiler import initial, servers
from fluidjax.ir import Graph
from fluidjax.ir.program import GRAD
from fluidjax.ir.roles import OpRole, is_optimizer
from fluidjax.parallel import processes
from fluidjax.parallel.builder import MEAN, gradients_in, parameters_of
from fluidjax.parallel.executor import across_processes
from fluidjax.parallel.job import Job
from fluidjax.runtime.scope import Scope


class ServerJob:
    """Rewrites `main` for a trainer, and makes the programs that a server runs in its place.

    Attributes:
        offer: What this process brings to the job, if it turns out to be a server.
    """

    def __init__(self, job: Job, main: Program, startup: Program, min_block_size: int | None):
        block = main.global_block()
        if any(op.type == MEAN for op in block.ops):
            raise BuildError("the program has already been transpiled")
        if not any(map(is_optimizer, block.ops)):
            raise BuildError("the program has no update for servers to make: call minimize first")
        self.job, self.main, self.startup = job, main, startup
        _inline_learning_rates(block, startup.global_block())
        self._placed = servers.place(main, len(job.servers), min_block_size)
        self._tables = initial.tables_of(main)
        _average_gradients(block, job.size)
        self.offer = servers.Offer.of(startup, initial.seed_of(startup))

    def be_trainer(self) -> None:
        self.startup._instead = self._start_trainer

    def _start_trainer(self, executor: Any, scope: Scope) -> None:
        processes.join(self.job)
        initial.start(executor, self.startup, scope, self._tables)
        servers.receive(self.main, self._placed, self._tables, scope)
        # A trainer that never gets a batch still has to help with the others' steps.
        if parallel := across_processes(self.main, executor.place):
            parallel.scope = scope

    def server_main(self, endpoint: str) -> Program:
        index, names = self._server(endpoint), list(self._placed)
        return self._declaring(
            lambda _, scope: servers.serve(self.job, index, self.offer, names, scope)
        )

    def server_startup(self, endpoint: str) -> Program:
        self._server(endpoint)
        return self._declaring(self._make_room)

    def _server(self, endpoint: str) -> int:
        if endpoint not in self.job.servers:
            raise BuildError(f"{endpoint!r} is not one of the servers {list(self.job.servers)}")
        self.startup._instead = None
        return self.job.servers.index(endpoint)

    def _make_room(self, executor: Any, scope: Scope) -> None:
        """A script may go on to set a variable, such as a pretrained table."""
        for name in self._placed:
            scope.var(name)

    def _declaring(self, instead: Callable[[Any, Scope], None]) -> Program:
        """A program with the servers' variables, whole and under their own names, and no op."""
        program = Program()
        block, source = program.global_block(), self.main.global_block()
        for name in self._placed:
            block._clone_variable(source.var(name))
        program._copy_param_info_from(self.main)
        program._instead = instead
        return program


def _inline_learning_rates(main: Block, startup: Block) -> None:
    """A constant rate is a setting of the servers: it is not saved, and a checkpoint needs none."""
    read = {name for op in main.ops for name in op.input_arg_names if "learning_rate" in name}
    written = {name for b in main.program.blocks for op in b.ops for name in op.output_arg_names}
    for op in startup.ops:
        for name in (read - written).intersection(op.output_arg_names):
            if op.type == "fill_constant" and name.startswith("learning_rate_"):
                main.var(name).persistable = False
                attrs = dict(op.attrs) | {"op_role": int(OpRole.LRSched)}
                main._prepend_op(op.type, {}, {"Out": main.var(name)}, attrs)


def _average_gradients(block: Block, trainers: int) -> None:
    """The mean comes after `set_gradient_clip` has had its effect, and before anything else."""
    graph = Graph(block)
    clipped = {
        op.attrs["op_role_var"][0]: node
        for op in graph.ops
        if ON_TRAINERS in op.attrs.get("op_namescope", "")
        for node in op.writes()
        if node.name == op.attrs["op_role_var"][1]
    }
    for gradient in gradients_in(graph, parameters_of(block.program)):
        sent = clipped.get(gradient.name.partition(GRAD)[0], gradient)
        assert sent.producer is not None
        after = [op is sent.producer.source for op in block.ops].index(True) + 1
        attrs = {"trainers": trainers, "op_role": int(OpRole.Optimize)}
        block.add_op(MEAN, {"X": [sent.name]}, {"Out": [sent.name]}, attrs, index=after)
