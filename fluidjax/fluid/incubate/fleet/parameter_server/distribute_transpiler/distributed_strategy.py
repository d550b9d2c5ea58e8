"""The strategies of a parameter-server job. All of them train synchronously."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fluidjax.fluid.compiler import BuildStrategy, ExecutionStrategy
from fluidjax.fluid.framework.errors import BuildError, BuildTypeError
from fluidjax.fluid.transpiler.distribute_transpiler import (
    DistributeTranspilerConfig,
    ServerRuntimeConfig,
)

__all__ = [
    "AsyncStrategy",
    "DistributedStrategy",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
]


@dataclasses.dataclass
class TrainerRuntimeConfig:
    """Settings of Fluid's communicator. None has any effect."""

    runtime_configs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def get_communicator_flags(self) -> dict[str, Any]:
        return self.runtime_configs


def _updated(current: Any, config: Any) -> Any:
    """`config` if it is of the kind of `current`, or else `current` with the fields in it."""
    if isinstance(config, kind := type(current)):
        return config
    if not isinstance(config, Mapping):
        raise BuildTypeError(f"expected a {kind.__name__} or a dict, not {config!r}")
    for name, value in config.items():
        if not hasattr(current, name):
            raise BuildError(f"a {kind.__name__} has no setting {name!r}")
        setattr(current, name, value)
    return current


class DistributedStrategy:
    """The settings of the transpiler, of `with_data_parallel`, and of Fluid's own transport."""

    def __init__(self) -> None:
        self._program_config = DistributeTranspilerConfig()
        self._build_strategy, self._execute_strategy = BuildStrategy(), ExecutionStrategy()
        self._trainer_config, self._server_config = TrainerRuntimeConfig(), ServerRuntimeConfig()
        self.debug_opt: Any = None

    def get_program_config(self) -> DistributeTranspilerConfig:
        return self._program_config

    def set_program_config(self, config: Any) -> None:
        self._program_config = _updated(self._program_config, config)

    def get_build_strategy(self) -> BuildStrategy:
        return self._build_strategy

    def set_build_strategy(self, config: Any) -> None:
        self._build_strategy = _updated(self._build_strategy, config)

    def get_execute_strategy(self) -> ExecutionStrategy:
        return self._execute_strategy

    def set_execute_strategy(self, config: Any) -> None:
        self._execute_strategy = _updated(self._execute_strategy, config)

    def get_trainer_runtime_config(self) -> TrainerRuntimeConfig:
        return self._trainer_config

    def set_trainer_runtime_config(self, config: Any) -> None:
        if isinstance(config, Mapping):
            config = TrainerRuntimeConfig({**self._trainer_config.runtime_configs, **config})
        self._trainer_config = _updated(self._trainer_config, config)

    def get_server_runtime_config(self) -> ServerRuntimeConfig:
        return self._server_config

    def set_server_runtime_config(self, config: Any) -> None:
        self._server_config = _updated(self._server_config, config)

    def get_debug_opt(self) -> Any:
        return self.debug_opt

    def set_debug_opt(self, opt_info: Any) -> None:
        self.debug_opt = opt_info


class SyncStrategy(DistributedStrategy):
    """Each step applies the mean of the trainers' gradients."""


class AsyncStrategy(DistributedStrategy):
    """Runs as `SyncStrategy` does."""


class HalfAsyncStrategy(DistributedStrategy):
    """Runs as `SyncStrategy` does."""


class GeoStrategy(DistributedStrategy):
    """Runs as `SyncStrategy` does, so the trainers agree after every step."""

    def __init__(self, update_frequency: int = 100) -> None:
        super().__init__()
        self.set_program_config({"geo_sgd_mode": True, "geo_sgd_need_push_nums": update_frequency})


class StrategyFactory:
    create_sync_strategy = SyncStrategy
    create_async_strategy = AsyncStrategy
    create_half_async_strategy = HalfAsyncStrategy
    create_geo_strategy = GeoStrategy
