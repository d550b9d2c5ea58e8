"""Data parallelism in dygraph mode: one process for each device, as `fluidjax launch` starts."""

import dataclasses
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.fluid.dygraph.layers import Layer
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.parallel import processes
from fluidjax.runtime.eager.values import NOTHING, Value
from fluidjax.values import SparseRows

__all__ = ["DataParallel", "ParallelEnv", "prepare_context"]


class ParallelEnv:
    """What the launcher has told this process."""

    def __init__(self) -> None:
        self.nranks = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
        self.local_rank = int(os.environ.get("PADDLE_TRAINER_ID", "0"))
        self.dev_id = int(os.environ.get("FLAGS_selected_gpus", "0"))  # noqa: SIM112
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")


Env = ParallelEnv


@dataclasses.dataclass
class ParallelStrategy:
    nranks: int = 1
    local_rank: int = 0
    trainer_endpoints: Sequence[str] = ()
    current_endpoint: str = ""


def prepare_context(strategy: ParallelStrategy | None = None) -> ParallelStrategy | None:
    """Join the other processes. With none, the result is None."""
    if strategy is None:
        env = ParallelEnv()
        strategy = ParallelStrategy(
            env.nranks, env.local_rank, env.trainer_endpoints, env.current_endpoint
        )
    return strategy if _processes(strategy) > 1 else None


def _processes(strategy: ParallelStrategy | None) -> int:
    if strategy is not None and strategy.nranks < 2:
        return 1
    size = processes.job().size
    if strategy is not None and strategy.nranks != size:
        raise FluidError(
            f"the strategy has {strategy.nranks} ranks, but the job has {size} process(es). "
            "Start the script with `fluidjax launch`"
        )
    return size


class DataParallel(Layer):
    """A layer of which each process has a copy. All start from the first process's weights."""

    def __init__(self, layers: Layer, strategy: ParallelStrategy | None = None) -> None:
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self._strategy, self._size = layers, strategy, _processes(strategy)
        self._shared: set[VarBase] = set()

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        self._share_new_weights()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def _is_data_parallel_mode(self) -> bool:
        return self._size > 1

    def _share_new_weights(self) -> None:
        new = [p for p in self._layers.parameters() if p.trainable and p not in self._shared]
        if new and self._size > 1:
            mine = [p.numpy() for p in new] if processes.job().index == 0 else []
            for parameter, array in zip(
                new, _exchange("sharing weights", new, mine)[0], strict=True
            ):
                parameter.set_value(array)
        self._shared.update(new)

    def scale_loss(self, loss: VarBase) -> Any:
        """Divide by the number of processes, so that the sum of their gradients is the mean."""
        return loss / self._size if self._size > 1 else loss

    def apply_collective_grads(self) -> None:
        """Replace each gradient with its sum over the processes."""
        if self._size == 1:
            return
        self._share_new_weights()
        trained = [parameter for parameter in self._layers.parameters() if parameter.trainable]
        mine = [part for parameter in trained for part in _parts(parameter.cotangent)]
        everyone = _exchange("apply_collective_grads", trained, mine)
        for place, parameter in enumerate(trained):
            parts = [arrays[2 * place : 2 * place + 2] for arrays in everyone]
            parameter.cotangent = _sum(parts, parameter)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """That of the inner layer, so that a checkpoint does not depend on the wrapper."""
        return self._layers.state_dict(*args, **kwargs)


def _exchange(reason: str, about: Sequence[VarBase], arrays: Sequence[np.ndarray]) -> list[Any]:
    """The arrays of every process."""
    shapes = processes.barrier(reason, [variable.shape for variable in about])
    if any(others != shapes[0] for others in shapes):
        raise FluidError(f"the trainers have different networks: their weights are {shapes}")
    np.savez(buffer := io.BytesIO(), *arrays)
    return [
        list(np.load(io.BytesIO(x)).values()) for x in processes.gather_bytes(buffer.getvalue())
    ]


def _parts(gradient: Value) -> tuple[Any, Any]:
    """Its values and, if it is sparse, their rows. One that was never made has no rows."""
    if gradient is NOTHING:
        return np.zeros(0), np.zeros(0, np.int64)
    data = gradient.read()
    return (data.values, data.rows) if isinstance(data, SparseRows) else (data, np.array(False))


def _sum(parts: Sequence[Sequence[np.ndarray]], parameter: VarBase) -> Value:
    dense = [values for values, rows in parts if not rows.ndim]
    sparse = [(values, rows) for values, rows in parts if rows.ndim and rows.size]
    if not sparse:
        return Value.of(np.add.reduce(dense)) if dense else NOTHING
    joined: Any = map(np.concatenate, zip(*sparse, strict=True))
    values, rows = joined
    if not dense:
        return Value.of(SparseRows(rows, values, parameter.shape[0]))
    total, real = np.add.reduce(dense), rows < parameter.shape[0]
    np.add.at(total, rows[real], values[real])
    return Value.of(total)
