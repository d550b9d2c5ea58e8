# mypy: ignore-errors
"""Makes a Fluid process of each child of a script, which finds this folder on its PYTHONPATH.

A Python of another environment runs it too, so it must parse in 2.7, and leaves that one alone.
"""

import importlib
import os
import sys


class _FirstImport:
    """Installs the alias once `paddle` is asked for: many children never need JAX."""

    def find_spec(self, name, path=None, target=None):
        machinery = importlib.import_module("importlib.machinery") if name == "paddle" else None
        return machinery and machinery.ModuleSpec(name, self)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.meta_path.remove(self)
        del sys.modules["paddle"]
        importlib.import_module("fluidjax").install_as_paddle()


def _start(folder):
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != folder]
    if os.environ.get("FLUIDJAX_EXEC_PREFIX") == sys.prefix:
        util = importlib.import_module("importlib.util")
        spec = util.spec_from_file_location("period", os.path.join(folder, os.pardir, "period.py"))
        period = util.module_from_spec(spec)
        spec.loader.exec_module(period)
        period.restore()
        sys.meta_path.insert(0, _FirstImport())
    # This file hides the environment's own.
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = this


_start(os.path.dirname(os.path.abspath(__file__)))
