"""Giving all the processes of a job the same variables, at the start and after any has set one."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidjax.errors import FluidError
from fluidjax.ops.collectives import broadcast
from fluidjax.parallel import processes, tables
from fluidjax.parallel.replicas import AXIS, PerDeviceArray, Replicas
from fluidjax.runtime.scope import Scope

_FUNCTIONS_KEPT = 8


class _Held(NamedTuple):
    """A variable, as one process has it."""

    form: str = "missing"
    is_new: bool = False
    origin: str | None = None


def is_from_step(value: Any, replicas: Replicas, *, is_split: bool) -> bool:
    """Whether a variable is as a step left it: a script has neither set nor moved it since."""
    return tables.is_split(value, replicas) if is_split else isinstance(value, PerDeviceArray)


def agree(
    scope: Scope,
    replicas: Replicas,
    names: Iterable[str],
    split: Mapping[str, int],
    always: Collection[str] = (),
) -> None:
    """Give each variable the value of the first process that has a new one, if any has.

    Args:
        split: The heights of those that the devices are to hold in shards.
        always: Others that count as new in any case.
    """
    mine = {}
    for name in names:
        if not hasattr(value := scope.read(name), "__array__"):
            continue
        is_kept = is_from_step(value, replicas, is_split=name in split)
        if isinstance(value, tables.SplitTable) and not is_kept:
            # The others answer for their rows only until they are busy dealing them out again.
            scope.write(name, value := np.asarray(value))
        is_new = not is_kept or (name in always and name not in split)
        form = f"{value.dtype}{list(value.shape)}"
        mine[name] = _Held(form, is_new, getattr(value, "origin", None))
    everyone = [{n: _Held(*x) for n, x in theirs.items()} for theirs in processes.gather(mine)]
    by_giver: dict[int, list[str]] = {}
    count = len(replicas.local)
    for name in sorted(set[str]().union(*everyone)):
        held = [theirs.get(name, _Held()) for theirs in everyone]
        _require_one_form(name, held)
        giver = next((index for index, one in enumerate(held) if one.is_new), None)
        if giver is None:
            continue
        if name not in split:
            by_giver.setdefault(giver, []).append(name)
            continue
        tables.require_height(name, scope.read(name), split[name])
        all_can_read = held[0].origin is not None and len(set(held)) == 1
        senders = range(giver * count, (len(held) if all_can_read else giver + 1) * count)
        with processes.together(f"to read {name!r}"):
            tables.split(scope, name, replicas, senders)
    for giver, given in by_giver.items():
        with jax.enable_x64(True), processes.together("to share its variables"):
            stacked = [replicas.spread(scope.read(name)).stacked for name in given]
            agreed = jax.block_until_ready(_broadcaster(replicas, giver * count)(stacked))
        for name, value in zip(given, agreed, strict=True):
            scope.write(name, PerDeviceArray(value, replicas.local))


def _require_one_form(name: str, held: list[_Held]) -> None:
    for index, one in enumerate(held):
        if one.form != held[0].form:
            raise FluidError(
                f"{name!r} is {held[0].form} in trainer 0 but {one.form} in trainer {index}. "
                "Each must build the same program, and run its startup program."
            )


@functools.lru_cache(_FUNCTIONS_KEPT)
def _broadcaster(replicas: Replicas, root: int) -> Callable[..., Any]:
    compiled: Callable[..., Any] = replicas.compile(
        lambda xs: [broadcast(x, root=root, axis_name=AXIS) for x in xs]
    )
    return compiled
