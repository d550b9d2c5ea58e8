"""Saving and loading variables of the global scope, in one file each or in a combined one."""

import contextlib
import functools
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.errors import FluidError, FormatError
from fluidjax.fluid.framework import Block, Parameter, Program, Variable, default_main_program
from fluidjax.fluid.io.leftovers import report_left
from fluidjax.formats.checkpoints import load_variables, save_variables, variable_files
from fluidjax.formats.files import PathLike, listing
from fluidjax.formats.tensors import read_combined, write_combined
from fluidjax.formats.variables import check_variable, needed_names
from fluidjax.runtime.scope import global_scope
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.pieces import Piecewise

Predicate = Callable[[Variable], Any]


def is_parameter(var: Variable) -> bool:
    return isinstance(var, Parameter)


def is_persistable(var: Variable) -> bool:
    """Whether the variable is data that lasts between runs. Readers and feed lists are not."""
    return var.persistable and var.holds_data


def is_belong_to_optimizer(var: Variable) -> bool:
    """Whether `fluid.save` puts the variable into the .pdopt file."""
    return is_persistable(var) and not is_parameter(var) and not var.proto.need_check_feed


def get_program_parameter(program: Program) -> list[Variable]:
    return list(filter(is_parameter, program.list_vars()))


def get_program_persistable_vars(program: Program) -> list[Variable]:
    return list(filter(is_persistable, program.list_vars()))


def get_parameter_value(para: Variable, executor: Any) -> np.ndarray:
    return np.array(values_of([para])[para.name])


def get_parameter_value_by_name(
    name: str, executor: Any, program: Program | None = None
) -> np.ndarray:
    return get_parameter_value(program_of(program).global_block().var(name), executor)


def _clone_var_in_block_(block: Block, var: Variable) -> Variable:
    return block._clone_variable(var)


def program_of(program: Any) -> Program:
    """The program meant: the default one for None, and the source of a compiled one."""
    program = default_main_program() if program is None else getattr(program, "_program", program)
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, not a {type(program).__name__}")
    return program


def values_of(variables: Iterable[Variable]) -> dict[str, Any]:
    """The variables' values in the global scope, all of which must be there."""
    values = global_scope().snapshot(variable.name for variable in variables)
    for name, value in values.items():
        if value is None:
            raise FluidError(f"{name!r} is not initialised. Run the startup program first")
    return values


@contextlib.contextmanager
def values_to_save(variables: Sequence[Variable]) -> Iterator[dict[str, Any]]:
    """`values_of`, but with split tables as they are, which no step may change meanwhile."""
    with contextlib.ExitStack() as held:
        held.enter_context(global_scope().lock())
        found = {variable.name: global_scope().read(variable.name) for variable in variables}
        tables = {name: value for name, value in found.items() if isinstance(value, Piecewise)}
        values = values_of(variable for variable in variables if variable.name not in tables)
        if not tables:
            held.close()
        yield values | tables


def renumbering_hint(name: str, saved: Iterable[Any]) -> str:
    """Sentences for an error, if `name` was saved with other numbers in it."""
    pattern = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", name))))
    if not (alike := sorted(repr(other) for other in saved if pattern.fullmatch(str(other)))):
        return ""
    return (
        f" It has {listing(alike)}. Layers are numbered as they are made, so a network that is "
        "built twice, as by a notebook's cell, gets other names. Build it inside "
        "`with fluid.unique_name.guard():`"
    )


def set_values(
    variables: Iterable[Variable], values: Mapping[str, Any], source: object, *, copy: bool = True
) -> None:
    """Put the variables' values into the global scope, unless any does not fit."""
    checked, needed = {}, functools.cache(lambda program: needed_names(program.to_proto()))
    for variable in variables:
        if variable.name not in values:
            hint = renumbering_hint(variable.name, values)
            raise FormatError(
                f"{source} lacks {variable.name!r}, so nothing was loaded{hint and '.'}{hint}"
            )
        value = values[variable.name]
        if isinstance(value, Ragged | SparseRows):
            value = jax.tree.map(np.array, value)
        elif not all(isinstance(x, Piecewise) for x in (value, global_scope().read(variable.name))):
            value = np.array(value) if copy else np.asarray(value)
        # What the program only writes may be declared by a guess.
        if is_parameter(variable) or variable.name in needed(variable.block.program):
            check_variable(variable.proto, value, source)
        checked[variable.name] = value
    for name, value in checked.items():
        global_scope().write(name, value)


def _chosen(
    program: Any, variables: Iterable[Variable] | None, predicate: Predicate | None
) -> list[Variable]:
    """The variables meant. None is enough only for a program that keeps nothing."""
    is_given = variables is not None
    if variables is None:
        variables = filter(predicate, program_of(program).list_vars())
    by_name: dict[str, Variable] = {}
    for variable in variables:
        if not isinstance(variable, Variable):
            raise TypeError(f"vars must hold variables, not {variable!r}")
        if variable.holds_data:
            by_name.setdefault(variable.name, variable)
    if not by_name and is_given:
        raise FluidError("vars is empty, so nothing would be saved or loaded")
    if not by_name and (kept := get_program_persistable_vars(program_of(program))):
        cause = (
            "it has no Parameter, as when it was read from a file: use the call for persistables"
            if predicate is is_parameter
            else "the predicate is false for all of them"
        )
        raise FluidError(
            f"none of the program's variables ({listing(repr(v.name) for v in kept)}) would be "
            f"saved or loaded, since {cause}"
        )
    return [by_name[name] for name in sorted(by_name)]


def save_vars(
    executor: Any,
    dirname: PathLike | None,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> bytes | None:
    """Save `vars`, or those of the program that `predicate` picks, whole or not at all.

    With `filename` they share that file. With no `dirname`, its bytes are returned instead.
    """
    with values_to_save(_chosen(main_program, vars, predicate)) as values:
        if not values:
            warnings.warn("there is no variable to save", stacklevel=2)
        elif dirname is None:
            with io.BytesIO() as file:
                write_combined(file, values.items())
                return file.getvalue()
        elif filename is None:
            save_variables(dirname or ".", values)
        else:
            folder, name = os.path.split(os.path.join(dirname, filename))
            save_variables(folder or ".", values, name)
    return None


def _require_same_numbering(folder: PathLike, names: Sequence[str]) -> None:
    if lacking := [name for name in names if not os.path.lexists(os.path.join(folder, name))]:
        saved = variable_files(folder, set(names)) if os.path.isdir(folder) else []
        if hint := renumbering_hint(lacking[0], saved):
            raise FormatError(f"{folder} lacks {lacking[0]!r}, so nothing was loaded.{hint}")


def load_vars(
    executor: Any,
    dirname: PathLike | None,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: str | bytes | None = None,
) -> None:
    """Load what `save_vars` saved. If any variable is missing or does not fit, none changes.

    With no `dirname`, `filename` is the content of a combined file.
    """
    variables = _chosen(main_program, vars, predicate)
    names = [variable.name for variable in variables]
    if not variables:
        return
    if isinstance(filename, bytes) and dirname is None:
        tensors = read_combined(io.BytesIO(filename))
        if len(tensors) != len(names):
            raise FormatError(f"the bytes hold {len(tensors)} tensors, not {len(names)}")
        set_values(variables, dict(zip(names, tensors, strict=True)), "the bytes")
    elif dirname is None:
        raise ValueError("without a dirname, filename must be the bytes of a combined file")
    else:
        filename = None if filename is None else os.fsdecode(filename)
        if filename is None:
            _require_same_numbering(dirname, names)
        values = load_variables(dirname, names, filename, in_pieces=True)
        set_values(variables, values, dirname, copy=False)
        # A predicate of one's own is usually "its file exists", which hides a mismatch of names.
        if vars is None and filename is None and predicate not in (is_parameter, is_persistable):
            program = program_of(main_program)
            declared = {variable.name for variable in program.list_vars()}
            report_left(program, dirname, variable_files(dirname, declared), [])


def save_params(
    executor: Any, dirname: Any, main_program: Program | None = None, filename: str | None = None
) -> bytes | None:
    """Save the parameters. To resume training, use `save_persistables`."""
    return save_vars(executor, dirname, main_program, None, is_parameter, filename)


def save_persistables(
    executor: Any, dirname: Any, main_program: Program | None = None, filename: str | None = None
) -> bytes | None:
    """Save the parameters, the optimizer's state and the counters."""
    return save_vars(executor, dirname, main_program, None, is_persistable, filename)


def load_params(
    executor: Any, dirname: Any, main_program: Program | None = None, filename: Any = None
) -> None:
    load_vars(executor, dirname, main_program, None, is_parameter, filename)


def load_persistables(
    executor: Any, dirname: Any, main_program: Program | None = None, filename: Any = None
) -> None:
    load_vars(executor, dirname, main_program, None, is_persistable, filename)
