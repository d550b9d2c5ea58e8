"""Rewriting a program for several trainers. Only the collective modes exist."""

import dataclasses
from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import missing
from fluidjax.fluid.flags import memory_optimize, release_memory
from fluidjax.fluid.framework import Program
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.transpiler import collective
from fluidjax.parallel import processes
from fluidjax.parallel.job import Job

__all__ = [
    "DistributeTranspiler",
    "DistributeTranspilerConfig",
    "memory_optimize",
    "release_memory",
]

_COLLECTIVE_MODES = {"grad_allreduce": collective.GradAllReduce, "local_sgd": collective.LocalSGD}


@dataclasses.dataclass
class DistributeTranspilerConfig:
    """Set `mode` to "nccl2", or to "collective" with a `collective_mode`. Nothing else counts."""

    mode: str = "pserver"
    collective_mode: str | None = None


class DistributeTranspiler:
    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        self.config = config or DistributeTranspilerConfig()
        if (mode := self.config.mode) not in ("nccl2", "collective"):
            raise UnsupportedError(f"the mode {mode!r} cannot be used: {missing.PARAMETER_SERVER}.")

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
        """Join the job whose endpoints are in `trainers`, separated by commas.

        In "collective" mode the programs are rewritten too. In "nccl2" mode that is left to
        `with_data_parallel`.
        """
        mode, kind = self.config.mode, self.config.collective_mode
        endpoints = tuple(trainers.split(",")) if isinstance(trainers, str) else ()
        if trainer_id not in range(len(endpoints)):
            raise BuildError(f"there is no trainer {trainer_id} among the endpoints {trainers!r}")
        if mode == "collective":
            if kind not in _COLLECTIVE_MODES:
                raise BuildError(
                    f"collective_mode is one of {list(_COLLECTIVE_MODES)}, not {kind!r}"
                )
            transpiler = _COLLECTIVE_MODES[kind]()
            transpiler.transpile(startup_program, program, trainer_id, endpoints, current_endpoint)
        processes.join(Job(trainer_id, endpoints))


__getattr__ = missing.explainer(__name__, "fluid.transpiler")
