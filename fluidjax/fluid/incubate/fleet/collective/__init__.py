"""Collective `fleet`: every process trains a copy of the model, and they sum their gradients."""

from __future__ import annotations

import dataclasses
from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid.backward import mark_checkpoints
from fluidjax.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from fluidjax.fluid.contrib.mixed_precision import decorate
from fluidjax.fluid.framework import Program, default_startup_program, program_guard
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.incubate.fleet.base.fleet_base import DistributedOptimizer, Fleet
from fluidjax.fluid.incubate.fleet.collective import checkpoints
from fluidjax.fluid.incubate.fleet.collective.checkpoints import TrainStatus
from fluidjax.fluid.transpiler import DistributeTranspiler, DistributeTranspilerConfig
from fluidjax.fluid.transpiler.initial import defer_tables
from fluidjax.formats.files import PathLike

__all__ = ["Collective", "CollectiveOptimizer", "DistributedStrategy", "TrainStatus", "fleet"]


@dataclasses.dataclass
class DistributedStrategy(BuildStrategy):
    """A `BuildStrategy`, and how the trainers work together.

    Attributes:
        mode: "nccl2" makes `fleet.main_program` a compiled program. "collective" puts collective
            ops in the program itself, by the `collective_mode` "grad_allreduce" or "local_sgd".
        use_amp: Whether to train in mixed precision, with a dynamic scale from `amp_loss_scaling`.
        forward_recompute: Whether to compute again what lies between `recompute_checkpoints`.
    """

    mode: str = "nccl2"
    collective_mode: str | None = None
    use_local_sgd: bool = False
    use_dist_fc: bool = False
    dist_fc_config: Any = None
    forward_recompute: bool = False
    recompute_checkpoints: list[Any] = dataclasses.field(default_factory=list)
    use_amp: bool = False
    amp_loss_scaling: float = 2**15
    exec_strategy: ExecutionStrategy = dataclasses.field(default_factory=ExecutionStrategy)


class Collective(Fleet):
    """A job without servers."""

    def init_worker(self, *args: Any, **kwargs: Any) -> None:
        """Nothing to do without servers."""

    run_worker = stop_worker = init_server = run_server = init_worker

    def distributed_optimizer(
        self, optimizer: Any, strategy: DistributedStrategy | None = None
    ) -> CollectiveOptimizer:
        return CollectiveOptimizer(optimizer, strategy)

    def save_check_point(
        self,
        executor: Any,
        path: PathLike,
        train_status: TrainStatus,
        main_program: Any = None,
        fs: Any = None,
        local_cache_path: str = ".cache",
        remain_all_checkpoint: bool = True,
    ) -> None:
        """Add a numbered checkpoint to the folder `path`, whole or not at all."""
        checkpoints.require_local(fs)
        if self.is_first_worker():
            checkpoints.save(executor, path, train_status, main_program or self._origin_program)
        if not remain_all_checkpoint:
            self.clean_redundant_check_points(path)

    def load_check_point(
        self,
        executor: Any,
        path: PathLike,
        trainer_id: int = 0,
        main_program: Any = None,
        fs: Any = None,
        local_cache_path: str = ".cache",
        ignore_empty: bool = True,
    ) -> TrainStatus | None:
        """Load the last checkpoint in `path`, if there is one. Every trainer must call this."""
        checkpoints.require_local(fs)
        status = checkpoints.load(executor, path, main_program or self._origin_program)
        if status is None and not ignore_empty:
            raise BuildError(f"{path} holds no checkpoint")
        return status

    def clean_redundant_check_points(
        self, root_path: PathLike, fs: Any = None, checkpoint_num: int = 1
    ) -> None:
        checkpoints.require_local(fs)
        if self.is_first_worker():
            checkpoints.keep_last(root_path, max(checkpoint_num, 1))


fleet = Collective()


class CollectiveOptimizer(DistributedOptimizer):
    """An optimizer whose `minimize` also makes `fleet.main_program`."""

    def __init__(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> None:
        super().__init__(optimizer)
        self._strategy = strategy or DistributedStrategy()

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        strategy, program = self._strategy, loss.block.program
        if strategy.use_dist_fc:
            raise UnsupportedError("use_dist_fc splits a layer over the trainers; leave it off")
        config = DistributeTranspilerConfig(strategy.mode, strategy.collective_mode)
        if strategy.use_local_sgd:
            config = DistributeTranspilerConfig("collective", "local_sgd")
        fleet.startup_program = startup = startup_program or default_startup_program()
        if strategy.forward_recompute:
            if not strategy.recompute_checkpoints:
                raise BuildError("forward_recompute needs recompute_checkpoints")
            mark_checkpoints(loss.block, strategy.recompute_checkpoints)
        optimizer = self._optimizer
        if strategy.use_amp:
            with program_guard(program, startup):
                optimizer = decorate(optimizer, init_loss_scaling=strategy.amp_loss_scaling)
        result = optimizer.minimize(loss, startup, parameter_list, no_grad_set)
        fleet._origin_program, fleet.main_program = program.clone(), program
        endpoints = fleet.worker_endpoints(to_string=True)
        DistributeTranspiler(config).transpile(
            fleet.worker_index(), program, trainers=endpoints, startup_program=startup
        )
        if config.mode == "nccl2":
            defer_tables(program, startup, fleet.worker_num())
            fleet.main_program = CompiledProgram(program).with_data_parallel(loss.name, strategy)
        return result
