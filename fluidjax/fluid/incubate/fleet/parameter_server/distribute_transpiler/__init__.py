"""Parameter-server `fleet`: the trainers work as one synchronous job, and the servers wait."""

from __future__ import annotations

import os
from typing import Any

from fluidjax.errors import FormatError
from fluidjax.fluid.executor import Executor
from fluidjax.fluid.framework import Program, default_startup_program
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.incubate.fleet.base.fleet_base import DistributedOptimizer, Fleet
from fluidjax.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker, RoleMakerBase
from fluidjax.fluid.incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy import (  # noqa: E501
    AsyncStrategy,
    DistributedStrategy,
    GeoStrategy,
    HalfAsyncStrategy,
    StrategyFactory,
    SyncStrategy,
    TrainerRuntimeConfig,
)
from fluidjax.fluid.transpiler import DistributeTranspiler, DistributeTranspilerConfig
from fluidjax.formats.files import PathLike
from fluidjax.parallel import processes

__all__ = [
    "AsyncStrategy",
    "DistributedTranspiler",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
    "TranspilerOptimizer",
    "fleet",
]


class DistributedTranspiler(Fleet):
    """The job, as one trainer or server sees it."""

    _transpiler: DistributeTranspiler | None = None

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        super().init(role_maker or PaddleCloudRoleMaker())

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> TranspilerOptimizer:
        return TranspilerOptimizer(optimizer, strategy)

    def _transpiled(self) -> DistributeTranspiler:
        if self._transpiler is None:
            raise BuildError("call minimize on a fleet.distributed_optimizer first")
        return self._transpiler

    def _transpile(self, config: Any, main: Program, startup: Program) -> None:
        if not self.server_num():
            raise BuildError("call fleet.init first, with a role maker that has servers")
        self._origin_program, self._transpiler = main.clone(), DistributeTranspiler(config)
        servers = ",".join(self.server_endpoints())
        index = self.worker_index() if self.is_worker() else 0
        self._transpiler.transpile(index, main, servers, self.worker_num(), startup_program=startup)
        if self.is_worker():
            self.main_program, self.startup_program = (
                self._transpiler.get_trainer_program(),
                startup,
            )
        else:
            endpoint = self.server_endpoints()[self.server_index()]
            self.main_program, self.startup_program = self._transpiler.get_pserver_programs(
                endpoint
            )

    def init_worker(self) -> None:
        """Wait until all the job's processes have started."""
        processes.join(self._transpiled()._job.job)

    def stop_worker(self) -> None:
        """Help the other trainers to the end of their steps."""
        processes.finish()

    def init_server(self, model_dir: PathLike | None = None) -> None:
        """Have the job start from the checkpoint `model_dir`, which every trainer must see."""
        if model_dir and not os.path.isdir(model_dir):
            raise FormatError(f"the server cannot start from {model_dir}: there is no such folder")
        self._transpiled()._job.offer.folder = os.path.abspath(model_dir) if model_dir else ""
        Executor("cpu").run(self.startup_program)

    def run_server(self) -> None:
        """Exit when the trainers have finished."""
        self._transpiled()
        Executor("cpu").run(self.main_program)

    def _saved_program(self) -> Any:
        return self.main_program


fleet = DistributedTranspiler()


class TranspilerOptimizer(DistributedOptimizer):
    """An optimizer whose `minimize` also makes the programs of this process's role."""

    def __init__(self, optimizer: Any, strategy: Any = None) -> None:
        super().__init__(optimizer)
        if isinstance(strategy, DistributedStrategy):
            strategy = strategy.get_program_config()
        if not isinstance(strategy, DistributeTranspilerConfig | None):
            raise BuildTypeError(f"expected a strategy from StrategyFactory, not {strategy!r}")
        self._config = strategy

    def minimize(
        self,
        loss: Any,
        scopes: Any = None,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        startup = startup_program or default_startup_program()
        result = self._optimizer.minimize(loss, startup, parameter_list, no_grad_set)
        fleet._transpile(self._config, loss.block.program, startup)
        return result
