"""Collective `fleet`: every process trains a copy of the model, and they sum their gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import io
from fluidjax.fluid.backward import mark_checkpoints
from fluidjax.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from fluidjax.fluid.contrib.mixed_precision import decorate
from fluidjax.fluid.framework import Program, default_startup_program, program_guard
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.incubate.fleet.base.role_maker import RoleMakerBase
from fluidjax.fluid.incubate.fleet.collective import checkpoints
from fluidjax.fluid.incubate.fleet.collective.checkpoints import TrainStatus
from fluidjax.fluid.transpiler import DistributeTranspiler, DistributeTranspilerConfig
from fluidjax.formats.files import PathLike

__all__ = ["Collective", "CollectiveOptimizer", "DistributedStrategy", "TrainStatus", "fleet"]

File = TypeVar("File")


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


class Collective:
    """The job, as one trainer sees it. Only the first trainer writes what is saved through it.

    Attributes:
        main_program: What to run, once a distributed optimizer has minimised the loss.
    """

    def __init__(self) -> None:
        self.main_program: Any = None
        self.startup_program: Program | None = None
        self._origin_program: Program | None = None
        self._role_maker = RoleMakerBase()

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        if not isinstance(role_maker, RoleMakerBase | None):
            raise BuildTypeError(f"fleet.init takes a role maker, not {role_maker!r}")
        self._role_maker = role_maker or RoleMakerBase()
        self._role_maker.generate_role()

    def is_worker(self) -> bool:
        return True

    def is_server(self) -> bool:
        return False

    def is_first_worker(self) -> bool:
        return self._role_maker.is_first_worker()

    def worker_index(self) -> int:
        return self._role_maker.worker_index()

    def worker_num(self) -> int:
        return self._role_maker.worker_num()

    def worker_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = self._role_maker.get_trainer_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def server_num(self) -> int:
        return 0

    def server_endpoints(self, to_string: bool = False) -> list[str] | str:
        return "" if to_string else []

    def init_worker(self, *args: Any, **kwargs: Any) -> None:
        """Nothing to do without servers."""

    run_worker = stop_worker = init_server = run_server = init_worker

    def barrier_worker(self) -> None:
        """Wait for all trainers, meanwhile helping with the steps that they have left."""
        self._role_maker.barrier_worker()

    def all_reduce_worker(self, input: Any, output: Any) -> None:
        self._role_maker.all_reduce_worker(input, output)

    def split_files(self, files: Sequence[File]) -> list[File]:
        """This trainer's run of `files`. The first trainers take one more, if need be."""
        if isinstance(files, str):
            raise BuildTypeError(f"split_files takes a list of files, not {files!r}")
        each, extra = divmod(len(files), self.worker_num())
        start, stop = (
            i * each + min(i, extra) for i in range(self.worker_index(), self.worker_index() + 2)
        )
        return list(files[start:stop])

    def distributed_optimizer(
        self, optimizer: Any, strategy: DistributedStrategy | None = None
    ) -> CollectiveOptimizer:
        return CollectiveOptimizer(optimizer, strategy)

    def save_inference_model(
        self,
        executor: Any,
        dirname: PathLike,
        feeded_var_names: Any = None,
        target_vars: Any = None,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        if self.is_first_worker():
            io.save_inference_model(
                dirname,
                feeded_var_names,
                target_vars,
                executor,
                main_program or self._origin_program,
                export_for_deployment=export_for_deployment,
            )

    def save_persistables(
        self,
        executor: Any,
        dirname: PathLike,
        main_program: Any = None,
        filename: str | None = None,
    ) -> None:
        if self.is_first_worker():
            io.save_persistables(executor, dirname, main_program or self._origin_program, filename)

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


class CollectiveOptimizer:
    """An optimizer whose `minimize` also makes `fleet.main_program`."""

    def __init__(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> None:
        self._optimizer, self._strategy = optimizer, strategy or DistributedStrategy()

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.backward(*args, **kwargs)

    def apply_gradients(self, params_grads: Any) -> Any:
        return self._optimizer.apply_gradients(params_grads)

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
            fleet.main_program = CompiledProgram(program).with_data_parallel(loss.name, strategy)
        return result
