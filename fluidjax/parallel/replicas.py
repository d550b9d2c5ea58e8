"""The devices that run copies of one step, and values with a part on each of them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fluidjax.runtime.compiler import jit_with_cpu_options
from fluidjax.values.arrays import resize_rows

AXIS = "replica"


@dataclasses.dataclass(frozen=True)
class Replicas:
    """The devices of one data-parallel step.

    Attributes:
        local: This process's devices. A stacked array has an entry for each on its first axis.
        everyone: The devices that collectives reach, process by process.
    """

    local: tuple[Any, ...]
    everyone: tuple[Any, ...]

    @property
    def spans_processes(self) -> bool:
        return len(self.everyone) > len(self.local)

    @functools.cached_property
    def ranks(self) -> list[int]:
        return [self.everyone.index(device) for device in self.local]

    @functools.cached_property
    def sharding(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.local), (AXIS,)), PartitionSpec(AXIS))

    def pmap(self, function: Callable[..., Any], **options: Any) -> Any:
        return jax.pmap(function, AXIS, devices=self.everyone, **options)

    def compile(self, function: Callable[..., Any], donate: Sequence[int] = ()) -> Any:
        """A function of one device's values, as a function of stacked ones."""
        if self.spans_processes:
            return self._compile_for_job(function, donate)
        # pmap dispatches in Python and takes no compiler options; jit does better at both.
        return jit_with_cpu_options(
            self.pmap(function),
            self.local[0].platform,
            training=True,
            donate_argnums=donate,
            in_shardings=self.sharding,
            out_shardings=self.sharding,
        )

    def _compile_for_job(self, function: Callable[..., Any], donate: Sequence[int]) -> Any:
        """Under jit, pmap would reach the local devices alone, so this is what it is made of.

        Results have an entry for every device of the job, and can be passed in again as they are.
        """
        sharding = NamedSharding(
            Mesh(np.array(self.everyone), (AXIS,)), spec := PartitionSpec(AXIS)
        )

        def on_device(*arguments: Any) -> Any:
            results = function(*jax.tree.map(lambda x: x[0], arguments))
            return jax.tree.map(lambda x: jnp.expand_dims(x, 0), results)

        def of_job(x: Any) -> Any:
            if not isinstance(x, jax.Array):
                parts = jax.device_put(np.split(x, len(self.local)), list(self.local))
            elif x.is_fully_addressable:
                parts = [shard.data for shard in x.addressable_shards]
            else:
                return x
            shape = (len(self.everyone), *x.shape[1:])
            return jax.make_array_from_single_device_arrays(shape, sharding, parts)

        mapped = jax.shard_map(
            on_device, mesh=sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
        compiled = jit_with_cpu_options(
            mapped,
            self.local[0].platform,
            training=True,
            donate_argnums=donate,
            in_shardings=sharding,
            out_shardings=sharding,
        )
        return lambda *arguments: compiled(*jax.tree.map(of_job, arguments))

    def stack(self, shares: Sequence[Any]) -> Any:
        """One pytree from one for each device. NumPy arrays wait on the host for the call."""

        def stack(*leaves: Any) -> Any:
            on_host = not any(isinstance(leaf, jax.Array) for leaf in leaves)
            return np.stack(leaves) if on_host else self._assemble(leaves)

        return jax.tree.map(stack, *shares)

    def _assemble(self, shares: Sequence[Any]) -> jax.Array:
        parts = [jax.device_put(x[None], at) for x, at in zip(shares, self.local, strict=True)]
        shape = (len(parts), *shares[0].shape)
        return jax.make_array_from_single_device_arrays(shape, self.sharding, parts)

    def spread(self, value: Any, rows: int | None = None) -> PerDeviceArray:
        """Copy an array to every device or, given its `rows`, a shard of it to each."""
        # A copy for each: the CPU's devices would otherwise share memory, and could not donate it.
        array, count = np.asarray(value), len(self.local)
        if rows is None:
            shares: Any = [array] * count
        else:
            shares = np.split(resize_rows(array, -(-rows // count) * count), count)  # type: ignore[arg-type]
        return PerDeviceArray(
            self._assemble([np.array(share) for share in shares]), self.local, rows
        )


@dataclasses.dataclass(eq=False, slots=True)
class PerDeviceArray:
    """A stacked value. In a scope it passes for the array that Fluid would show there.

    Attributes:
        rows: If the devices hold shards of one array, its length. If None, each has a version of
            the whole, and the first device's is the one to show.
    """

    stacked: Any
    devices: tuple[Any, ...]
    rows: int | None = None

    def _part(self, array: jax.Array, device: Any) -> Any:
        return next(shard.data for shard in array.addressable_shards if shard.device == device)

    def on(self, device: Any) -> Any:
        """One device's share, which stays there."""
        return jax.tree.map(lambda array: self._part(array, device)[0], self.stacked)

    def on_host(self) -> list[Any]:
        """Every device's share."""
        return [
            jax.tree.map(lambda x, at=at: np.array(self._part(x, at))[0, ...], self.stacked)
            for at in self.devices
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.stacked.shape
        return tuple(shape[1:] if self.rows is None else (self.rows, *shape[2:]))

    @property
    def dtype(self) -> Any:
        return self.stacked.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # Always a copy: a live view would stop the next step from updating the buffer in place.
        if self.rows is None:
            return np.array(self._part(self.stacked, self.devices[0]), dtype)[0, ...]
        shards = [np.array(self._part(self.stacked, device), dtype)[0] for device in self.devices]
        return np.concatenate(shards)[: self.rows]
