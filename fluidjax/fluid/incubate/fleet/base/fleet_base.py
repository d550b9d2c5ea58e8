"""What the two kinds of `fleet` share."""

from collections.abc import Sequence
from typing import Any, TypeVar

from fluidjax.fluid import io
from fluidjax.fluid.framework import Program
from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.incubate.fleet.base.role_maker import RoleMakerBase
from fluidjax.formats.files import PathLike

__all__ = ["DistributedOptimizer", "Fleet"]

File = TypeVar("File")


class Fleet:
    """The job, as one process sees it. Only the first trainer writes what is saved through it.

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
        return self._role_maker.is_worker()

    def is_server(self) -> bool:
        return self._role_maker.is_server()

    def is_first_worker(self) -> bool:
        return self._role_maker.is_first_worker()

    def worker_index(self) -> int:
        return self._role_maker.worker_index()

    def worker_num(self) -> int:
        return self._role_maker.worker_num()

    def worker_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = self._role_maker.get_trainer_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def server_index(self) -> int:
        return self._role_maker.server_index()

    def server_num(self) -> int:
        return len(self._role_maker.get_pserver_endpoints())

    def server_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = self._role_maker.get_pserver_endpoints()
        return ",".join(endpoints) if to_string else endpoints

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
            io.save_persistables(executor, dirname, main_program or self._saved_program(), filename)

    def _saved_program(self) -> Any:
        return self._origin_program


class DistributedOptimizer:
    """Wraps an optimizer, to give its `minimize` more to do."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.backward(*args, **kwargs)

    def apply_gradients(self, params_grads: Any) -> Any:
        return self._optimizer.apply_gradients(params_grads)
