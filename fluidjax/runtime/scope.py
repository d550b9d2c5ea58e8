"""Scope: where the values of persistable variables live between runs."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.random import KeySource
from fluidjax.ir import Program
from fluidjax.runtime.ownership import FairLock, snapshot_of
from fluidjax.runtime.tensor import LoDTensor, SelectedRows
from fluidjax.values import SparseRows

ANYWHERE = object()


class ScopeVariable:
    """What `Scope.var` returns."""

    __slots__ = ("tensor",)

    def __init__(self, lock: FairLock) -> None:
        self.tensor = LoDTensor()
        self.tensor.lock = lock

    def get_tensor(self) -> LoDTensor:
        return self.tensor

    def get_selected_rows(self) -> SelectedRows:
        data = self.tensor.data
        if not isinstance(data, SelectedRows):
            data = SelectedRows.holding(data) if isinstance(data, SparseRows) else SelectedRows()
            self.tensor.store(data)
        return data


class Scope:
    """Variables by name. A lookup that fails goes on to the parent scope.

    Attributes:
        lock: A step may overwrite what `read` returns, except inside `with scope.lock():`.
    """

    def __init__(self, parent: Scope | None = None) -> None:
        self._parent = parent
        self.lock: FairLock = parent.lock if parent else FairLock()
        self._variables: dict[str, ScopeVariable] = {}
        self._draws: weakref.WeakKeyDictionary[Program, tuple[int, bool, Iterator[int]]]
        self._draws = weakref.WeakKeyDictionary()

    @classmethod
    def holding(cls, values: Mapping[str, Any]) -> Scope:
        """A scope to which `values` are handed over."""
        scope = cls()
        for name, value in values.items():
            scope.write(name, value)
        return scope

    @property
    def root(self) -> Scope:
        return self if self._parent is None else self._parent.root

    def var(self, name: str) -> ScopeVariable:
        """This scope's variable of that name, made if need be."""
        return self._variables.get(name) or self._variables.setdefault(
            name, ScopeVariable(self.lock)
        )

    def find_var(self, name: str) -> ScopeVariable | None:
        found = self._variables.get(name)
        return found if found or self._parent is None else self._parent.find_var(name)

    def local_var_names(self) -> list[str]:
        return list(self._variables)

    def erase(self, names: list[str]) -> None:
        for name in names:
            self._variables.pop(name, None)

    def new_scope(self) -> Scope:
        return Scope(self)

    def drop_kids(self) -> None:
        """Nothing to do: a child scope lives only as long as its user keeps it."""

    def read(self, name: str, device: Any = None) -> Any:
        """The value of a variable, or None. An array moves to `device`, and stays there.

        With `ANYWHERE`, it is a NumPy or a JAX array, whichever is at hand.
        """
        variable = self.find_var(name)
        if variable is None:
            return None
        tensor = variable.tensor
        if device is ANYWHERE and type(tensor.data) is np.ndarray and not tensor.offsets:
            return tensor.data
        if tensor.device is device and device is not None:
            return tensor.data
        if isinstance(tensor.data, SelectedRows):
            return tensor.data.load(name)
        if device is None or tensor.offsets or not hasattr(tensor.data, "__array__"):
            return tensor.load(name)
        data = tensor.data if isinstance(tensor.data, jax.Array) else np.asarray(tensor.data)
        if device is ANYWHERE:
            tensor.data = data
            return data
        with jax.enable_x64(True):
            tensor.data, tensor.device = jax.device_put(data, device), device
        return tensor.data

    def snapshot(self, names: Iterable[str]) -> dict[str, Any]:
        """The values as they are between two steps, on the host, where no step can change them."""
        with self.lock():
            return {name: snapshot_of(self.read(name)) for name in names}

    def write(self, name: str, value: Any, device: Any = None) -> None:
        """Hand a value over to a variable, here unless a parent has it.

        `device` says where the value already is.
        """
        tensor = (self.find_var(name) or self.var(name)).tensor
        if device is not None and tensor.device is device and hasattr(value, "sharding"):
            tensor.data = value
            return
        with self.lock():
            tensor.store(value, device if isinstance(value, jax.Array) else None)

    def next_keys(self, program: Program) -> KeySource:
        """The random keys of the next run of `program` in this scope."""
        if program not in self._draws:
            self._draws[program] = secrets.randbits(32), False, itertools.count()
        seed, is_chosen, steps = self._draws[program]
        return KeySource.of(seed if is_chosen else program.random_seed or seed, next(steps))

    def seed(self, program: Program, seed: int, step: int = 0) -> None:
        """Have the next run of `program` draw the numbers of that step."""
        self._draws[program] = seed, True, itertools.count(step)


_scopes = [Scope()]


def global_scope() -> Scope:
    """The scope that runs use unless they are given another."""
    return _scopes[-1]


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global one for a while."""
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
