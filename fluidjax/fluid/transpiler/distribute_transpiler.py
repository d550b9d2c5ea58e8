"""DistributeTranspiler, which makes a program one of a job's."""

import dataclasses
import os
from typing import Any

from fluidjax.fluid.framework import Program, default_main_program, default_startup_program
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.transpiler import collective
from fluidjax.fluid.transpiler.parameter_server import ServerJob
from fluidjax.parallel import processes
from fluidjax.parallel.job import ROLE, Job, endpoints_in

__all__ = ["DistributeTranspiler", "DistributeTranspilerConfig"]

_MODES = "pserver", "nccl2", "collective"
_COLLECTIVE_MODES = {"grad_allreduce": collective.GradAllReduce, "local_sgd": collective.LocalSGD}


@dataclasses.dataclass
class DistributeTranspilerConfig:
    """How to transpile.

    Attributes:
        mode: "pserver", "nccl2", or "collective" with a `collective_mode`.
        slice_var_up: With `min_block_size`, decides which server's initializer a row gets.
        wait_port: Whether `get_trainer_program` may wait for the job's other processes.
    """

    mode: str = "pserver"
    collective_mode: str | None = None
    slice_var_up: bool = True
    min_block_size: int = 8192
    wait_port: bool = True

    # Every job is synchronous, and XLA does the sending, so these have no effect.
    sync_mode: bool = True
    half_async: bool = False
    completely_not_async: bool = False
    runtime_split_send_recv: bool = False
    geo_sgd_mode: bool = False
    geo_sgd_need_push_nums: int = 100
    enable_dc_asgd: bool = False
    split_method: Any = None
    print_log: bool = False
    nccl_comm_num: int = 1
    use_hierarchical_allreduce: bool = False
    hierarchical_allreduce_inter_nranks: int = 0


@dataclasses.dataclass
class ServerRuntimeConfig:
    """The sizes of a server's thread pools, of which there are none."""

    _rpc_send_thread_num: int = 12
    _rpc_get_thread_num: int = 12
    _rpc_prefetch_thread_num: int = 12


class DistributeTranspiler:
    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        self.config = config or DistributeTranspilerConfig()
        if self.config.mode not in _MODES:
            raise BuildError(f"the mode is one of {list(_MODES)}, not {self.config.mode!r}")
        self._with_servers: ServerJob | None = None

    def transpile(
        self,
        trainer_id: int,
        program: Program | None = None,
        pservers: str = "127.0.0.1:6174",
        trainers: Any = 1,
        sync_mode: bool = True,
        startup_program: Program | None = None,
        current_endpoint: str = "127.0.0.1:6174",
    ) -> None:
        """Rewrite the programs, in place, for one trainer.

        Args:
            pservers: The servers' endpoints, separated by commas.
            trainers: How many there are or, without servers, their endpoints. In "nccl2" mode
                this only joins them, and the rewriting is left to `with_data_parallel`.
        """
        main, config = program or default_main_program(), self.config
        startup = startup_program or default_startup_program()
        if config.mode == "pserver":
            if not isinstance(trainers, int):
                raise BuildError(f"with servers, trainers is their number, not {trainers!r}")
            is_server = os.environ.get(ROLE) == "PSERVER"
            job = Job.with_servers(0 if is_server else trainer_id, trainers, endpoints_in(pservers))
            smallest = config.min_block_size if config.slice_var_up else None
            self._with_servers = ServerJob(job, main, startup, smallest)
            if not is_server:
                self._with_servers.be_trainer()
            return
        endpoints = tuple(trainers.split(",")) if isinstance(trainers, str) else ()
        if trainer_id not in range(len(endpoints)):
            raise BuildError(f"there is no trainer {trainer_id} among the endpoints {trainers!r}")
        if config.mode == "collective":
            if (kind := config.collective_mode) not in _COLLECTIVE_MODES:
                raise BuildError(
                    f"collective_mode is one of {list(_COLLECTIVE_MODES)}, not {kind!r}"
                )
            transpiler = _COLLECTIVE_MODES[kind]()
            transpiler.transpile(startup, main, trainer_id, endpoints, current_endpoint)
        processes.join(Job(trainer_id, endpoints))

    @property
    def _job(self) -> ServerJob:
        if self._with_servers is None:
            raise BuildError('call transpile first, with the mode "pserver"')
        return self._with_servers

    def get_trainer_program(self, wait_port: bool = True) -> Program:
        """The main program. Its trainer joins the job when it first needs a place or the others."""
        self._job.be_trainer()
        if wait_port and self.config.wait_port:
            processes.expect(self._job.job)
        return self._job.main

    def get_pserver_program(self, endpoint: str) -> Program:
        """A program whose run lasts until the trainers have finished."""
        return self._job.server_main(endpoint)

    def get_startup_program(
        self,
        endpoint: str,
        pserver_program: Program | None = None,
        startup_program: Program | None = None,
    ) -> Program:
        """A server's startup program. The trainers run its initializers, so it makes nothing."""
        return self._job.server_startup(endpoint)

    def get_pserver_programs(self, endpoint: str) -> tuple[Program, Program]:
        return self.get_pserver_program(endpoint), self.get_startup_program(endpoint)
