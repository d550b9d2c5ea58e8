"""Choices that change how a program is compiled."""

import contextlib
import dataclasses
import os
import typing
from typing import Any, Literal

import jax

from fluidjax.errors import FluidError
from fluidjax.native import threads

Precision = Literal["float32", "tensorfloat32", "bfloat16"]
Tier = Literal["auto", "numpy", "xla"]

CHECK_NAN_INF = "FLAGS_check_nan_inf"

_UNLIMITED = contextlib.nullcontext()


@dataclasses.dataclass(frozen=True)
class Options:
    """How a program is compiled.

    Attributes:
        precision: What matrix products and convolutions compute in.
        optimize: Whether the passes that only serve speed run.
        tier: What runs the ops. With "auto", NumPy does until a shape repays its compilation.
        check_nan_inf: Whether a run stops at the first op that gives NaN or infinity.
        threads: The most that a CPU kernel may use.
    """

    precision: Precision = "float32"
    optimize: bool = True
    tier: Tier = "auto"
    check_nan_inf: bool = False
    threads: int | None = None

    def __post_init__(self) -> None:
        for name, kind in ("precision", Precision), ("tier", Tier):
            if (value := getattr(self, name)) not in (choices := typing.get_args(kind)):
                raise FluidError(f"the {name} {value!r} is not one of {', '.join(choices)}")

    @classmethod
    def resolve(cls, precision: str | None = None, **chosen: Any) -> "Options":
        """What is not given comes from the environment, so that old scripts can choose too."""
        settings: dict[str, Any] = {
            "precision": precision or os.environ.get("FLUIDJAX_PRECISION", "float32"),
            "optimize": os.environ.get("FLUIDJAX_OPTIMIZE") != "0",
            "tier": os.environ.get("FLUIDJAX_TIER") or "auto",
            "check_nan_inf": is_set(CHECK_NAN_INF),
        }
        return cls(**settings | chosen)

    def has_kernels(self, device: Any) -> bool:
        """Whether compiled code may call our own CPU kernels."""
        return self.optimize and bool(device.platform == "cpu")

    def tracing(self) -> contextlib.AbstractContextManager[Any]:
        """The JAX settings under which ops are traced. A GPU would otherwise choose TF32."""
        level = "highest" if self.precision == "float32" else "default"
        return jax.default_matmul_precision(level)  # type: ignore[no-any-return]

    def limiting(self) -> contextlib.AbstractContextManager[Any]:
        """Inside, kernels that run or are traced keep to `threads`."""
        return threads.limited(self.threads) if self.threads else _UNLIMITED


def is_set(flag: str) -> bool:
    """Whether the environment turns on one of Fluid's flags, in any spelling that Fluid takes."""
    return os.environ.get(flag, "").lower() in ("1", "t", "true", "y", "yes")
