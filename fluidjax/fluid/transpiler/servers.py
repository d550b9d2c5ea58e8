"""What is left of a parameter server: it says how the variables start, and waits for the end."""

from __future__ import annotations

import dataclasses
import functools
import io
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fluidjax.errors import FluidError, FormatError
from fluidjax.fluid.framework import Program
from fluidjax.fluid.io.variables import is_parameter, load_vars
from fluidjax.fluid.transpiler.initial import Initializers, InitialRows, made_by_rows
from fluidjax.formats.atomic import finish_saves
from fluidjax.formats.files import has_file, listing
from fluidjax.formats.programs import serialize_program
from fluidjax.ir.roles import OpRole, has_role, is_optimizer
from fluidjax.parallel import processes
from fluidjax.parallel.job import JOINED, Job
from fluidjax.parallel.members import Member
from fluidjax.runtime.scope import Scope, scope_guard
from fluidjax.values.pieces import Piecewise


class Rows(NamedTuple):
    """The rows of a variable that Fluid would keep on one server."""

    server: int
    start: int
    stop: int


def place(main: Program, servers: int, min_block_size: int | None) -> dict[str, list[Rows]]:
    """Where Fluid would put each variable that the updates use. With None, none is cut."""
    block, placed, turn = main.global_block(), dict[str, list[Rows]](), 0
    updates = list(filter(is_optimizer, block.ops))
    if min_block_size is None:
        order = np.random.RandomState(main.random_seed % 2**32).permutation(len(updates))
        updates = [updates[index] for index in order]
    for op in updates:
        shape = block.var(op.inputs["Param"][0]).shape
        height, size = (*shape, 1)[0], math.prod(shape)
        count = min(max(size // (min_block_size or size or 1), 1), servers)
        starts = range(0, height or 1, each := -(-height // count) or 1)
        cut = [
            Rows((turn + i) % servers, at, min(at + each, height)) for i, at in enumerate(starts)
        ]
        turn += len(cut)
        for variable in map(block.var, op.input_arg_names):
            if variable.persistable:
                placed.setdefault(variable.name, cut if variable.shape == shape else cut[:1])
    for op in block.ops:
        if has_role(op, OpRole.Optimize | OpRole.LRSched):
            for name in op.output_arg_names:
                if name in block.vars and block.vars[name].persistable:
                    placed.setdefault(name, [Rows(0, 0, 0)])
    return placed


@dataclasses.dataclass
class Offer:
    """How one server's script would have its variables start.

    Attributes:
        folder: The checkpoint that `init_server` was given, if any.
        values: Those that the script has set or loaded by itself.
    """

    startup: bytes
    seed: int
    folder: str = ""
    values: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, startup: Program, seed: int) -> Offer:
        return cls(serialize_program(startup.to_proto()), seed)

    def to_bytes(self) -> bytes:
        with io.BytesIO() as file:
            head = np.frombuffer(self.startup, np.uint8), self.seed, self.folder
            np.savez(file, *head, np.array(list(self.values), str), *self.values.values())
            return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Offer:
        with np.load(io.BytesIO(data)) as saved:
            startup, seed, folder, names, *values = saved.values()
        by_name = dict(zip(names.tolist(), values, strict=True))
        return cls(startup.tobytes(), int(seed), str(folder), by_name)


def serve(job: Job, index: int, offer: Offer, names: Sequence[str], scope: Scope) -> NoReturn:
    """Be a server of the job until its trainers have finished, and then exit."""
    values = {name: x for name, x in scope.snapshot(names).items() if isinstance(x, np.ndarray)}
    os.environ[JOINED] = "1"
    server = Member(f"server {index}", job, dataclasses.replace(offer, values=values).to_bytes())
    # All the trainers have their copies now.
    scope.erase(list(values))
    del values
    server.notes.update(dict.fromkeys(server.servers, b""))
    server.stay_to_the_end()
    # Fluid's server never returns, so what follows in a script may be meant for the trainers.
    raise SystemExit


class _Joined(Piecewise):
    """A variable with some rows from each of several."""

    def __init__(self, parts: Sequence[tuple[Rows, Any]]) -> None:
        super().__init__(parts[0][1].shape, parts[0][1].dtype)
        self._parts = parts

    def _read(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate(
            [x[max(start, rows.start) : min(stop, rows.stop)] for rows, x in self._parts]
        )


def receive(
    main: Program, placed: Mapping[str, Sequence[Rows]], tables: Sequence[str], scope: Scope
) -> None:
    """Give a trainer's variables the values that they would have had on the servers."""
    trainer = processes.member()
    offers = [Offer.from_bytes(trainer.notes[name]) for name in trainer.servers]

    @functools.cache
    def initial(serialized: bytes) -> dict[str, Any]:
        startup, seed = Program.parse_from_string(serialized), offers[0].seed
        startup.random_seed = seed
        written = {name for op in startup.global_block().ops for name in op.output_arg_names}
        lazy = made_by_rows(startup, [name for name in tables if name in placed])
        rest = [name for name in placed if name in written and name not in lazy]
        values = dict(zip(rest, Initializers(startup, rest, seed)(), strict=True))
        return values | {name: InitialRows(startup, name, seed) for name in lazy}

    for name, blocks in placed.items():
        owners = [offers[rows.server] for rows in blocks]
        sources = [offer.values.get(name, initial(offer.startup).get(name)) for offer in owners]
        if (own := scope.read(name)) is None or all(source is None for source in sources):
            continue
        for rows, source in zip(blocks, sources, strict=True):
            if (shape := getattr(source, "shape", "missing")) != own.shape:
                raise FluidError(
                    f"{name!r} is {shape} on server {rows.server}, but {own.shape} in "
                    f"{trainer.name}. Each must build the same program"
                )
        value = sources[0]
        if any(source is not value for source in sources):
            value = _Joined(list(zip(blocks, sources, strict=True)))
        scope.write(name, value if name in tables else np.array(value))
    if len(folders := {offer.folder for offer in offers}) > 1:
        raise FluidError(f"the servers start from different folders: {sorted(folders)}")
    if folder := folders.pop():
        with scope_guard(scope):
            _load(main, folder, trainer.name)


def _load(main: Program, folder: str, trainer: str) -> None:
    if not os.path.isdir(folder):
        raise FormatError(f"the servers start from {folder}, so {trainer} must be able to read it")
    finish_saves(Path(folder))
    kept = [v for v in main.list_vars() if v.persistable and v.holds_data]
    found = [v for v in kept if is_parameter(v) or has_file(Path(folder), v.name)]
    load_vars(None, folder, vars=found)
    if afresh := {v.name for v in kept} - {v.name for v in found}:
        names = listing(map(repr, sorted(afresh)), 8)
        warnings.warn(f"these are not in {folder}, and start afresh: {names}", stacklevel=2)
