"""`paddle.utils`."""

# ruff: noqa: F401
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from fluidjax.fluid import annotations, missing, unique_name
from fluidjax.fluid.framework import require_version
from fluidjax.fluid.install_check import run_check
from fluidjax.fluid.toplevel.utils.plot import Ploter

__getattr__ = missing.explainer(__name__, "paddle.utils")


def try_import(module_name: str) -> ModuleType:
    return importlib.import_module(module_name)


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Any], Any]:
    """Mark a function as outdated. It warns only from `level` 1."""
    return annotations.deprecated(since, update_to, reason) if level else lambda function: function
