"""Resolving `paddle` and the modules under it to their counterparts here."""

import importlib
import logging
import os
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from fluidjax.errors import FluidError, UnsupportedError
from fluidjax.fluid import missing, toplevel
from fluidjax.parallel.devices import request_cpu_devices
from fluidjax.parallel.job import SERVERS

_MOST_CPU_PLACES = 32

# Longer paths come first, since the first that fits is taken.
_HOMES = {
    "paddle.fluid.contrib.reader.distributed_reader": "fluidjax.fluid.contrib.reader",
    "paddle.fluid.contrib.extend_optimizer.extend_optimizer_with_weight_decay": (
        "fluidjax.fluid.contrib.extend_optimizer"
    ),
    "paddle.fluid.core_avx": "fluidjax.fluid.core",
    "paddle.reader.decorator": "fluidjax.fluid.reader_decorators",
    "paddle.reader": "fluidjax.fluid.reader_decorators",
    "paddle.batch": "fluidjax.fluid.reader_decorators",
    "paddle.fluid.proto.data_feed_pb2": "fluidjax.formats.data_feed_pb2",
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


def _explained(module: ModuleType, name: str) -> ModuleType:
    vars(module).setdefault("__getattr__", missing.explainer(module.__name__, name))
    for alias, home in _HOMES.items():
        package, _, child = alias.rpartition(".")
        if (package, home) == (name, module.__name__):  # One module stands for both.
            vars(module).setdefault(child, module)
    return module


class _Finder:
    """Finds and loads the modules under `paddle`, even if the real one is installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not _is_under(name, "paddle"):
            return None
        if missing.exists(_home_of(name)) or missing.advice_on(name):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        raise missing.MissingModule(missing.complaint(name), name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if missing.exists(home := _home_of(name)):
            sys.modules[name] = _explained(importlib.import_module(home), name)
        else:
            sys.modules[name] = missing.Refusal(name)

    def get_code(self, name: str) -> NoReturn:
        """What `python -m` asks for. None of these modules is a program here."""
        raise UnsupportedError(missing.complaint(name))


def _keep_out_of_the_log() -> None:
    """Scripts set the root logger to DEBUG or INFO for their own messages."""
    for logger in map(logging.getLogger, ("jax", "jaxlib", "numba")):
        logger.setLevel(logger.level or logging.WARNING)
    # A forked child runs its programs in NumPy, so it cannot wait for one of JAX's threads.
    warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)


def _reserve_cpu_places() -> None:
    """Libraries such as LAC choose `CPU_NUM` after running a model, when it is too late for JAX."""
    if "JAX_NUM_CPU_DEVICES" in os.environ:
        return
    if "CPU_NUM" in os.environ:
        if os.environ.get(SERVERS):  # PaddleRec's launcher sets it, and its trainers raise it.
            request_cpu_devices(_MOST_CPU_PLACES)
    elif os.environ.get("PADDLE_TRAINERS_NUM", "1") == "1":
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
    _keep_out_of_the_log()
    # Importing these anew would make `paddle.batch` and `fluid.data` modules, not functions.
    for home, module in list(sys.modules.items()):
        sys.modules.update({name: _explained(module, name) for name in _paddle_names(home)})
    sys.meta_path.insert(0, _Finder())
