"""ParallelExecutor: the older way to run on several places."""

import copy
from typing import Any

from fluidjax.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from fluidjax.fluid.executor import Executor
from fluidjax.fluid.framework import default_main_program
from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.places import cpu_places, cuda_places
from fluidjax.runtime.scope import Scope, global_scope

__all__ = ["ParallelExecutor"]


class ParallelExecutor:
    """An executor and a `CompiledProgram` in one, on `cuda_places()` or `cpu_places()`."""

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Any = None,
        share_vars_from: "ParallelExecutor | None" = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if share_vars_from is not None and not isinstance(share_vars_from, ParallelExecutor):
            kind = type(share_vars_from).__name__
            raise BuildTypeError(f"share_vars_from is a ParallelExecutor, not a {kind}")
        strategy = copy.copy(build_strategy) or BuildStrategy()
        if num_trainers != 1:
            strategy.num_trainers, strategy.trainer_id = num_trainers, trainer_id
        self._places: list[Any] = list(cuda_places() if use_cuda else cpu_places())
        self._scope: Scope = share_vars_from._scope if share_vars_from else scope or global_scope()
        self._executor = Executor(self._places[0])
        self._compiled = CompiledProgram(main_program or default_main_program()).with_data_parallel(
            loss_name, strategy, exec_strategy, places=self._places
        )
        assert self._compiled._parallel is not None
        self._compiled._parallel.scope = self._scope
        self._compiled._parallel.check()

    @property
    def device_count(self) -> int:
        return len(self._places)

    def run(
        self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True
    ) -> list[Any]:
        """Take one step. `feed` is a mapping, which is split, or a list with one for each place."""
        feed = feed_dict if feed is None else feed
        return self._executor.run(
            self._compiled, feed, fetch_list, scope=self._scope, return_numpy=return_numpy
        )

    def drop_local_exe_scopes(self) -> None:
        """Nothing to do: temporaries do not outlive a step."""
