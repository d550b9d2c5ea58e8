"""`paddle.static`: Fluid's programs and executors, as Paddle 2.0 to 2.4 spell them."""

# ruff: noqa: F401
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fluidjax import fluid
from fluidjax.fluid import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    ParallelExecutor,
    Program,
    Scope,
    Variable,
    WeightNormParamAttr,
    append_backward,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    device_guard,
    global_scope,
    gradients,
    load,
    load_program_state,
    missing,
    name_scope,
    program_guard,
    scope_guard,
    set_program_state,
)
from fluidjax.fluid.contrib import mixed_precision as amp
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.io import load_vars, save_vars
from fluidjax.fluid.io.inference import inference_program
from fluidjax.fluid.io.variables import program_of
from fluidjax.fluid.layers import (
    Print,
    accuracy,
    auc,
    create_global_var,
    create_parameter,
    exponential_decay,
    py_func,
)
from fluidjax.fluid.optimizer import ExponentialMovingAverage
from fluidjax.fluid.toplevel import device, paddle2
from fluidjax.fluid.toplevel.static import nn
from fluidjax.formats import programs
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import PathLike

__getattr__ = missing.explainer(__name__, "paddle.static")


class Executor(fluid.Executor):
    """Without a place, it runs where `paddle.set_device` says."""

    def __init__(self, place: Any = None, *, precision: str | None = None) -> None:
        place = place or device.get_device()
        super().__init__(device.place_of(place), precision=precision)


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Variable:
    paddle2.stamp(default_main_program())
    return fluid.data(name, shape, dtype or paddle2.get_default_dtype(), lod_level)


@dataclasses.dataclass
class InputSpec:
    shape: Sequence[int | None]
    dtype: Any = "float32"
    name: str | None = None


def save(program: Program, model_path: PathLike, protocol: int = 4) -> None:
    fluid.save(program, model_path)


def normalize_program(program: Program, feed_vars: Any, fetch_vars: Any) -> Program:
    """The program that `save_inference_model` would write."""
    names = [variable.name for variable in listed(feed_vars)]
    return inference_program(program, names, listed(fetch_vars))[0]


def serialize_program(feed_vars: Any, fetch_vars: Any, program: Program | None = None) -> bytes:
    normal = normalize_program(program_of(program), feed_vars, fetch_vars)
    return programs.serialize_program(normal.to_proto())


def serialize_persistables(
    feed_vars: Any, fetch_vars: Any, executor: Any, program: Program | None = None
) -> bytes | None:
    normal = normalize_program(program_of(program), feed_vars, fetch_vars)
    return fluid.io.save_persistables(executor, None, normal)


def deserialize_program(data: bytes) -> Program:
    return Program.parse_from_string(data)


def deserialize_persistables(program: Program, data: bytes, executor: Any) -> None:
    fluid.io.load_persistables(executor, None, program, data)


def save_to_file(path: PathLike, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def load_from_file(path: PathLike) -> bytes:
    return Path(path).read_bytes()


def _files(path_prefix: PathLike) -> tuple[str, str, str]:
    folder, name = os.path.split(path_prefix)
    return folder or ".", f"{name}.pdmodel", f"{name}.pdiparams"


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Any,
    fetch_vars: Any,
    executor: Any,
    program: Program | None = None,
    clip_extra: bool = True,
) -> None:
    """Write `path_prefix` with the suffixes .pdmodel and .pdiparams."""
    (folder, *files), names = _files(path_prefix), [variable.name for variable in listed(feed_vars)]
    fluid.io.save_inference_model(folder, names, fetch_vars, executor, program, files[0], files[1])


def load_inference_model(
    path_prefix: PathLike,
    executor: Any,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """With file names, `path_prefix` is their folder."""
    if model_filename or params_filename or not os.path.exists(f"{path_prefix}.pdmodel"):
        return fluid.io.load_inference_model(path_prefix, executor, model_filename, params_filename)
    folder, model, params = _files(path_prefix)
    has_params = os.path.exists(os.path.join(folder, params))
    return fluid.io.load_inference_model(folder, executor, model, params if has_params else None)
