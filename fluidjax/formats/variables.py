"""A program's saved variables: which they are, and reading and writing them by name."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.formats.files import has_file, inside, listing, stays_inside
from fluidjax.formats.framework_pb2 import ProgramDesc, VarDesc
from fluidjax.formats.kinds import Kind
from fluidjax.formats.optimized.weights import widened
from fluidjax.formats.tensors import (
    Stored,
    read_combined_file,
    read_variable_file,
    write_combined,
    write_tensor,
)
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.dtypes import DTYPES


def saved_variables(desc: ProgramDesc) -> dict[str, VarDesc]:
    """The persistable tensors of every block, in order of name, as a combined file has them."""
    found = {
        var.name: var
        for block in reversed(desc.blocks)
        for var in block.vars
        if var.persistable and var.type.type in (Kind.LOD_TENSOR, Kind.SELECTED_ROWS)
    }
    return dict(sorted(found.items()))


def needed_names(desc: ProgramDesc) -> set[str]:
    """The variables that some op reads before any has written them."""
    needed: set[str] = set()
    written: set[str] = set()
    for block in desc.blocks:
        for op in block.ops:
            needed |= {name for slot in op.inputs for name in slot.arguments} - written
            needed |= {n for a in op.attrs for n in (a.var_name, *a.vars_name) if n} - written
            # What an op of an inner block writes, or one that runs such a block, may not happen.
            if block.idx == 0 and not any(attr.HasField("block_idx") for attr in op.attrs):
                written |= {name for slot in op.outputs for name in slot.arguments}
        written = set()
    return needed


def read_declared_files(folder: Path, desc: ProgramDesc) -> dict[str, Stored]:
    """Read those of the program's variables that have a file of their own in `folder`."""
    values, variables = {}, saved_variables(desc)
    for name, var in variables.items():
        if has_file(folder, name):
            sparse = var.type.type == Kind.SELECTED_ROWS
            values[name] = read_variable_file(inside(folder, name), sparse=sparse)
    values = widened(desc, variables, values)
    for name in sorted(needed_names(desc) & values.keys()):
        check_variable(variables[name], values[name], folder / name)
    return values


def read_declared_combined(path: Path, desc: ProgramDesc) -> dict[str, Stored]:
    names, tensors = saved_variables(desc), read_combined_file(path)
    if len(tensors) != len(names):
        raise FormatError(
            f"{path} holds {len(tensors)} tensors, but the program has {len(names)} "
            "saved variables. The file is truncated, or belongs to another model"
        )
    values = widened(desc, names, dict(zip(names, tensors, strict=True)))
    check_variables(desc, values, path)
    return values


def check_variables(desc: ProgramDesc, values: Mapping[str, Stored], source: object) -> None:
    """Raise unless the `values` that the program reads are as it declares them.

    Others may differ: quantisation, for one, leaves outputs whose declared shape is a guess.
    """
    needed = needed_names(desc)
    for name, var in saved_variables(desc).items():
        if name in needed and name in values:
            check_variable(var, values[name], source)


def check_matched(
    source: object,
    unknown: Collection[str],
    lacking: Collection[str] = (),
    *,
    strict: bool = False,
    advice: str = "",
) -> None:
    """Pass over none of the names of `source` that are `unknown` to a program.

    They are refused if it is `lacking` weights too, which they may have been meant for, or if
    `strict`. Otherwise they can change no result, like another optimizer's state, and are reported.
    """
    if not unknown:
        return
    extra, needed = (listing(map(repr, sorted(names, key=str)), 8) for names in (unknown, lacking))
    if lacking or strict:
        rest = f"but lacks {needed}" if lacking else "for which there is no variable"
        raise FormatError(f"{source} does not suit the program: it has {extra}, {rest}{advice}")
    warnings.warn(f"the program has no variable for these of {source}: {extra}", stacklevel=2)


def check_variable(var: VarDesc, value: Stored, source: object) -> None:
    array = value.values if isinstance(value, Ragged | SparseRows) else value
    sparse = var.type.type == Kind.SELECTED_ROWS
    declared = var.type.selected_rows if sparse else var.type.lod_tensor.tensor
    dims = [-1, *declared.dims[1:]] if sparse and declared.dims else list(declared.dims)
    dtype = np.dtype(DTYPES.get(declared.data_type, array.dtype))
    if isinstance(value, SparseRows) != sparse:
        found, expected = ("a dense tensor", "sparse") if sparse else ("sparse rows", "dense")
    elif dtype != array.dtype or not _fits(array.shape, dims):
        found, expected = f"{array.dtype}{list(array.shape)}", f"{dtype}{dims}"
    else:
        return
    raise FormatError(
        f"{source} has {found} for {var.name!r}, which the program declares as {expected}. "
        "Do the program and the parameters come from the same model?"
    )


def _fits(shape: tuple[int, ...], dims: list[int]) -> bool:
    if not dims:  # 0-D, or never declared
        return True
    if len(shape) != len(dims):  # a scalar is [1] in Fluid, and has no dims from 2.5 on
        return [size for size in shape if size != 1] == [dim for dim in dims if dim != 1]
    return all(dim < 0 or dim == size for dim, size in zip(dims, shape, strict=True))


def write_variables(folder: Path, values: Mapping[str, Any], filename: str | None = None) -> None:
    """Fill a draft folder with one file per variable, or with the combined file `filename`."""
    if filename is not None:
        with create_file(folder, filename, "file name") as file:
            write_combined(file, values.items())
        return
    for name, value in values.items():
        with create_file(folder, name, "variable") as file:
            write_tensor(file, value, repr(name))


def create_file(folder: Path, name: str, what: str) -> BinaryIO:
    if not stays_inside(name):
        raise FormatError(f"cannot save the {what} {name!r}: its path would leave the folder")
    path = inside(folder, name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")
    except (FileExistsError, NotADirectoryError) as error:
        raise FormatError(
            f"the {what} {name!r} needs a path that another file of this save has taken. "
            "Save to a combined file, under a name of its own"
        ) from error


def missing_error(source: object, names: list[str]) -> FormatError:
    return FormatError(
        f"{source} lacks {listing(map(repr, names))}, which the program needs. "
        "Copy or save the parameters again"
    )
