"""Inference models: a pruned program, saved with its parameters."""

import os
from collections.abc import Sequence
from typing import Any

from fluidjax.errors import FormatError, UnsupportedError
from fluidjax.fluid.framework import Program, Variable, program_guard
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.io.variables import (
    get_program_persistable_vars,
    load_persistables,
    program_of,
    values_to_save,
)
from fluidjax.fluid.layers.builder import apply
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import PathLike
from fluidjax.formats.models import read_model, write_model
from fluidjax.formats.programs import serialize_program
from fluidjax.ir.passes.precision import PRECISION
from fluidjax.ir.passes.recompute import CHECKPOINT
from fluidjax.runtime.scope import global_scope


def inference_program(
    program: Program, feeds: Sequence[str], targets: Sequence[Variable], prune: bool = True
) -> tuple[Program, list[str]]:
    """What is saved, and its outputs. It is a copy, so that a save causes no compilation."""
    program = program.copy()
    block = program.global_block()
    with program_guard(program):
        fetches = [
            apply("scale", f"save_infer_model/scale_{i}", X=block.var(target.name), scale=1.0).name
            for i, target in enumerate(targets)
        ]
    if prune:
        program = program._prune_with_input(feeds, fetches)._inference_optimize()
        if unused := [name for name in feeds if name not in program.global_block().vars]:
            raise ValueError(f"the targets do not depend on {unused[0]!r}, so it cannot be a feed")
        program.set_interface(feeds, fetches)
        for op in program.global_block().ops:  # Whoever loads a model chooses its precision.
            op.remove_attr(PRECISION)
            op.remove_attr(CHECKPOINT)
    return program, fetches


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Sequence[str],
    target_vars: Variable | Sequence[Variable],
    executor: Any,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Save the ops between the feeds and the targets, and their parameters, whole or not at all.

    Without `export_for_deployment` the whole program is saved, as `__model__.main_program`.

    Returns:
        The names of the model's outputs.
    """
    feeds, targets = listed(feeded_var_names), listed(target_vars)
    if not all(isinstance(name, str) for name in feeds):
        raise ValueError(f"feeded_var_names must be names, not {feeds}")
    if not targets or not all(isinstance(target, Variable) for target in targets):
        raise ValueError(f"target_vars must be one or more variables, not {targets}")
    program, fetches = inference_program(
        program_of(main_program), feeds, targets, export_for_deployment
    )
    model_filename = os.path.basename(model_filename or "__model__")
    if not export_for_deployment:
        model_filename += ".main_program"
    if program_only:
        with atomic_file(os.path.join(dirname, model_filename)) as file:
            file.write(serialize_program(program.to_proto()))
        return fetches
    with values_to_save(get_program_persistable_vars(program)) as values:
        write_model(
            dirname,
            program.to_proto(),
            values,
            model_filename=model_filename,
            params_filename=params_filename and os.path.basename(params_filename),
        )
    return fetches


def prepend_feed_ops(
    inference_program: Program, feed_target_names: Sequence[str], feed_holder_name: str = "feed"
) -> None:
    inference_program.set_interface(feed_target_names, inference_program.fetch_names)


def append_fetch_ops(
    inference_program: Program, fetch_target_names: Sequence[str], fetch_holder_name: str = "fetch"
) -> None:
    inference_program.set_interface(inference_program.feed_names, fetch_target_names)


def load_inference_model(
    dirname: PathLike | None,
    executor: Any,
    model_filename: Any = None,
    params_filename: Any = None,
    pserver_endpoints: Sequence[str] | None = None,
) -> list[Any]:
    """Load a model's parameters into the global scope.

    With no `dirname`, `model_filename` and `params_filename` are the contents of the two files.

    Returns:
        The program, the names of its feeds, and the variables to fetch.
    """
    if pserver_endpoints:
        raise UnsupportedError("servers hold no tables; save the model with its tables")
    if dirname is None:
        if not isinstance(model_filename, bytes):
            raise ValueError("without a dirname, model_filename must be the bytes of a program")
        program = Program.parse_from_string(model_filename)
        load_persistables(executor, None, program, params_filename)
    else:
        files = (name and os.path.basename(name) for name in (model_filename, params_filename))
        saved = read_model(dirname, *files)
        program = Program(saved.desc)
        if unknown := set(program.fetch_names) - program.global_block().vars.keys():
            raise FormatError(f"{saved.source} fetches {min(unknown)!r}, but does not declare it")
        for name, value in saved.params.items():
            global_scope().write(name, value)
    fetches = [program.global_block().var(name) for name in program.fetch_names]
    return [program, program.feed_names, fetches]
