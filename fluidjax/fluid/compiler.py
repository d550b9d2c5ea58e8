"""CompiledProgram: a program, and how to spread it over several places."""

from collections.abc import Sequence
from typing import Any, Self

from fluidjax import ir
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.places import cpu_places, cuda_places
from fluidjax.parallel.devices import devices_of
from fluidjax.parallel.executor import DataParallel
from fluidjax.parallel.strategy import BuildStrategy, ExecutionStrategy
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope, global_scope

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]


class CompiledProgram:
    """A program for `Executor.run`. Without `with_data_parallel`, it runs as it is."""

    def __init__(self, program_or_graph: Any, build_strategy: BuildStrategy | None = None) -> None:
        if isinstance(program_or_graph, ir.Graph):
            program_or_graph.check()
            program_or_graph = program_or_graph.to_program()
        if not isinstance(program_or_graph, ir.Program):
            kind = type(program_or_graph).__name__
            raise BuildTypeError(f"CompiledProgram takes a Program or a Graph, not a {kind}")
        self._program, self._build_strategy = program_or_graph, build_strategy
        self._parallel: DataParallel | None = None
        self._share_vars_from: CompiledProgram | None = None
        self._place: Any = None
        self._places: Any = None

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: "CompiledProgram | None" = None,
        places: Any = None,
    ) -> Self:
        """Have each place run the program on a share of the batch, and sum their gradients.

        Args:
            loss_name: Needed if the program trains.
            share_vars_from: Another compiled program, in whose scope this one is to run.
            places: By default `cuda_places()` if the executor is on a GPU, else `cpu_places()`.
        """
        if self._parallel is not None:
            raise BuildError("with_data_parallel has already been called on this program")
        self._build_strategy = build_strategy or self._build_strategy or BuildStrategy()
        for name, value, kind in [
            ("loss_name", loss_name, str),
            ("build_strategy", self._build_strategy, BuildStrategy),
            ("exec_strategy", exec_strategy, ExecutionStrategy),
            ("share_vars_from", share_vars_from, CompiledProgram),
        ]:
            if value is not None and not isinstance(value, kind):
                raise BuildTypeError(f"{name} is a {kind.__name__}, not a {type(value).__name__}")

        self._share_vars_from, self._places = share_vars_from, places
        self._parallel = DataParallel(self._program, self._devices, loss_name, self._build_strategy)
        return self

    def _devices(self) -> tuple[Any, ...]:
        if (places := self._places) is not None:
            return devices_of(places if isinstance(places, Sequence) else [places])
        on_cpu = device_of(self._place).platform == "cpu"
        return devices_of(cpu_places() if on_cpu else cuda_places())

    def _with_program(self, program: ir.Program) -> "CompiledProgram":
        """A part of this program, spread as the whole is."""
        twin = CompiledProgram(program, self._build_strategy)
        if self._parallel is None:
            return twin
        loss_name = self._parallel.loss_name
        return twin.with_data_parallel(loss_name, None, None, self._share_vars_from, self._places)

    def _run(
        self,
        executor: Any,
        feed: Any,
        fetch_list: Any,
        scope: Scope | None,
        return_numpy: bool,
        return_merged: bool,
    ) -> list[Any]:
        self._place, parallel = executor.place, self._parallel
        if (source := self._share_vars_from) and source._parallel:
            scope = source._parallel.scope or scope
        if parallel is not None:
            parallel.check()
            parallel.scope, parallel.options = scope or global_scope(), executor._options
            if not _is_one_plain_place(parallel, executor):
                return parallel.run(feed, fetch_list, scope, return_numpy, return_merged)
        fetched: list[Any] = executor.run(
            self._program, feed, fetch_list, scope=scope, return_numpy=return_numpy
        )
        return fetched if return_merged or parallel is None else [[value] for value in fetched]


def _is_one_plain_place(parallel: DataParallel, executor: Any) -> bool:
    """Whether the executor would do just the same by itself."""
    strategy = parallel.strategy
    customized = strategy.gradient_scale_strategy == BuildStrategy.GradientScaleStrategy.Customized
    special = customized or strategy.debug_graphviz_path or parallel.spans_processes
    return not special and parallel.devices == (executor._device,)
