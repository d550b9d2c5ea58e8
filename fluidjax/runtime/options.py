"""Choices that change how a program is compiled."""

import contextlib
import dataclasses
import functools
import os
import typing
from typing import Any, Literal

import jax

from fluidjax.errors import FluidError

Precision = Literal["float32", "tensorfloat32", "bfloat16"]


@dataclasses.dataclass(frozen=True)
class Options:
    """
    Attributes:
        precision: What matrix products and convolutions compute in.
        optimize: Whether the passes that only serve speed run.
    """

    precision: Precision = "float32"
    optimize: bool = True

    def __post_init__(self) -> None:
        if self.precision not in typing.get_args(Precision):
            choices = ", ".join(typing.get_args(Precision))
            raise FluidError(f"the precision {self.precision!r} is not one of {choices}")

    @classmethod
    def resolve(cls, precision: str | None = None, optimize: bool | None = None) -> "Options":
        """What is not given comes from the environment, so that old scripts can choose too."""
        chosen: Any = precision or os.environ.get("FLUIDJAX_PRECISION", "float32")
        return cls(
            chosen, os.environ.get("FLUIDJAX_OPTIMIZE") != "0" if optimize is None else optimize
        )

    def tracing(self) -> contextlib.AbstractContextManager[Any]:
        """The JAX settings under which ops are traced. A GPU would otherwise choose TF32."""
        level = "highest" if self.precision == "float32" else "default"
        return jax.default_matmul_precision(level)  # type: ignore[no-any-return]


@functools.cache
def compiler_options(platform: str, *, training: bool = False) -> dict[str, Any]:
    """XLA options that are known to help, less those that this version of XLA lacks."""
    if platform != "cpu" or jax.__version_info__ >= (0, 11):
        return {}
    # Left to itself, YNNPACK takes over the ops around a product too, and is slower at them.
    # Its reductions pay off only over a training batch.
    kinds = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" + ",LIBRARY_FUSION_TYPE_REDUCE" * training
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": kinds}
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options
