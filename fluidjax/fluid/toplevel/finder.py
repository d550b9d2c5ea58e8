"""Resolving `paddle` and the modules under it to their counterparts here."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fluidjax.errors import FluidError
from fluidjax.fluid import missing, toplevel
from fluidjax.parallel.devices import request_cpu_devices

_MOST_CPU_PLACES = 32

# Longer paths come first, since the first that fits is taken.
_HOMES = {
    "paddle.fluid.contrib.reader.distributed_reader": "fluidjax.fluid.contrib.reader",
    "paddle.fluid.layer_helper_base": "fluidjax.fluid.layer_helper",
    "paddle.fluid.core_avx": "fluidjax.fluid.core",
    "paddle.reader.decorator": "fluidjax.fluid.reader_decorators",
    "paddle.reader": "fluidjax.fluid.reader_decorators",
    "paddle.batch": "fluidjax.fluid.reader_decorators",
    "paddle.regularizer": "fluidjax.fluid.regularizer",
    "paddle.fluid": "fluidjax.fluid",
    "paddle": "fluidjax.fluid.toplevel",
}


def _is_under(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def _home_of(name: str) -> str:
    package = next(package for package in _HOMES if _is_under(name, package))
    return _HOMES[package] + name.removeprefix(package)


def _paddle_names(home: str) -> list[str]:
    names = (name + home.removeprefix(to) for name, to in _HOMES.items() if _is_under(home, to))
    return [name for name in names if _home_of(name) == home]


def _exists(home: str) -> bool:
    try:
        return importlib.util.find_spec(home) is not None
    except ImportError:
        return False


class _Finder:
    """Finds and loads the modules under `paddle`, even if the real one is installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not _is_under(name, "paddle"):
            return None
        if _exists(_home_of(name)) or missing.advice_on(name) == missing.PARAMETER_SERVER:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        raise missing.MissingModule(missing.complaint(name), name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if _exists(_home_of(name)):
            sys.modules[name] = importlib.import_module(_home_of(name))
            return

        def refusal(attribute: str) -> missing.Refusal:
            if attribute.startswith("__"):
                raise AttributeError(attribute)
            return missing.Refusal(f"{name}.{attribute}")

        vars(module)["__getattr__"] = refusal


class _Explainer:
    """`from paddle.fluid import dygraph` ends up looking for `fluidjax.fluid.dygraph`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        for known_as in _paddle_names(name):
            if missing.advice_on(known_as) and "toplevel" not in known_as:
                raise missing.MissingModule(missing.complaint(known_as), name=known_as)


def _reserve_cpu_places() -> None:
    """Libraries such as LAC choose `CPU_NUM` after running a model, when it is too late for JAX."""
    chosen = "JAX_NUM_CPU_DEVICES" in os.environ or "CPU_NUM" in os.environ
    if not chosen and os.environ.get("PADDLE_TRAINERS_NUM", "1") == "1":
        request_cpu_devices(min(os.cpu_count() or 1, _MOST_CPU_PLACES))


def install() -> None:
    present = sys.modules.get("paddle")
    if present is toplevel:
        return
    if present is not None:
        raise FluidError(
            f"paddle is already imported, from {getattr(present, '__file__', 'elsewhere')}. Call "
            "fluidjax.install_as_paddle() before anything imports it, or use `fluidjax exec`."
        )
    _reserve_cpu_places()
    # Importing these anew would make `paddle.batch` and `fluid.data` modules, not functions.
    for home, module in list(sys.modules.items()):
        sys.modules.update(dict.fromkeys(_paddle_names(home), module))
    sys.meta_path[:] = [_Finder(), *sys.meta_path, _Explainer()]
