import importlib
import itertools
import sys

import pytest

from fluidjax_converters import convert
from tests.cli.conftest import fluidjax  # noqa: F401

_numbers = itertools.count()


@pytest.fixture
def converted(tmp_path, monkeypatch):
    """Convert to JAX source, and import the result as a package of its own."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source, **options):
        name = f"converted_{next(_numbers)}"
        convert(source, "jax", tmp_path / name, **{"check": False, **options})
        importlib.invalidate_caches()
        return importlib.import_module(f"{name}.model")

    return load
