"""Running a startup program without ever making a split table whole."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.fluid.framework import Program
from fluidjax.ir import Graph
from fluidjax.parallel.splitting import split_variables
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope
from fluidjax.runtime.tensor import to_user
from fluidjax.values.pieces import Piecewise

# Initializers that treat all rows alike, so that they can make some of them.
_BY_ROWS = "fill_constant", "uniform_random", "gaussian_random", "truncated_gaussian_random"


def seed_of(startup: Program) -> int:
    return startup.random_seed or secrets.randbits(32)


class Initializers:
    """What a startup program would give some variables, for one seed."""

    def __init__(self, startup: Program, names: Sequence[str], seed: int) -> None:
        self._startup, self._seed = startup, seed
        computation = Computation.of_model(startup, (), names)
        self._executable = Executable(computation, device_of("cpu"), Options.resolve())

    def __call__(self, draw: int = 0) -> list[np.ndarray]:
        scope = Scope()
        scope.seed(self._startup, self._seed, draw)
        return [to_user(value, return_numpy=True) for value in self._executable.run(scope, {})]


class InitialRows(Piecewise):
    """A table's first values. Each piece is a draw of its own, whatever the number of trainers."""

    def __init__(self, startup: Program, name: str, seed: int) -> None:
        startup = startup.copy()
        block = startup.global_block()
        variable, (op,) = block.var(name), [op for op in block.ops if name in op.output_arg_names]
        settings = sorted((key, x) for key, x in op.attrs.items() if not key.startswith("op_"))
        origin = f"{op.type} {settings} {op.type != 'fill_constant' and seed}"
        super().__init__(tuple(variable.shape), variable.numpy_dtype, origin)
        op._set_attr("shape", [min(self.piece_rows, self.shape[0]), *self.shape[1:]])
        self._draw = Initializers(startup, [name], seed)
        self._last: tuple[int, Any] = -1, None

    def _read(self, start: int, stop: int) -> np.ndarray:
        each, parts = self.piece_rows, []
        for index in range(start // each, -(-stop // each)):
            if self._last[0] != index:
                self._last = index, self._draw(index)[0]
            parts.append(self._last[1][max(start - index * each, 0) : stop - index * each])
        return np.concatenate(parts)


def made_by_rows(startup: Program, names: Collection[str]) -> list[str]:
    """Those of `names` that can have `InitialRows`."""
    ops = startup.global_block().ops

    def qualifies(name: str) -> bool:
        using = [op for op in ops if name in (*op.input_arg_names, *op.output_arg_names)]
        if len(using) != 1 or using[0].input_arg_names:
            return False
        return using[0].type in _BY_ROWS and not using[0].attrs.get("diag_num")

    return list(filter(qualifies, names))


def tables_of(main: Program) -> list[str]:
    """The variables that several trainers would split among them."""
    return split_variables(Graph(main.global_block()))


def start(executor: Executor, startup: Program, scope: Scope, tables: Collection[str]) -> None:
    """Run `startup`, but leave the `tables` to be made in pieces when they are first needed."""
    deferred, seed, rest = made_by_rows(startup, tables), seed_of(startup), startup.copy()
    for op in rest.global_block().ops:
        # The op stays, and with it the random streams of those that follow.
        if set(op.output_arg_names) & set(deferred):
            op._set_attr("shape", [1])
    Executor.run(executor, rest, scope=scope)
    for name in deferred:
        scope.write(name, InitialRows(startup, name, seed))


def defer_tables(main: Program, startup: Program, trainers: int) -> None:
    """Have every run of `startup` be a `start`, if the job is going to split any table."""
    if trainers > 1 and (tables := tables_of(main)):
        startup._instead = lambda executor, scope: start(executor, startup, scope, tables)
