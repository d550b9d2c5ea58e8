import os

import jax
import pytest

from fluidjax import __version__
from fluidjax.cli import process


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """What `configure_cache` asks of JAX."""
    asked = {}
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    return asked


def test_the_version(fluidjax):
    assert fluidjax("--version").out == f"fluidjax {__version__}\n"


def test_the_cache_is_in_the_users_folder(settings, tmp_path):
    process.configure_cache(enabled=True)
    assert settings == {
        "jax_compilation_cache_dir": str(tmp_path / "cache" / "fluidjax" / "xla"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }


def test_a_cache_that_cannot_be_made_is_done_without(settings, tmp_path):
    (tmp_path / "cache").touch()
    process.configure_cache(enabled=True)
    assert "jax_compilation_cache_dir" not in settings


def test_a_cache_that_is_off_touches_no_file(settings, tmp_path):
    process.configure_cache(enabled=False)
    assert settings == {"jax_enable_compilation_cache": False}
    assert list(tmp_path.iterdir()) == []


def test_the_oldest_entries_make_room(tmp_path):
    for name, time in {"a": 3, "b": 1, "c": 2}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (time, time))
    process.trim(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]
