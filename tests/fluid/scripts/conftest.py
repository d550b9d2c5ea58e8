import sys

import pytest

import fluidjax


@pytest.fixture
def paddle(monkeypatch):
    """The alias, for one test."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    fluidjax.install_as_paddle()
    yield sys.modules["paddle"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "paddle"]:
        del sys.modules[name]
