"""Choices that change how a program is compiled."""

import contextlib
import dataclasses
import os
import typing
from typing import Any, Literal

import jax

from fluidjax.errors import FluidError

Precision = Literal["float32", "tensorfloat32", "bfloat16"]


@dataclasses.dataclass(frozen=True)
class Options:
    """How a program is compiled.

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
